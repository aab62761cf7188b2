"""A promotion's cost follows the files that are there, and its rule holds as the record folds."""

import os
import shutil
from contextlib import suppress

import pytest

from drydock.catalog import Catalog, DrydockError, promote
from drydock.catalog.database import history, names
from drydock.catalog.database.recording import record_run
from drydock.catalog.formats.instants import MINUTE
from drydock.catalog.jobs.promote import folding, ledger
from drydock.catalog.journal import recent
from drydock.catalog.journal.records import JOURNAL
from drydock.catalog.storage.locations import open_store
from support.faults import Crash, FaultyStore, every_fault
from support.staging import stage
from support.tables import EURUSD, EURUSD_BARS, START, bars, stored, trades

PAGES = "_drydock/promotions/live/run"


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(ledger, "PAGE_BYTES", 500)
    monkeypatch.setattr(folding, "PAGES_JOINED", 4)
    monkeypatch.setattr(folding, "WHOLE_LINES", 2)
    monkeypatch.setattr(recent, "RUNS_NOTED", 4)
    monkeypatch.setattr("drydock.catalog.dataset.manifest.folding.CHECKPOINT_COMMITS", 2)


def at(turn):
    return START + turn * MINUTE


def rotate(staging, turn, identifier=EURUSD):
    """Each file begins with a real trade that equals the last one of the file before."""
    same = {"price": ["1"] * 2, "size": ["1"] * 2, "aggressor_side": ["BUY"] * 2}
    table = trades([at(turn), at(turn + 1)], identifier, trade_id=["a", "a"], **same)
    return stage(staging, table, clock=at(turn))


def live_through(staging, catalog, turns, **options):
    for turn in turns:
        rotate(staging, turn)
        promote(staging, catalog, **options)


def times(catalog):
    return sorted(row["ts_init"] for row in stored(catalog))


def expected(turns):
    return sorted(at(turn + step) for turn in range(turns) for step in (0, 1))


def record_bytes(catalog):
    return sum(path.stat().st_size for path in (catalog / PAGES).iterdir())


def requests(staging, catalog, **options):
    store = FaultyStore(catalog)
    report = promote(staging, store, **options)
    return report, store.log


def pages_read(log):
    return [path for name, path in log if name == "read" and path.startswith(PAGES)]


def test_the_record_of_removed_files_stops_growing(staging, catalog):
    sizes = []
    for turn in range(30):
        live_through(staging, catalog, [turn], remove_staged=True)
        sizes.append(record_bytes(catalog))
    assert max(sizes[20:]) <= max(sizes[:15]) + 50
    assert times(catalog) == expected(30)
    assert pages_read(requests(staging, catalog)[1]) == []


def test_an_idle_run_does_not_reread_one_long_commit(staging, catalog, monkeypatch):
    monkeypatch.setattr("drydock.catalog.dataset.manifest.folding.CHECKPOINT_COMMITS", 100)
    monkeypatch.setattr("drydock.catalog.dataset.manifest.folding.CHECKPOINT_FILES", 20)
    for turn in range(20):
        rotate(staging, turn)
    promote(staging, catalog)
    _, log = requests(staging, catalog)
    assert [path for name, path in log if name == "read" and path.startswith(JOURNAL)] == []


def test_files_that_are_left_are_known_without_reading_their_pages(staging, catalog):
    live_through(staging, catalog, range(24))
    assert len(list((catalog / PAGES).iterdir())) < 10
    report, log = requests(staging, catalog)
    assert report.earlier_files == 24
    assert len(pages_read(log)) <= 1
    rotate(staging, 24)
    assert len(pages_read(requests(staging, catalog)[1])) <= 2
    assert times(catalog) == expected(25)


def test_a_changed_or_late_file_among_old_ones_is_noticed(staging, catalog):
    live_through(staging, catalog, [turn for turn in range(14) if turn != 3])
    rotate(staging, 3)
    rotate(staging, 8)
    report = promote(staging, catalog)
    assert (report.promoted_rows, report.earlier_files) == (2, 12)
    assert times(catalog) == expected(14)


@pytest.mark.parametrize(("root", "marked"), [("staging", True), ("moved", True), ("moved", False)])
def test_a_forgotten_file_that_returns_adds_nothing(root, marked, staging, catalog):
    live_through(staging, catalog, range(14), remove_staged=True)
    assert not any(
        b"trades_%d" % at(2) in path.read_bytes() for path in (catalog / PAGES).iterdir()
    )
    Catalog(catalog).delete_range("trades", EURUSD, at(2), at(2))
    left = times(catalog)
    if not marked:
        shutil.rmtree(catalog / "_nautilus_promotions")
    for turn in range(14):
        rotate(staging.with_name(root), turn)
    assert promote(staging.with_name(root), catalog).promoted_rows == 0
    assert times(catalog) == left
    promote(staging.with_name(root), catalog, refill=True)
    assert times(catalog) == expected(14)


