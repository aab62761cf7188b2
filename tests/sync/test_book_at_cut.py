"""A cut through book deltas leaves the book that Nautilus builds as it was."""

import random
import shutil

import pytest

from drydock.catalog import Catalog, bundles, diff, sync
from drydock.catalog.formats import books as snapshots
from drydock.catalog.formats.columns import ts_init
from support.books import FEEDS, books, random_deltas
from support.corpus import snapshot
from support.nautilus import read_rows
from support.tables import EURUSD, START, deltas, put, rows_of, stored

DELTAS = "order_book_deltas"


def put_in_files(root, table, width=150):
    times = ts_init(table)
    for start in range(START, times[-1] + 1, width):
        if len(rows := table.filter((start <= times) & (times < start + width))):
            put(root, rows, (start, start + width - 1))


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("seed", range(2))
def test_every_later_book_outlives_deletions(tmp_path, feed, seed):
    put_in_files(tmp_path, table := random_deltas(feed, seed))
    whole, rng = books(tmp_path), random.Random(seed)
    left = rows_of(table)
    for start, end in (rng.randrange(100, 200), rng.choice([299, 304, 309])), (0, 320 + 10 * seed):
        Catalog(tmp_path).delete_range(DELTAS, EURUSD, START + start, START + end)

        left = [row for row in left if not START + start <= row["ts_init"] <= START + end]
        cut = books(tmp_path)
        assert cut == {event: whole[event] for event in cut}
        assert {("L3_MBO", row["sequence"]) for row in left} <= cut.keys()
        assert [row for row in stored(tmp_path) if not row["flags"] & 1] == left


def test_the_snapshot_is_reported_planned_and_undone(tmp_path):
    put(tmp_path, deltas([START, START, START + 10, START + 20]))
    before, catalog = stored(tmp_path), Catalog(tmp_path)

    plan = catalog.delete_range(DELTAS, end=START + 9, dry_run=True)
    report = catalog.delete_range(DELTAS, end=START + 9)

    assert plan.notices == report.notices
    assert "snapshot of 3 rows" in report.notices[0] and report.rows_removed == 2
    assert [(row["action"], row["flags"], row["ts_init"] - START) for row in stored(tmp_path)] == [
        *(("CLEAR", 33, 10), ("ADD", 33, 10), ("ADD", 161, 10), ("ADD", 128, 10), ("ADD", 128, 20))
    ]
    assert not catalog.delete_range(DELTAS, end=START + 9).directories
    catalog.undo()
    assert stored(tmp_path) == before


def test_no_snapshot_is_written_where_none_is_needed(tmp_path):
    table = deltas(
        [START, START + 10, START + 10, START + 30], action=["ADD", "CLEAR", "ADD", "ADD"]
    )
    put(tmp_path, table)

    for start, end in (0, 5), (15, 20), (25, 40):
        assert not Catalog(tmp_path).delete_range(DELTAS, None, START + start, START + end).notices

    assert stored(tmp_path) == rows_of(table)[1:3]


def test_orders_of_a_finer_precision_keep_it(tmp_path):
    put(tmp_path, deltas([START], price=["1.12345"]))
    put(tmp_path, deltas([START + 20], precision=(2, 0), first=1), (START + 10, START + 20))

    Catalog(tmp_path).delete_range(DELTAS, end=START + 5)

    assert [row["price"] for row in read_rows(tmp_path, DELTAS)][1] == "1.12345"
    assert not [it for it in Catalog(tmp_path).intervals(DELTAS, EURUSD) if it.start < START + 10]


def test_a_book_that_cannot_be_read_stops_the_deletion(tmp_path):
    put_in_files(tmp_path, random_deltas("levels", 0), width=20)
    min((tmp_path / "data").rglob("*.parquet")).write_bytes(b"damaged")
    before = snapshot(tmp_path / "data")

    with pytest.raises(Exception, match="does not end as Parquet does"):
        Catalog(tmp_path).delete_range(DELTAS, start=START + 20, end=START + 45)

    assert snapshot(tmp_path / "data") == before


@pytest.mark.parametrize("feed", FEEDS)
def test_the_snapshot_does_not_depend_on_how_rows_are_batched(feed):
    table = random_deltas(feed, 7)
    batches = [table.slice(row, 7) for row in range(0, len(table), 7)]
    assert rows_of(snapshots.snapshot_of(batches, 5)) == rows_of(snapshots.snapshot_of([table], 5))


def test_a_row_without_a_side_acts_on_the_order_that_it_names(tmp_path):
    table = deltas(
        range(START, START + 7),
        action=["ADD", "ADD", "DELETE", "UPDATE", "UPDATE", "DELETE", "ADD"],
        side=["BUY", "SELL", *["NO_ORDER_SIDE"] * 4, "BUY"],
        order_id=[1, 2, 1, 2, 1, 9, 3],
    )
    put(tmp_path, table)
    whole = books(tmp_path, ["L3_MBO"])

    Catalog(tmp_path).delete_range(DELTAS, end=START + 5)

    assert books(tmp_path, ["L3_MBO"]) == {key: whole[key] for key in whole if key[1] >= 5}


def test_serial_ids_do_not_grow_a_snapshot_without_end(monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_ORDERS", 20)
    table = deltas([START] * 100, price=["1.1", "1.2"] * 50)
    assert len(snapshots.snapshot_of([table.slice(0, 50), table.slice(50)], START)) == 3


@pytest.mark.parametrize(("feed", "cut"), [*zip(FEEDS, (300, 310, 315, 310), strict=True)])
def test_a_later_start_brings_the_book_and_misleads_nothing(tmp_path, feed, cut):
    source, laptop, third = (tmp_path / name for name in ("source", "laptop", "third"))
    put_in_files(source, random_deltas(feed, 3))
    whole, rows, start = books(source), stored(source), START + cut

    def has_every_book(root, since):
        found = books(root)
        later = {("L2_MBP", row["sequence"]) for row in rows if row["ts_init"] >= since}
        return later <= found.keys() and found == {event: whole[event] for event in found}

    for job, root in (sync, laptop), (bundles.fetch, tmp_path / "fetched"):
        assert "snapshot of" in job(source, root, start=start).notices[-1]
        assert has_every_book(root, start)
        shutil.rmtree(root / "_drydock/compared")
        assert not job(source, root, start=start).files_added
    assert not sync(source, laptop, mirror=True, start=start).directories
    assert not sync(source, laptop, start=start + 100).directories
    assert diff(source, laptop, start=start).equal
    assert diff(source, laptop).figures()["Rows only in B"] == 0
    assert not sync(laptop, source).directories
    sync(laptop, third)
    sync(source, third, start=START + 100, end=START + 200)
    assert has_every_book(third, start)

    sync(source, laptop, start=START + 155)
    assert has_every_book(laptop, START + 155)
    sync(source, laptop)
    assert stored(laptop) == rows


def test_a_backup_keeps_its_rows_when_the_source_is_cut(tmp_path):
    source, backup = tmp_path / "source", tmp_path / "backup"
    put_in_files(source, random_deltas("orders", 3))
    rows = stored(source)
    sync(source, backup)
    Catalog(source).delete_range(DELTAS, end=START + 304)

    assert not sync(source, backup).directories
    sync(backup, source)

    assert stored(source) == stored(backup) == rows
