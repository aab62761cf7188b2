import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.instants import HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval, file_name
from support import nautilus
from support.corpus import snapshot
from support.maintained import QUOTES, data, spans
from support.tables import (
    EURUSD,
    START,
    hourly,
    put,
    put_bytes,
    quotes,
    signals,
    stored,
    table_of,
    trades,
)

END = START + 3 * HOUR - 1


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (START + 30 * MINUTE, START + 150 * MINUTE),
        (START + 15 * MINUTE + 1, START + 30 * MINUTE - 1),
        (START + 15 * MINUTE, START + 15 * MINUTE),
        (START + HOUR, START + 2 * HOUR - 1),
        (START, START + 50 * MINUTE),
        (START + HOUR, START + 105 * MINUTE),
        (START + 170 * MINUTE, END),
    ],
)
def test_just_the_range_goes_and_becomes_missing(root, start, end):
    hourly(root)
    before, catalog, untouched = nautilus.read_rows(root, "quotes"), Catalog(root), snapshot(root)
    plan = catalog.delete_range("quotes", EURUSD, start, end, dry_run=True)
    assert snapshot(root) == untouched
    report = catalog.delete_range("quotes", EURUSD, start, end)
    kept = [row for row in before if not start <= row["ts_init"] <= end]
    assert nautilus.read_rows(root, "quotes") == kept
    assert nautilus.open_catalog(root).get_missing_intervals_for_request(
        START, END, nautilus.selector("quotes"), EURUSD
    ) == [(start, end)]
    assert all(data(root).values())
    assert (plan.directories, plan.files) == (report.directories, report.files)
    assert report.rows_removed == sum(file.rows for file in report.files) == len(before) - len(kept)
    assert report.directories[QUOTES].uncovered == [str(Interval(start, end))]
    assert not catalog.delete_range("quotes", EURUSD, start, end).directories


def test_a_catalogs_range_spares_instruments_and_records(root):
    hourly(root), hourly(root, trades), hourly(root, signals)
    ids = dict.fromkeys(["trader_id", "strategy_id", "client_order_id", "event_id"], ("X",))
    record = put(root, table_of("OrderEmulated", EURUSD, [END], instrument_id=[EURUSD], **ids))
    report = Catalog(root).delete_range(start=START + HOUR)
    assert (len(report.directories), report.rows_removed) == (3, 24)
    assert (root / record).exists()


def test_one_of_two_identifiers_in_a_directory(root):
    hourly(root, identifier="AB.SIM")
    kept = stored(root)
    hourly(root, identifier="A/B.SIM", start=END + 1)
    Catalog(root).delete_range("quotes", "A/B.SIM")
    assert stored(root) == kept


def test_a_file_is_not_deleted_on_its_name_alone(root):
    put(root, quotes([START, END]), (START, START + HOUR))
    before = data(root)
    with pytest.raises(JobFailedError, match="outside the interval in its name"):
        Catalog(root).delete_range(end=START + 2 * HOUR)
    assert data(root) == before


def test_files_without_an_interval_or_with_the_same_remnant(root):
    put(root, quotes([START + 2, START, START + 9]), name="part-0.parquet", declare_order=False)
    put(root, quotes([START, START + 8], first=50))
    assert Catalog(root).delete_range(start=START + 5).rows_removed == 2
    assert (spans(root), len(stored(root))) == ([(START, START + 4)] * 2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Say what to delete"),
        (("instruments",), "cannot be deleted"),
        (("order_filled",), "cannot be deleted"),
        (("quotes", "EURUSD.SIM"), "matched exactly"),
        (("quotes", EURUSD, END, START), "after the end"),
    ],
)
def test_mistakes_are_refused(root, arguments, message):
    hourly(root)
    before = snapshot(root)
    with pytest.raises(RefusedError, match=message):
        Catalog(root).delete_range(*arguments)
    assert snapshot(root) == before


def test_deleting_the_last_row_leaves_no_empty_file_to_fail_queries(root):
    hourly(root, identifier="A.SIM")
    put(root, quotes([START + 5]), (START, START + 9))
    put_bytes(root, f"{QUOTES}/{file_name(Interval(START + 10, END))}")
    catalog = Catalog(root)
    plan = catalog.delete_range("quotes", EURUSD, START + 5, START + 5, dry_run=True)
    report = catalog.delete_range("quotes", EURUSD, START + 5, START + 5)
    assert len(nautilus.read_rows(root, "quotes")) == 12
    assert report.directories[QUOTES].uncovered == [str(Interval(START, END))]
    assert plan.directories == report.directories


@pytest.mark.parametrize("start", ["2024", START // 10**9, str(START // 10**6), START // 10**3])
def test_a_start_in_another_unit_does_not_delete_everything(root, start):
    hourly(root)
    before = data(root)
    with pytest.raises(
        RefusedError, match="As UNIX nanoseconds" if start == "2024" else "wrong unit"
    ):
        Catalog(root).delete_range("quotes", start=start)
    assert data(root) == before


def test_a_small_start_is_nanoseconds_where_that_makes_sense(root):
    put(root, quotes([1000, 2000, 3000]))
    assert Catalog(root).delete_range("quotes", start=2000).rows_removed == 2
    hourly(root, trades)
    assert Catalog(root).delete_range("trades", start=0).rows_removed > 0
