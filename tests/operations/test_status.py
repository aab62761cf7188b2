"""`drydock status`, on catalogs and staging roots alone."""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from drydock.catalog import Catalog, promote
from drydock.catalog.engine import outcomes
from drydock.catalog.engine.outcomes import keep_outcome, last_outcome, note_schedules
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND, parse_instant
from drydock.catalog.health.prometheus import as_prometheus
from drydock.catalog.jobs.sync.job import sync
from drydock.catalog.steps import Steps
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.secrets import remember
from drydock.cli.main import app
from drydock.deployments.status import status
from drydock.flows.outcomes import keeping_outcome
from drydock.flows.settings import Settings
from support.staging import stage, stage_legacy
from support.tables import START, bars, hourly, minutes, put, put_bytes, quotes, signals, trades

SAVED = Path(__file__).parents[2] / "test_data" / "state" / "outcomes-1"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "catalog"


@pytest.fixture
def staging(tmp_path):
    (tmp_path / "staging").mkdir()
    return tmp_path / "staging"


def report(root, now=None, **keys):
    keys = {key: str(it) if isinstance(it, Path) else it for key, it in keys.items()}
    return status(Settings(catalogs={"main": {"path": str(root), **keys}}), now)


def health(root, now=None, **keys):
    return report(root, now, **keys).catalogs[0]


def kinds(root, now=None, **keys):
    return [problem.kind for problem in health(root, now, **keys).problems]


def written_at(path, instant):
    os.utime(path, ns=(instant, instant))
    return path


def test_the_figures_of_a_healthy_catalog_are_read_without_changing_it(root):
    hourly(root, rows=600)
    hourly(root, rows=600, start=START + 6 * HOUR)
    put(root, trades(minutes(3)))
    Catalog(root).consolidate(types="quotes", period="1d")
    before = open_store(root).files()

    found = health(root)

    def size(directory):
        return sum(it.stat().st_size for it in (root / directory).rglob("*") if it.is_file())

    assert found.healthy
    assert found.newest_row == START + 9 * HOUR - 6 * SECOND
    assert (found.stalest.series, found.gaps) == ("trades EUR/USD.SIM", 1)
    assert (found.data_bytes, found.trash_bytes) == (size("data"), size("_drydock/trash"))
    assert found.trash_bytes
    assert open_store(root).files() == before


def test_one_dead_series_among_live_ones_is_stale_by_its_rows_and_not_its_name(root, staging):
    now = START + 2 * DAY
    put(root, quotes([now - HOUR], "LIVE.SIM"))
    put(root, bars(minutes(2)), (START, now))
    put(root, signals([START - DAY]))

    (problem,) = health(root, now, staging=staging).problems

    assert (problem.kind, problem.since) == ("stale", START + MINUTE)
    assert "bars EUR/USD.SIM-1-MINUTE-LAST-EXTERNAL" in problem.message
    assert kinds(root, now) == []
    assert kinds(root, now, stale_after="1d") == ["stale"]
    for keys in ({"stale_after": "off"}, {"stale_after": "3d"}, {"ended": ["EUR/*.SIM"]}):
        assert kinds(root, now, staging=staging, **keys) == []


def test_closed_markets_and_the_length_of_a_bar_do_not_count(root):
    put(root, quotes([parse_instant("2024-01-12T20:59")], "ACME.XNYS"))  # Monday is a holiday.
    put(root, bars([parse_instant("2024-01-15T15:00")], "BTC.BINANCE-1-DAY-LAST-EXTERNAL"))
    assert kinds(root, parse_instant("2024-01-16T15:28"), stale_after="1h") == []
    (problem,) = health(root, parse_instant("2024-01-16T15:31"), stale_after="1h").problems
    assert problem.message.startswith(
        "quotes ACME.XNYS has had no row since 2024-01-12T20:59Z. See"
    )


