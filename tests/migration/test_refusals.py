"""Bad input gets a message with the file, the cause and the next step, and loses nothing."""

import os
import subprocess
import sys

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, migrate
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats import reader
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.steps import Steps
from support.corpus import snapshot
from support.legacy import (
    QUOTES,
    UNIT,
    legacy_days,
    legacy_quotes,
    legacy_trades,
    write_legacy,
)
from support.migrating import migrate_in_steps
from support.tables import START, put_bytes, stored

TRADES = "data/trade_tick/EURUSD.SIM"


def refusal(old, new, **options):
    with pytest.raises(RefusedError) as raised:
        migrate(old, new, **options)
    return raised.value


def test_a_missing_source_is_refused(old, new):
    assert f"{old} does not exist" in str(refusal(old, new))
    assert not new.exists()


def test_a_source_with_no_catalog_is_refused(old, new):
    legacy_days(old)
    assert "Give the directory that contains data/" in str(refusal(old / "data", new))


def test_a_source_with_nothing_to_migrate_is_no_success(old, new):
    put_bytes(old, "data/portfolio_snapshot/a.parquet", b"PAR1")
    (omitted,) = refusal(old, new).report.unmigrated
    assert "no portfolio_snapshot type" in omitted.reason
    assert not new.exists()


@pytest.mark.parametrize(
    "spelling", ["{old}", "{old}/inside", "{old}/..", "file://{old}/x", "{link}/x"]
)
def test_an_overlapping_destination_is_refused_before_anything_is_made(old, tmp_path, spelling):
    legacy_days(old)
    (tmp_path / "link").symlink_to(old)
    before = sorted(tmp_path.rglob("*"))
    assert "overlaps" in str(refusal(old, spelling.format(old=old, link=tmp_path / "link")))
    assert sorted(tmp_path.rglob("*")) == before


def test_a_destination_that_the_source_links_into_overlaps(old, new):
    legacy_days(new)
    old.mkdir()
    (old / "data").symlink_to(new / "data")
    assert "overlaps" in str(refusal(old, new / "data" / "out"))


@pytest.mark.parametrize("resume", [False, True])
def test_a_destination_with_any_file_is_refused(old, new, resume):
    legacy_days(old)
    put_bytes(new, "notes.txt", b"mine")
    assert "is not empty" in str(refusal(old, new, resume=resume))
    assert snapshot(new) == {"notes.txt": b"mine"}


def test_a_destination_that_is_a_file_is_refused(old, new):
    legacy_days(old)
    new.write_text("mine")
    assert "is a file" in str(refusal(old, new))


def test_a_finished_destination_is_not_written_again(old, new):
    legacy_days(old)
    migrate(old, new)
    assert "is not empty" in str(refusal(old, new))


@pytest.mark.parametrize("dry_run", [False, True])
def test_every_preflight_problem_is_listed_at_once_and_nothing_is_written(old, new, dry_run):
    cut, *_ = legacy_days(old)
    (old / cut).write_bytes((old / cut).read_bytes()[:-30])
    narrow = write_legacy(old, legacy_quotes(), name=file_name(Interval(START, START + 1)))
    unknown = write_legacy(old, legacy_quotes().drop_columns("ask_size"), name="a.parquet")
    wei = write_legacy(old, legacy_quotes(precision=(18, 0)), name="b.parquet")
    late = write_legacy(old, legacy_quotes([START, 2**63]), name="c.parquet")

    messages = {f.path: f.message for f in refusal(old, new, dry_run=dry_run).report.failures}

    assert messages.keys() == {cut, narrow, unknown, wei, late}
    assert "cut short" in messages[cut] and "--exclude" in messages[cut]
    assert "--widen-coverage" in messages[narrow]
    assert "ask_size is missing" in messages[unknown]
    assert "0 to 16" in messages[wei]
    assert "ts_init, row 1" in messages[late]
    assert not new.exists()


def test_rows_outside_the_name_are_found_without_statistics(old, new):
    name = file_name(Interval(START, START + 1))
    write_legacy(old, legacy_quotes(), name=name, write_statistics=False)
    assert "--widen-coverage" in str(refusal(old, new))


@pytest.mark.parametrize(
    "limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_ROW_GROUP_BYTES", "MAX_FOOTER_BYTES"]
)
def test_a_footer_past_a_limit_is_refused(old, new, monkeypatch, limit):
    legacy_days(old, 1)
    monkeypatch.setattr(reader, limit, 2)
    assert "the limit is 2" in str(refusal(old, new))