def test_a_forgotten_file_keeps_the_timing_that_it_had(staging, catalog):
    for turn in range(14):
        stage(staging, trades([at(turn)], first=turn), clock=at(turn))
        promote(staging, catalog, remove_staged=True, use_ts_event_for_ts_init=True)
    before = stored(catalog)
    stage(staging.with_name("restored"), trades([at(1)], first=1), clock=at(1))
    promote(staging.with_name("restored"), catalog)
    assert stored(catalog) == before


def test_a_quiet_series_keeps_its_last_rows_through_folds(staging, catalog):
    rotate(staging, 0, "QUIET.SIM")
    live_through(staging, catalog, range(1, 14), remove_staged=True)
    same = {"price": ["1"], "size": ["1"], "aggressor_side": ["BUY"], "trade_id": ["a"]}
    stage(staging, trades([at(1)], "QUIET.SIM", **same), clock=at(20))
    assert promote(staging, catalog, identifiers="QUIET.SIM").promoted_rows == 1


def test_renamed_bars_are_still_not_mixed_once_their_files_are_forgotten(staging, catalog):
    internal = EURUSD_BARS.replace("EXTERNAL", "INTERNAL")
    for turn in range(14):
        stage(staging, bars([at(turn)], internal), clock=at(turn))
        promote(staging, catalog, remove_staged=True)
    stage(staging, bars([at(1)], first=7), run="live/other")
    with pytest.raises(DrydockError, match="never mixed"):
        promote(staging, catalog)


def test_promotions_that_folded_the_record_can_be_undone(staging, catalog):
    live_through(staging, catalog, range(14))
    for _ in range(11):
        Catalog(catalog).undo()
    assert times(catalog) == expected(3)
    assert promote(staging, catalog).promoted_files == 11
    assert times(catalog) == expected(14)


def test_damaged_outlines_are_made_again(staging, catalog):
    live_through(staging, catalog, range(6))
    (catalog / "_drydock/outlines/live/run.json").write_text('{"format": 1, "pages": {"a"')
    assert promote(staging, catalog).earlier_files == 6
    assert len(pages_read(requests(staging, catalog)[1])) <= 1


def test_a_crash_at_any_step_of_a_fold_loses_and_doubles_nothing(staging, catalog, tmp_path):
    live_through(staging, catalog, range(6))
    shutil.rmtree(staging)
    rotate(staging, 6)
    later = tmp_path / "later"
    shutil.copytree(staging, later)
    for store in every_fault(catalog, tmp_path / "faults"):
        shutil.rmtree(staging)
        shutil.copytree(later, staging)
        with suppress(Crash):
            promote(staging, store)
        rotate(staging, 7)
        promote(staging, store.root)
        assert times(store.root) == expected(8)
        assert list((store.root / PAGES).glob("00000000-*"))


def test_no_run_lists_the_journal(staging, catalog):
    for turn in range(12):
        rotate(staging, turn)
        report, log = requests(staging, catalog)
        store = FaultyStore(catalog)
        record_run(store, report.run_id, "promote", history.DONE)
    assert [name for name, path in log + store.log if path == JOURNAL] == []
    assert len(list(catalog.glob("_drydock/recent/*"))) <= 5
    recorded = history.current_files(names.named(store))
    assert set(recorded) == {entry.path for entry in open_store(catalog).files("data")}


def test_the_latest_runs_are_found_whatever_has_become_of_the_notes(staging, catalog):
    live_through(staging, catalog, range(8))
    store = open_store(catalog)
    runs = store.directories(JOURNAL)
    store.create(f"{recent.RECENT}/{runs[0]}", b"")  # From a backup.
    assert list(recent.latest_runs(store)) == runs[::-1]
    assert recent.runs_after(store, runs[1]) == runs[2:]

    unnoted = "21000101T000000Z-00000000"
    (catalog / JOURNAL / unnoted).mkdir()
    os.utime(catalog / JOURNAL / runs[-1], (1, 1))
    assert recent.latest_run(store) == unnoted
    live_through(staging, catalog, [8])
    assert list(recent.latest_runs(store))[1:] == [unnoted, *runs[::-1]]