def test_a_staged_file_with_no_end_marker_is_stuck_until_it_is_salvaged(root, staging):
    promote(stage(staging, trades(minutes(2))).parents[3], root)
    written_at(stage(staging, trades(minutes(2, START + HOUR)), clock=1), START + HOUR)
    open_file = written_at(stage_legacy(staging, quotes(minutes(3)), "live/old", cut=8), START)
    put_bytes(staging, "live/old/trade_tick_0.feather")
    keys = {"staging": staging, "stale_after": "off"}

    early, late = (health(root, START + age, **keys) for age in (DAY, DAY + MINUTE))

    assert (early.healthy, early.staged_files, early.staged_since) == (True, 2, START)
    (problem,) = late.problems
    assert problem.kind == "stuck"
    assert problem.message.startswith(str(open_file))
    assert problem.message.endswith("--salvage --environment live --run old")
    promote(staging, root, salvage=True)
    assert (kinds(root, **keys), health(root, **keys).staged_files) == ([], 0)


def test_a_live_node_may_leave_its_file_of_orders_untouched(root, staging):
    hourly(root)
    written_at(stage_legacy(staging, quotes(minutes(3)), cut=8), START + 3 * DAY)
    orders = staging / put_bytes(staging, "live/run/order_filled_0.feather", b"unfinished")
    written_at(orders, START)
    assert kinds(root, START + 3 * DAY + HOUR, staging=staging, stale_after="off") == []
    (problem,) = health(root, START + 5 * DAY, staging=staging, stale_after="off").problems
    assert "one of 2 such files" in problem.message


def test_a_vanished_file_is_seen_without_a_check_and_a_new_one_is_no_problem(root):
    paths = hourly(root)
    Catalog(root).check()
    hourly(root, hours=1, start=START + 3 * HOUR)
    assert kinds(root) == []
    (root / paths[1]).unlink()
    (problem,) = health(root).problems
    assert problem.message.startswith(f"{paths[1]}: it is recorded, and gone")
    shutil.rmtree(root / "data")
    assert health(root).problems[0].message.startswith("3 files have gone")


def test_faults_stay_open_from_the_check_that_first_found_them(root):
    hourly(root)
    Catalog(root).check()
    good = last_outcome(open_store(root), "check").good_at
    bad = root / put_bytes(root, "data/trades/A.SIM/bad.parquet", b"not parquet")
    found = []
    for _ in range(2):
        checked = despite_failures(lambda: Catalog(root).check(only_new=True))
        assert checked.failures
        assert checked.figures()["Problems"] == len(checked.failures)
        found.append(health(root))
    assert found[0].problems == found[1].problems
    assert [(it.kind, it.since > good) for it in found[1].problems] == [("findings", True)]
    assert (found[1].jobs[1].last_good, found[1].open_findings > 0) == (good, True)
    bad.unlink()
    Catalog(root).check()
    assert kinds(root) == []


def test_a_job_fails_since_its_first_failure_until_it_succeeds_or_is_turned_off(root):
    hourly(root)
    store = open_store(root)
    remember("planted-secret-key")
    keep_outcome(store, "nightly", failure=None, scheduled=True)
    keep_outcome(store, "nightly", failure="first", scheduled=True, flow_run="a")
    first = last_outcome(store, "nightly")
    keep_outcome(store, "nightly", failure="planted-secret-key" + "x" * 10**5, scheduled=True)

    (problem,) = health(root).problems

    assert (problem.kind, problem.since, problem.flow_run) == ("failing", first.at, "a")
    (record,) = store.files(outcomes.OUTCOMES)
    assert record.size < 2000
    assert b"planted" not in store.read(record.path)
    assert health(root).jobs[0].last_good == first.good_at < first.at
    assert kinds(root, consolidate_cron="off") == []
    keep_outcome(store, "nightly", failure="run by hand", scheduled=False)
    assert kinds(root, consolidate_cron="off") == ["failing"]
    keep_outcome(store, "nightly", failure=None, scheduled=False)
    assert kinds(root) == []