def test_a_footer_that_declares_absurdly_many_rows_is_refused(old, new):
    path = old / write_legacy(old, legacy_quotes(range(START, START + 37)))
    content = path.read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # Thrift's varints for 37 and for 2^55, each after the header of a 64-bit field.
    footer = content[start:-8].replace(b"\x16\x4a", b"\x16" + b"\x80" * 8 + b"\x01")
    path.write_bytes(content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert f"declares {2**55:,} rows, and the limit is" in str(refusal(old, new))


BAD_VALUES = {
    "aggressor_side, row 1: it holds 7": (legacy_trades(sides=(1, 7, 2)), TRADES),
    "trade_id, row 2: it holds ''": (legacy_trades(ids=("a", "b", "")), TRADES),
    "trade_id, row 0": (legacy_trades(ids=("x" * 37, "b", "c")), TRADES),
    "trade_id, row 1: it holds nothing": (legacy_trades(ids=("a", None, "c")), TRADES),
    "bid_price, row 2: it holds 17014118346047": (
        legacy_quotes(bids=[UNIT, UNIT, 17_014_118_346_047 * UNIT]),
        QUOTES,
    ),
    "bid_price, row 1: it holds nothing": (legacy_quotes(bids=[UNIT, 2**127 - 1, UNIT]), QUOTES),
    "bid_price, row 0": (legacy_quotes(bids=[-(2**127), UNIT, UNIT]), QUOTES),
    "bid_price, row 1": (legacy_quotes(bids=[1, -(2**63), 1], layout="integer"), QUOTES),
    "ts_event, row 0": (
        legacy_quotes().set_column(4, "ts_event", pa.array([2**64 - 1, 1, 1], pa.uint64())),
        QUOTES,
    ),
}


@pytest.mark.parametrize("message", BAD_VALUES)
@pytest.mark.parametrize("files_per_task", [None, 10])
def test_a_bad_value_fails_its_file_alone_by_field_and_row(old, new, message, files_per_task):
    good = write_legacy(old, legacy_quotes([START - 1]))
    bad = write_legacy(old, *BAD_VALUES[message])

    with pytest.raises(JobFailedError) as raised:
        migrate(old, new, files_per_task=files_per_task)

    (failure,) = raised.value.report.failures
    assert failure.path == bad and message in failure.message and "--exclude" in failure.message
    assert [path.name for path in new.rglob("[!0]*.parquet")] == [(old / good).name]
    with pytest.raises(RefusedError, match="--resume"):
        Catalog(new).query("quotes")
    assert migrate(old, new, resume=True, exclude=[bad]).skipped[0].path == bad
    assert Catalog(new).query("quotes").num_rows == 1


def test_a_row_is_counted_from_the_start_of_its_file(old, new, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    write_legacy(old, legacy_trades(sides=(1, 1, 1, 1, 1, 9), ids="abcdef"), TRADES)
    with pytest.raises(JobFailedError, match="aggressor_side, row 5"):
        migrate(old, new)


def test_a_damaged_page_fails_its_file_alone(old, new):
    _, damaged, _ = legacy_days(old)
    content = (old / damaged).read_bytes()
    (old / damaged).write_bytes(content[:4] + b"\xff" * 60 + content[64:])
    with pytest.raises(JobFailedError, match=f"{damaged}: it cannot be decoded"):
        migrate(old, new)
    assert len(stored(new)) == 6


def test_a_source_that_changes_after_preflight_is_not_migrated(old, new):
    first, *_ = legacy_days(old)

    class Touching(Steps):
        def expect(self, total, unit):
            os.utime(old / first, ns=(1, 1))

    with pytest.raises(JobFailedError, match=f"{first}: it changed"):
        migrate_in_steps(old, new, steps=Touching())


def test_a_file_that_appears_in_the_destination_is_not_overwritten(old, new):
    first, *_ = legacy_days(old)
    theirs = f"data/quotes/EURUSD.SIM/{(old / first).name}"

    class Racing(Steps):
        def expect(self, total, unit):
            put_bytes(new, theirs, b"theirs")

    with pytest.raises(JobFailedError) as raised:
        migrate_in_steps(old, new, steps=Racing(), files_per_task=10)
    assert [failure.path for failure in raised.value.report.failures] == [first]
    assert (new / theirs).read_bytes() == b"theirs"


FULL_DISK = """
import resource, sys
from drydock.catalog import DrydockError, migrate
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
try:
    migrate(*sys.argv[1:])
except DrydockError as error:
    print(error)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
@pytest.mark.parametrize("rows", [10_000, 40_000], ids=["from memory", "through a scratch file"])
def test_a_full_disk_is_explained_and_the_migration_resumes(old, new, rows):
    path = write_legacy(old, legacy_quotes(range(START, START + rows)))
    command = [sys.executable, "-B", "-c", FULL_DISK, old, new]
    message = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert path in message and "the disk is full. Free some space" in message
    assert not list(new.rglob("[!0]*.parquet"))
    assert migrate(old, new, resume=True).written_rows == rows
