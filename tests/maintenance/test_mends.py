"""Repeated bars, `delete --where` and `write(replace=True)`."""

import pyarrow as pa
import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats import reader
from drydock.catalog.formats.instants import HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval, union
from support.books import books, random_deltas
from support.maintained import QUOTES, data, in_order, spans
from support.mending import defined, mended, require_backtest
from support.tables import (
    EURUSD,
    START,
    bars,
    deltas,
    hourly,
    minutes,
    put,
    quotes,
    rows_of,
    signals,
    stored,
    trades,
)

BARS = bars(minutes(5))


@pytest.mark.parametrize(
    "files",
    [
        [[0, 1, 2, 2, 3, 3, 3, 4]],
        [[0, 1, 2], [2, 3, 4]],
        [[0, 0, 1, 2, 2], [2, 2, 3], [3, 4, 4]],
        [[4, 0, 1, 2, 3, 0, 4]],
    ],
)
def test_repair_drops_exact_repeats_of_a_time_bar(root, files, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 3)
    catalog = defined(root)
    for rows in files:
        put(root, BARS.take(rows))
    report = mended(root, catalog.repair)
    assert (report.rows_removed, report.notices) == (sum(map(len, files)) - 5, [])
    assert stored(root, "data/bars") == rows_of(BARS)


def test_repair_keeps_and_reports_conflicting_bars(root):
    other = bars(minutes(5), first=7)
    late = bars([START + HOUR], ts_event=[START + 4 * MINUTE])
    put(root, pa.concat_tables([BARS[:3], other[2:3], BARS[2:]]))
    put(root, late)
    catalog = defined(root)
    (notice,) = catalog.repair().notices
    assert "conflicting bars: 2, from 2024-01-01T00:02:00.000000000Z to 2024-01-01T00:04" in notice
    assert stored(root, "data/bars") == in_order(BARS, other[2:3], late)
    with pytest.raises(JobFailedError, match="conflicting bars"):
        catalog.check()


def test_ticks_and_other_bars_may_repeat(root):
    put(root, bars(minutes(2), f"{EURUSD}-100-VOLUME-LAST-EXTERNAL").take([0, 0, 1]))
    put(root, quotes(minutes(2)).take([0, 0, 1]))
    assert not Catalog(root).repair().directories


def test_a_condition_deletes_its_rows_and_leaves_the_coverage(root):
    catalog = defined(root)
    hourly(root)
    tied = put(root, quotes([START + 4 * HOUR] * 4, bid_size=[5, 0, 4, 3]))
    put(root, quotes([START + 5 * HOUR], bid_size=[0]))
    hourly(root, identifier="GBP/USD.SIM", hours=1, bid_size=[0, 1, 1, 1])
    before, names = stored(root, QUOTES), spans(root)
    report = mended(root, catalog.delete_range, "quotes", where="bid_size = 0")
    assert report.rows_removed == 3
    assert tied in [file.path for file in report.files]
    assert (report.files_retired, spans(root)) == (3, names)
    assert stored(root, QUOTES) == [row for row in before if row["bid_size"]]


def test_a_condition_holds_within_the_bounds_and_null_is_not_true(root):
    put(root, signals(minutes(6)))
    where = f"NULLIF(value, 2) < 5 AND identifier = '{EURUSD}'"
    Catalog(root).delete_range(start=START + MINUTE, end=START + 3 * MINUTE, where=where)
    assert [row["value"] for row in stored(root)] == [0, 2, 4, 5]


@pytest.mark.parametrize(
    "where",
    [
        "",
        "bid_size",
        "ts_init > 0; DROP TABLE rows",
        "false) OR (true",
        "ts_init > 0 ADN ts_event < 0",
        "ts_init IN (SELECT ts_init FROM rows)",
        "ts_init = max(ts_init) OVER ()",
        "bid_size > 0",  # Trades have none.
    ],
)
def test_text_that_is_not_a_condition_on_every_type_deletes_nothing(root, where):
    hourly(root)
    hourly(root, trades)
    before = data(root)
    with pytest.raises(RefusedError, match="is not a filter"):
        Catalog(root).delete_range(where=where)
    assert data(root) == before


@pytest.mark.parametrize(
    ("first", "last", "bounds"),
    [
        (20, 130, {}),
        (15, 15, {}),
        (50, 55, {}),
        (61, 62, {"start": START + HOUR, "end": START + 2 * HOUR - 1}),
        (170, 200, {"end": START + 4 * HOUR}),
        (400, 410, {}),
    ],
)
def test_a_write_replaces_just_its_span(root, first, last, bounds):
    catalog = defined(root)
    hourly(root)
    hourly(root, hours=1, start=START + 5 * HOUR)
    times = [START + first * MINUTE, START + last * MINUTE]
    new, before = quotes(times, first=50), stored(root, QUOTES)
    start, end = bounds.get("start", times[0]), bounds.get("end", times[1])
    covered = union([*catalog.intervals("quotes"), Interval(start, end)])
    report = mended(root, catalog.write, "quotes", new, replace=True, **bounds)
    kept = [row for row in before if not start <= row["ts_init"] <= end]
    assert stored(root, QUOTES) == sorted(kept + rows_of(new), key=lambda row: row["ts_init"])
    assert (report.rows, report.rows_replaced) == (2, len(before) - len(kept))
    assert union(catalog.intervals("quotes")) == covered
    after = data(root)
    assert catalog.write("quotes", new, replace=True, **bounds).run_id is None
    assert data(root) == after


def test_nothing_is_replaced_by_no_rows_or_by_those_of_another_identifier(root):
    hourly(root)
    before, catalog = data(root), Catalog(root)
    report = catalog.write("quotes", quotes([]), replace=True, start=START, end=START + HOUR)
    assert "Nothing was replaced" in report.notices[-1]
    with pytest.raises(RefusedError, match="holds the rows of EUR/USD"):
        catalog.write("quotes", quotes([START], "EURUSD.SIM"), replace=True)
    assert data(root) == before


@pytest.mark.parametrize("split", [False, True])
def test_later_deltas_keep_their_book_when_their_snapshot_is_replaced(root, split):
    opening = deltas([START - 9], action=["CLEAR"], side=["NO_ORDER_SIDE"], price=[0], size=[0])
    rows = pa.concat_tables([opening, deltas([START - 9], first=500), random_deltas("orders", 1)])
    for part in (rows[:2], rows[2:]) if split else (rows,):
        put(root, part)
    before = books(root)
    new = deltas([START - 9], first=600)
    report = Catalog(root).write("order_book_deltas", new, replace=True)
    assert "book at the cut" in report.notices[0]
    after = books(root)
    assert all(after[key] == book for key, book in before.items() if 0 < key[1] < 500)


def test_a_backtest_receives_the_mended_rows(root):
    catalog = defined(root)
    put(root, BARS.take([0, 1, 1, 2, 3, 4]))
    put(root, ticks := quotes(minutes(5)))
    catalog.repair()
    catalog.delete_range("quotes", where=f"bid_price = {ticks['bid_price'][1]}")
    catalog.write("quotes", new := quotes(minutes(5)[3:], first=9), replace=True)
    catalog.check()
    require_backtest(root, in_order(ticks.take([0, 2]), new), BARS)