def test_a_backup_fails_until_a_whole_sync_succeeds_and_a_command_starts_no_record(root, tmp_path):
    hourly(root)
    backup = tmp_path / "backup"

    def run(deployment=None, **options):
        steps = Steps()
        steps.flow_run = SimpleNamespace(id="run", deployment_id=deployment)
        with suppress(DrydockError):
            keeping_outcome(sync)(sync.options(root, backup, steps=steps, **options))
        return kinds(root, backup=backup)

    assert run() == []
    assert not (root / "_drydock").exists()
    shutil.rmtree(backup)
    backup.write_text("in the way")
    assert run("sync/main") == ["failing"]
    backup.unlink()
    assert run(dry_run=True) == run(types=["quotes"]) == ["failing"]
    assert run() == []


def test_outcomes_are_kept_for_each_root_and_only_for_so_many(root, monkeypatch):
    monkeypatch.setattr(outcomes, "KEPT_OF_A_JOB", 3)
    store = open_store(root)
    for name in "abcde":
        keep_outcome(store, "promote", open_store(root / name), failure=name, scheduled=False)
    assert len(store.files(outcomes.OUTCOMES)) == 3
    assert last_outcome(store, "promote", open_store(root / "e")).cause == "e"


def test_a_job_that_never_runs_is_overdue_once_serve_has_known_its_schedule(root):
    hourly(root)
    later = time.time_ns() + 2 * DAY
    assert kinds(root, later) == []
    note_schedules(open_store(root), {"nightly": "30 2 * * * UTC"})
    assert kinds(root) == []
    (problem,) = health(root, later).problems
    assert (problem.kind, problem.since % DAY) == ("overdue", 150 * MINUTE)
    assert kinds(root, later, consolidate_cron="off") == []


def test_other_processes_find_the_same(root, monkeypatch):
    hourly(root)
    catalogs = {name: {"path": str(root), "stale_after": f"{name}w"} for name in ("1", "2", "9")}
    alone = status(Settings(catalogs=catalogs), START + 21 * DAY)
    monkeypatch.setattr("drydock.deployments.status.SECONDS_ALONE", 0)
    assert status(Settings(catalogs=catalogs), START + 21 * DAY) == alone
    assert [it.healthy for it in alone.catalogs] == [False, False, True]


def test_saved_outcomes_open(tmp_path):
    shutil.copytree(SAVED, tmp_path / "saved")
    found = health(tmp_path / "saved", START + 9 * DAY)
    assert (found.jobs[0].last_good, found.jobs[0].failing_since) == (START, START + DAY)
    assert [(it.kind, it.job) for it in found.problems] == [
        ("failing", "nightly"),
        ("overdue", "check"),
    ]


def test_prometheus_labels_are_escaped(root, tmp_path):
    hourly(root)
    odd = tmp_path / 'a"b\\c'
    odd.mkdir()
    keep_outcome(open_store(root), "promote", open_store(odd), failure=None, scheduled=True)
    text = as_prometheus(report(root, staging=odd))
    assert f'{{catalog="main",flow="promote",place="{tmp_path}/a\\"b\\\\c"}} ' in text
    assert 'drydock_problems{catalog="main",kind="stale"} 1\n' in text


def test_the_command_gives_one_unhealthy_row_for_a_catalog_out_of_reach(root, tmp_path):
    hourly(root)
    config = tmp_path / "drydock.toml"

    def run(*arguments):
        return CliRunner().invoke(app, ["status", "--config", str(config), *arguments])

    config.write_text("")
    assert run().exit_code == 2
    config.write_text('[catalogs.main]\npath = "catalog"\nconsolidate_cron = "off"\n')
    assert (run().exit_code, run("--json", "--prometheus").exit_code) == (0, 2)
    config.write_text(config.read_text() + '[catalogs.gone]\npath = "unmounted"\n')
    table, as_json, metrics = results = run(), run("--json"), run("--prometheus")

    assert [result.exit_code for result in results] == [1, 1, 1]
    assert "Unhealthy  gone\n" in table.stdout
    assert "There is no catalog at" in table.stdout
    rows = json.loads(as_json.stdout)["catalogs"]
    assert [(row["name"], row["healthy"]) for row in rows] == [("main", True), ("gone", False)]
    assert 'drydock_healthy{catalog="main"} 1\ndrydock_healthy{catalog="gone"} 0' in metrics.stdout
    assert not (tmp_path / "unmounted").exists()
