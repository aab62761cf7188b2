"""Each situation that docs/promotion.md lists."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drydock.catalog import Catalog, DrydockError, promote
from drydock.catalog.formats.instants import MINUTE
from drydock.catalog.jobs.promote import ledger, matching
from support.corpus import snapshot
from support.faults import FAULTS, WRITES, Crash, FaultyStore, every_fault, without_flushing
from support.legacy import legacy_quotes
from support.maintained import disjoint, in_order, spans
from support.staging import stage, stage_legacy
from support.tables import START, depths, minutes, put, quotes, rows_of, stored, trades

TRADES = "data/trades/EURUSD.SIM"


def named(*rows):
    """Trades from (minute, ID) pairs. Equal pairs give equal rows."""
    times, ids = [START + minute * MINUTE for minute, _ in rows], [name for _, name in rows]
    same = {"price": "1", "size": "1", "aggressor_side": "BUY"}
    return trades(
        times, trade_id=ids, **{name: [value] * len(rows) for name, value in same.items()}
    )


def ids(catalog):
    return "".join(row["trade_id"] for row in stored(catalog, TRADES))


def opened(staging, catalog, **options):
    store = FaultyStore(staging)
    report = promote(store, catalog, **options)
    return report, [
        path for name, path in store.log if name in ("open", "read") and "feather" in path
    ]


def test_a_rerun_reads_no_staged_file_and_writes_nothing(staging, catalog):
    stage(staging, quotes(minutes(3)))
    stage_legacy(staging, legacy_quotes(identifier="OLD.SIM"), run="live/old")
    promote(staging, catalog)
    before = snapshot(catalog)
    report, read = opened(staging, catalog)
    assert (read, report.earlier_files, report.run_id) == ([], 2, None)
    assert snapshot(catalog) == before


def test_deleted_rows_stay_deleted_until_they_are_asked_for(staging, catalog):
    stage(staging, table := quotes(minutes(5)))
    promote(staging, catalog)
    Catalog(catalog).delete_range("quotes", start=START + MINUTE, end=START + 3 * MINUTE)
    assert promote(staging, catalog).promoted_rows == 0
    assert len(stored(catalog)) == 2
    assert promote(staging, catalog, refill=True).promoted_rows == 3
    assert stored(catalog) == rows_of(table)


@pytest.mark.parametrize("move", ["rename", "copy"])
def test_a_moved_staging_root(move, staging, catalog, tmp_path):
    stage(staging, quotes(minutes(5)))
    promote(staging, catalog)
    Catalog(catalog).delete_range("quotes", end=START + MINUTE)
    if move == "rename":
        moved = staging.rename(tmp_path / "moved")
    else:
        moved = shutil.copytree(staging, tmp_path / "moved")
        os.utime(next(moved.rglob("*.feather")), (1, 1))
    report, read = opened(moved, catalog)
    assert (report.promoted_rows, len(stored(catalog)), len(read)) == (0, 3, 1)
    assert len(list(catalog.glob("_nautilus_promotions/*"))) == 2
    report, read = opened(moved, catalog)
    assert (report.run_id, read) == (None, [])


def test_a_partial_file_that_grows_and_is_sealed(staging, catalog):
    rows = [(0, "a"), (1, "b"), (1, "b"), (2, "c")]
    partial = stage(staging, named(*rows[:2]), partial=True)
    promote(staging, catalog)
    Catalog(catalog).delete_range("trades", end=START)
    partial.unlink()
    stage(staging, named(*rows), batch_rows=1)
    assert promote(staging, catalog).promoted_rows == 2
    assert ids(catalog) == "bbc"


def test_a_salvaged_1x_file_that_grows(staging, catalog):
    table = legacy_quotes(minutes(6))
    stage_legacy(staging, table.slice(0, 4), cut=20)
    assert promote(staging, catalog, salvage=True).promoted_rows == 3
    Catalog(catalog).delete_range("quotes", end=START)
    stage_legacy(staging, table)
    assert promote(staging, catalog).promoted_rows == 3
    assert [row["ts_init"] for row in stored(catalog)] == minutes(6)[1:]


def test_a_file_replaced_by_other_rows_is_a_new_file(staging, catalog):
    stage(staging, named((0, "a"), (1, "b")))
    promote(staging, catalog)
    os.utime(stage(staging, named((0, "x"), (1, "b"))), (1, 1))
    promote(staging, catalog)
    assert ids(catalog) == "axb"


def test_a_run_replaced_by_a_replay_that_starts_elsewhere(staging, catalog):
    first = stage(staging, named((0, "a"), (1, "b"), (2, "c")), clock=START)
    promote(staging, catalog)
    first.unlink()
    stage(staging, named((1, "b"), (2, "c"), (3, "d")), clock=START + MINUTE)
    [notice] = promote(staging, catalog).notices
    assert ids(catalog) == "abcd"
    assert f"{TRADES}: 2 of the rows" in notice


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_possible_repeat_from_a_removed_file_is_reported(dry_run, staging, catalog):
    stage(staging, named((0, "a"), (1, "b"), (2, "c")))
    promote(staging, catalog, remove_staged=True)
    stage(staging, named((1, "b"), (1, "x"), (2, "c")), clock=START + 2 * MINUTE)
    report = promote(staging, catalog, dry_run=dry_run)
    assert (report.promoted_rows, report.found_rows) == (2, 1)
    [notice] = report.notices
    assert f"{TRADES}: 1 of the rows" in notice
    assert "may be real repeats" in notice
    if not dry_run:
        assert ids(catalog) == "abxcc"
        Catalog(catalog).write("trades", named((1, "b"), (1, "x"), (1, "b")), replace=True)
        assert ids(catalog) == "abxbcc"


def test_rows_found_beyond_a_removed_file_raise_no_doubt(staging, catalog):
    stage(staging, named((0, "a"), (2, "c")))
    promote(staging, catalog, remove_staged=True)
    put(catalog, named((3, "d")))
    stage(staging, named((1, "b"), (3, "d")), turn=1)
    report = promote(staging, catalog)
    assert (ids(catalog), report.found_rows) == ("abcd", 1)
    assert not any("repeats" in notice for notice in report.notices)


@pytest.mark.parametrize("remove", [False, True])
def test_identical_trades_across_a_rotation_stay_two(remove, staging, catalog):
    stage(staging, named((0, "a"), (1, "b")))
    promote(staging, catalog, remove_staged=remove)
    for turn in (1, 2):
        new = stage(staging, named((1, "b")), turn=turn)
        assert opened(staging, catalog)[1] == [new.relative_to(staging).as_posix()]
        assert len(promote(staging, catalog, remove_staged=remove).removed) == remove
    assert ids(catalog) == "abbb"


def test_an_identical_trade_that_comes_out_of_order(staging, catalog):
    stage(staging, named((0, "a"), (1, "b"), (2, "c")))
    promote(staging, catalog)
    stage(staging, named((1, "b")), turn=1)
    promote(staging, catalog)
    assert ids(catalog) == "abbc"


def test_a_late_file_goes_before_the_ties_of_later_ones(staging, catalog):
    stage(staging, named((1, "c"), (1, "d"), (2, "e")), turn=10)
    promote(staging, catalog)
    stage(staging, named((0, "a"), (1, "b")), turn=2)
    assert promote(staging, catalog).promoted_rows == 2
    assert ids(catalog) == "abcde"


def test_another_run_of_the_same_rows_adds_only_its_own(staging, catalog):
    stage(staging, named((0, "a"), (1, "b")), run="backtest/one")
    stage(staging, named((1, "b"), (1, "b"), (1, "x"), (2, "c")), run="backtest/two")
    planned = promote(staging, catalog, dry_run=True)
    assert not catalog.exists()
    report = promote(staging, catalog)
    assert (ids(catalog), report.found_rows) == ("abbxc", 1)
    assert planned.directories == report.directories


def test_books_that_differ_only_in_where_their_size_is(staging, catalog):
    def book(*sizes):
        return depths(
            [START], bids=[[{"price": 1, "size": s, "count": 1, "order_id": 0} for s in sizes]]
        )

    put(catalog, book(10, 10))
    stage(staging, book(13, 9))
    assert promote(staging, catalog).promoted_rows == 1


def test_identifiers_promoted_by_glob(staging, catalog):
    stage(staging, quotes(minutes(2), "AAA.SIM"), quotes(minutes(3), "BAAA.SIM"))
    assert promote(staging, catalog, identifiers="B*").promoted_rows == 3
    assert promote(staging, catalog, identifiers="*.SIM").promoted_rows == 2


def test_identifiers_promoted_one_at_a_time(staging, catalog):
    stage(staging, quotes(minutes(2), "AAA.SIM"), quotes(minutes(3), "BAAA.SIM"))
    assert promote(staging, catalog, identifiers="AAA.SIM").promoted_rows == 2
    assert opened(staging, catalog, identifiers="AAA.SIM")[1] == []
    assert not (catalog / "_nautilus_promotions").exists()
    Catalog(catalog).delete_range("quotes", "AAA.SIM")
    assert promote(staging, catalog).promoted_rows == len(stored(catalog)) == 3
    assert len(list(catalog.glob("_nautilus_promotions/*"))) == 1


def test_changing_the_timing_later_does_not_double_a_grown_file(staging, catalog):
    table = quotes(minutes(3), ts_event=[time - 5 for time in minutes(3)])
    partial = stage(staging, table.slice(0, 2), partial=True)
    promote(staging, catalog, use_ts_event_for_ts_init=True)
    partial.unlink()
    stage(staging, table)
    assert len(promote(staging, catalog, remove_staged=True).removed) == 1
    assert [row["ts_init"] + 5 for row in stored(catalog)] == minutes(3)


def test_the_record_runs_over_several_pages(staging, catalog, monkeypatch):
    monkeypatch.setattr(ledger, "PAGE_BYTES", 700)
    for turn in range(5):
        stage(staging, named((0, "a")), turn=turn)
        promote(staging, catalog)
    assert 1 < len(list(catalog.glob("_drydock/promotions/live/run/*"))) < 5
    assert opened(staging, catalog)[1] == []
    assert ids(catalog) == "aaaaa"


def test_a_damaged_record_stops_its_run(staging, catalog):
    stage(staging, named((0, "a")))
    promote(staging, catalog)
    next(catalog.glob("_drydock/promotions/live/run/*")).write_text('{"format": 1}')
    stage(staging, named((0, "a")), turn=1)
    with pytest.raises(DrydockError, match="is damaged"):
        promote(staging, catalog)
    assert ids(catalog) == "a"


def test_another_writer_that_promotes_the_same_rows_meanwhile(staging, catalog):
    stage(staging, table := quotes(minutes(3)))
    listings = []

    def rival(name, path):
        if (name, path) == ("files", "data/quotes/EURUSD.SIM"):
            listings.append(path)
            if len(listings) == 2:
                put(catalog, table)

    report = promote(staging, FaultyStore(catalog, before=rival))
    assert (report.promoted_rows, report.found_rows, stored(catalog)) == (0, 3, rows_of(table))


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=[] if f == "crash" else [pytest.mark.slow]) for f in FAULTS]
)
@pytest.mark.parametrize("renames", [True, False])
def test_a_fault_at_any_write(fault, renames, staging, catalog, tmp_path):
    stage(staging, named((0, "a"), (1, "b")))
    promote(staging, catalog)
    stage(staging, named((1, "b"), (2, "c")), turn=1)
    for store in every_fault(catalog, tmp_path, fault, renames=renames, on=WRITES):
        added = 0
        with suppress(Crash):
            try:
                added = promote(staging, store).promoted_rows
            except DrydockError as error:
                added = error.report.promoted_rows
        added += promote(staging, store.root).promoted_rows
        assert ids(store.root) == "abbc"
        assert added == 2 or (added == 0 and fault in ("crash", "outage"))
        assert len(list(store.root.glob("_nautilus_promotions/*"))) == 2
        assert opened(staging, store.root)[1] == []


FILES = st.lists(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("ab")), min_size=1, max_size=4),
    min_size=1,
    max_size=4,
)


@settings(max_examples=settings().max_examples // 2)
@given(FILES, st.data())
def test_any_order_of_arrival_gives_what_one_promotion_would(files, data):
    with (
        tempfile.TemporaryDirectory() as folder,
        without_flushing(),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(matching, "WINDOW_ROWS", 2)
        staging, catalog = Path(folder, "staging"), Path(folder, "catalog")
        tables = [named(*rows) for rows in files]
        for turn in data.draw(st.permutations(range(len(files)))):
            step = data.draw(st.sampled_from(["wait", "promote", "grow", "consolidate"]))
            if step == "grow":
                partial = stage(staging, tables[turn].slice(0, 1), turn=turn, partial=True)
                promote(staging, catalog)
                partial.unlink()
            stage(staging, tables[turn], turn=turn)
            if step != "wait":
                promote(staging, catalog)
            if step == "consolidate":
                Catalog(catalog).consolidate(period="all")
        assert len(promote(staging, catalog, remove_staged=True).removed) == len(files)
        assert stored(catalog) == in_order(pa.concat_tables(tables))
        assert disjoint(spans(catalog, TRADES))
