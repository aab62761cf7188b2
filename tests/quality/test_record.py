"""What a catalog keeps of its checks: each file's tally, the last outcome and acceptances."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from drydock.catalog import Catalog, bundles
from drydock.catalog.errors import JobFailedError, RefusedError, StorageError
from drydock.catalog.formats.instants import DAY, HOUR
from drydock.catalog.quality.record import last_check
from drydock.catalog.steps import Steps
from drydock.catalog.storage.local import LocalStore
from drydock.cli.main import app
from drydock.deployments.plan import plan_deployments
from drydock.flows.settings import load_settings
from support.corpus import TEST_DATA
from support.tables import START, bars, minutes, put, quotes

TIMES = minutes(200, START + DAY)
HALT = (TIMES[59], TIMES[120])


@pytest.fixture
def halted(tmp_path):
    put(root := tmp_path / "catalog", quotes(TIMES[:60]))
    put(root, quotes(TIMES[120:]))
    return root


def kinds(findings):
    return sorted(it.kind for it in findings)


def failed(catalog, **options):
    with pytest.raises(JobFailedError) as error:
        catalog.check(**options)
    return error.value.report


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_doubts_fail_only_a_strict_check_and_come_in_three_forms(halted):
    report = Catalog(halted).check()

    assert kinds(failed(Catalog(halted), strict=True).failures) == ["no instrument", "silence"]
    silence = report.findings[1]
    assert silence.id in run("check", halted, "--strict", code=1)
    listed = json.loads(run("check", halted, "--json"))["findings"][1]
    assert (listed["id"], listed["first"], listed["last"]) == (silence.id, *HALT)
    table = report.to_arrow()
    assert table["first"].cast("int64")[1].as_py() == HALT[0]
    assert json.loads(table["sample"][1].as_py()) == silence.sample


def test_a_second_check_reads_only_new_files_and_still_reports_everything(halted):
    catalog = Catalog(halted)
    put(halted, bars([START + HOUR] * 2))
    put(halted, quotes([TIMES[-1] + 2, TIMES[-1] + 1]))
    first = failed(catalog, only_new=True)

    second = failed(catalog, only_new=True)

    assert (first.files_read, second.files_read, second.rows) == (4, 0, first.rows)
    assert [str(it) for it in second.findings] == [str(it) for it in first.findings]
    assert {"row order", "conflicting bars"} <= set(kinds(second.failures))
    assert (first.is_old_news(), second.is_old_news()) == (False, True)
    put(halted, quotes([TIMES[-1] + 9], bid_price=["2"]))
    third = failed(catalog, only_new=True)
    assert (third.files_read, kinds(it for it in third.findings if it.new)) == (
        1,
        ["crossed quote"],
    )
    assert failed(catalog).files_read == 5


def test_a_check_of_new_files_still_verifies_every_hash(halted):
    Catalog(halted).check()
    path = min(halted.glob("data/quotes/*/*"))
    content = bytearray(path.read_bytes())
    content[content.rindex(b"parquet-cpp")] ^= 1
    path.write_bytes(content)

    assert kinds(failed(Catalog(halted), only_new=True).failures) == ["changed"]


def test_the_last_check_is_read_without_the_data_and_follows_a_copy(halted, tmp_path):
    assert last_check(LocalStore(halted)) is None
    report = Catalog(halted).check()
    Catalog(halted).check("quotes", end=TIMES[3])
    shutil.copytree(halted / "_drydock", tmp_path / "copy/_drydock")

    last, copied = last_check(LocalStore(halted)), last_check(LocalStore(tmp_path / "copy"))

    assert (last.passed, last.rows, last.open_findings) == (True, 140, report.findings)
    assert str(tmp_path / "copy") in copied.findings[1].command


def test_an_accepted_finding_is_kept_with_its_reason_through_consolidation(halted):
    catalog = Catalog(halted)
    unknown, silence = catalog.check("quotes").findings

    run("accept", halted, silence.id, "--reason", "a halt")
    catalog.accept(unknown.id, "for research")
    catalog.consolidate(period="all", max_gap="1d")
    put(halted, quotes([TIMES[-1] + 1]))

    assert last_check(catalog.store).open_findings == []
    assert [it.accepted for it in catalog.check(strict=True).findings] == ["for research", "a halt"]
    assert "accepted: a halt" in run("check", halted)
    catalog.accept(silence.id, withdraw=True)
    assert kinds(failed(catalog, strict=True).failures) == ["silence"]


def test_an_acceptance_does_not_cover_a_finding_that_has_grown(halted):
    catalog = Catalog(halted)
    catalog.accept(catalog.check().findings[1].id, "a halt")

    catalog.delete_range("quotes", start=TIMES[120], end=TIMES[130])

    assert [(it.accepted, it.new) for it in catalog.check().findings][1] == (None, True)


def test_what_cannot_be_accepted_is_refused(halted):
    put(halted, quotes([START]), declare_order=False)
    (fault,) = failed(Catalog(halted)).failures
    for finding, reason, cause in (
        (fault.id, "fine", "Only a finding in rows"),
        ("0123", "fine", "has no finding"),
        (fault.id, " ", "--reason"),
    ):
        with pytest.raises(RefusedError, match=cause):
            Catalog(halted).accept(finding, reason)


def test_an_accepted_halt_no_longer_fails_a_bundle(tmp_path):
    put(tmp_path / "c", quotes(minutes(50) + minutes(50, START + 2 * DAY)))
    bundles.add("fx", tmp_path / "c", calendar="24/7")
    with pytest.raises(JobFailedError, match="missing trading days") as error:
        bundles.validate("fx")

    Catalog(tmp_path / "c").accept(error.value.report.findings[1].id, "an outage")

    assert bundles.validate("fx").verdict == "passed"


def test_thresholds_come_from_the_settings_and_stay_with_the_schedule(
    halted, tmp_path, monkeypatch
):
    file = tmp_path / "drydock.toml"
    file.write_text(
        '[catalogs.fx]\npath = "catalog"\nthresholds = {silence = "2h", times_usual = 5}'
    )
    monkeypatch.setenv("DRYDOCK_CONFIG", str(file))
    (planned,) = (it for it in plan_deployments(load_settings()) if "check" in it.entrypoint)
    scheduled = Steps()
    scheduled.scheduled = True

    assert "silence" not in run("check", halted, "--json")
    assert "silence" in run("check", halted, "--json", "--threshold", "silence=1h")
    assert "silence" in kinds(Catalog(halted).check(only_new=True).findings)
    Catalog(halted).check(thresholds=planned.parameters["thresholds"], steps=scheduled)
    assert "silence" not in kinds(Catalog(halted).check(only_new=True).findings)


@pytest.mark.parametrize("given", [{"silense": "1h"}, {"silence": 5}, {"spike_moves": "nan"}])
def test_a_mistaken_threshold_is_refused_by_name(halted, given):
    with pytest.raises(RefusedError, match=next(iter(given))):
        Catalog(halted).check(thresholds=given)


def test_damaged_records_and_a_store_that_cannot_be_written_stop_no_check(halted, monkeypatch):
    catalog = Catalog(halted)
    catalog.accept(catalog.check().findings[1].id, "a halt")
    for path in halted.glob("_drydock/quality/**/*.json"):
        path.write_bytes(path.read_bytes()[:40])

    def refuse(*_):
        raise StorageError("It is read-only.")

    monkeypatch.setattr(LocalStore, "replace", refuse)
    report = catalog.check(only_new=True)

    assert (report.files_read, [it.accepted for it in report.findings]) == (2, [None, None])
    assert "could not be kept" in report.notices[0]
    assert "Accept that finding again" in report.notices[1]


def test_the_first_format_still_opens(tmp_path):
    shutil.copytree(TEST_DATA / "state/quality-1", root := tmp_path / "catalog")

    last, report = last_check(LocalStore(root)), Catalog(root).check(only_new=True)

    assert [(it.kind, it.accepted) for it in last.findings][1] == ("silence", "a halt")
    assert [(it.id, it.accepted, it.new) for it in report.findings] == [
        (it.id, it.accepted, False) for it in last.findings
    ]
