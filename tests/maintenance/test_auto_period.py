"""The default consolidation: the period that it chooses, and the gaps that it leaves."""

import itertools
import time

import pytest

from drydock.catalog import Catalog
from drydock.catalog.dataset.hours import keep_calendar
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND, parse_instant
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.jobs.consolidate import periods, policy
from drydock.catalog.jobs.consolidate.periods import suited_length
from drydock.catalog.journal.deletions import SUMMARY
from drydock.catalog.storage.store import Entry
from support import nautilus
from support.faults import FaultyStore
from support.maintained import spans
from support.tables import EURUSD, START, bars, hourly, put, quotes

DAILY, MINUTES = "ACME.XNYS-1-DAY-LAST-EXTERNAL", "ACME.SIM-1-MINUTE-LAST-EXTERNAL"


def closes(first, last):
    known = calendar_named("XNYS").closes
    return known[(known >= parse_instant(first)) & (known < parse_instant(last) + DAY)].tolist()


def settled(root, **choices):
    """Consolidate as a dry run foretold, and see that a second run changes nothing."""
    catalog = Catalog(root)
    plan = catalog.consolidate(dry_run=True, **choices)
    assert catalog.consolidate(**choices).directories == plan.directories
    assert not catalog.consolidate(**choices).directories
    return catalog


def on(monkeypatch, day):
    clock = itertools.count(parse_instant(day) + 23 * HOUR)
    monkeypatch.setattr(time, "time_ns", lambda: next(clock))


@pytest.mark.parametrize(
    ("size", "every", "length"),
    [
        (1_100_000, 1, DAY),
        (900_000, 1, "month"),
        (40_000, 1, "month"),
        (30_000, 1, "year"),
        (1_100_000, 40, DAY),
        (900_000, 40, "year"),
    ],
)
def test_the_shortest_period_that_makes_a_megabyte(size, every, length):
    days = range(START, START + 400 * DAY, every * DAY)
    files = [Entry(file_name(Interval(day, day + HOUR)), size, "") for day in days]
    assert suited_length(files) == length


def test_ten_years_in_one_file_stay_there(root):
    path = put(root, bars(closes("2014-01-01", "2023-12-31"), DAILY))
    assert not settled(root, skip_current=True).history().runs
    assert (root / path).exists()


def test_ten_years_of_daily_bars_end_in_few_files(root, monkeypatch):
    times = closes("2014-01-01", "2024-12-30")
    # A file for each bar in the last two months, and for each 50 before: the rule is the same.
    for start in [*range(0, 2700, 50), *range(2700, len(times))]:
        put(root, bars(times[start : start + (50 if start < 2700 else 1)], DAILY))
    before = nautilus.read_rows(root, "bars")
    on(monkeypatch, "2024-12-30")
    catalog = settled(root, skip_current=True)
    assert len(catalog.intervals("bars", DAILY)) <= 25
    assert catalog.intervals("bars", DAILY)[-1] == (times[-1], times[-1])
    assert nautilus.read_rows(root, "bars") == before
    assert not catalog.missing_intervals("bars", DAILY, "2014-01-01", "2024-12-30")


def test_days_roll_up_into_months_and_then_a_year(root, monkeypatch):
    for close in closes("2023-11-27", "2023-12-05"):
        put(root, bars([close], DAILY))
    counts = []
    for day in ("2023-12-05", "2023-12-31", "2024-01-01"):
        on(monkeypatch, day)
        counts.append(len(settled(root, skip_current=True).intervals("bars", DAILY)))
    assert counts == [3, 2, 1]


def test_the_days_of_a_denser_series_wait_for_their_month_to_end(root, monkeypatch):
    monkeypatch.setattr(policy, "suited_length", lambda files: "month")
    hourly(root, hours=48)
    on(monkeypatch, "2024-01-31")
    assert len(settled(root, skip_current=True).intervals("quotes", EURUSD)) == 2
    on(monkeypatch, "2024-02-01")
    assert len(settled(root, skip_current=True).intervals("quotes", EURUSD)) == 1


def test_only_a_large_file_is_split(root, monkeypatch):
    monkeypatch.setattr(periods, "WORTHWHILE_BYTES", 1)
    path = put(root, quotes(range(START, START + 3 * DAY, HOUR)))
    assert len(settled(root).intervals("quotes", EURUSD)) == 1
    monkeypatch.setattr(policy, "SMALLEST_SPLIT", (root / path).stat().st_size)
    assert len(settled(root).intervals("quotes", EURUSD)) == 3


def test_files_that_shrink_when_merged_are_not_merged_again(root, monkeypatch):
    paths = hourly(root, hours=48)
    daily = sum((root / path).stat().st_size // 10 for path in paths) // 2
    monkeypatch.setattr(periods, "WORTHWHILE_BYTES", daily)
    catalog = settled(root)
    assert len(catalog.intervals("quotes", EURUSD)) == 2
    assert suited_length(catalog.store.files("data")) != DAY


def test_a_weekend_is_a_gap_until_the_catalog_has_a_calendar(root):
    bar_type, times = DAILY.replace("XNYS", "SIM"), closes("2024-01-08", "2024-01-24")
    lost = times.pop(-2)
    for close in times:
        put(root, bars([close], bar_type))
    catalog = settled(root)
    assert len(catalog.intervals("bars", bar_type)) == 4
    keep_calendar(catalog.store, "XNYS")
    assert len(settled(root).intervals("bars", bar_type)) == 2
    hole = [(lost - DAY + 1, lost + DAY - 1)]
    assert catalog.missing_intervals("bars", bar_type, "2024-01-06", "2024-01-24") == hole
    assert catalog.inspect().series[0].gaps == hole


@pytest.mark.parametrize(
    ("elsewhere", "real"),
    [
        ([], False),
        (["2024-01-09T13:00"], True),  # In the file before the gap.
        (["2024-01-08T15:00", "2024-01-08T23:00"], True),  # Inside that file.
        (["2023-06-01T23:00"], True),  # In another period's file.
    ],
)
def test_a_calendar_closes_no_gap_in_bars_that_keep_longer_hours(root, elsewhere, real):
    bar_type = MINUTES.replace("SIM", "XNYS")
    close, reopening = parse_instant("2024-01-09T21:00"), parse_instant("2024-01-10T14:31")
    times = [*map(parse_instant, elsewhere), *range(close - 9 * MINUTE, close + 1, MINUTE)]
    for part in ([it for it in times if it < START], [it for it in times if it >= START]):
        if part:
            put(root, bars(part, bar_type))
    put(root, bars(range(reopening, reopening + 9 * MINUTE, MINUTE), bar_type))
    night = (close + 1, reopening - 1)
    if len(elsewhere) < 2:  # These read only footers.
        assert Catalog(root).missing_intervals("bars", bar_type, *night) == [night] * real
        assert (night in Catalog(root).inspect().series[0].real_gaps) == real
    names = settled(root, period="30d").intervals("bars", bar_type)
    assert any(start < close < reopening < end for start, end in names) != real


def test_only_an_absent_bar_is_missing(root):
    for first, stop in ((0, 10), (10, 20), (21, 30)):
        put(root, bars(range(START + first * MINUTE, START + stop * MINUTE, MINUTE), MINUTES))
    catalog, hole = Catalog(root), [(START + 19 * MINUTE + 1, START + 21 * MINUTE - 1)]
    assert catalog.missing_intervals("bars", MINUTES, START, START + 30 * MINUTE - 1) == hole
    assert catalog.inspect().series[0].gaps == hole
    between = START + 9 * MINUTE + 1, START + 9 * MINUTE + 9
    assert not catalog.missing_intervals("bars", MINUTES, *between)
    last = [(START + 29 * MINUTE + 1, START + 30 * MINUTE)]
    assert catalog.missing_intervals("bars", MINUTES, START, START + 30 * MINUTE) == hole + last


@pytest.mark.parametrize("period", ["auto", "1d"])
def test_too_few_spacings_close_no_long_gap(root, period):
    put(root, quotes([START])), put(root, quotes([START + 23 * HOUR]))
    assert len(settled(root, period=period).intervals("quotes", EURUSD)) == 2


@pytest.fixture
def cut(root):
    """Ten quotes have been deleted from a hundred."""
    put(root, quotes(range(START, START + 100 * SECOND, SECOND)))
    catalog = Catalog(root)
    catalog.delete_range("quotes", start=START + 40 * SECOND, end=START + 50 * SECOND - 1)
    return catalog


@pytest.mark.parametrize("summary", [None, b"{", b'{"format": 1}'])
def test_a_deleted_range_stays_open_until_it_is_loaded_again(root, cut, summary):
    for first, files in ((40, 2), (45, 1)):
        if summary:
            cut.store.replace(SUMMARY, summary)
        assert len(settled(root).intervals("quotes", EURUSD)) == 2
        times = range(START + first * SECOND, START + (first + 5) * SECOND, SECOND)
        put(root, quotes(times))
        settled(root)
        assert len(spans(root)) == files


def test_max_gap_closes_a_deleted_range(root, cut):
    assert len(settled(root, max_gap="5s").intervals("quotes", EURUSD)) == 2
    assert len(settled(root, max_gap="1m").intervals("quotes", EURUSD)) == 1


def test_an_undone_deletion_holds_nothing_open(root, cut):
    settled(root).undo(cut.history().runs[0].id)
    path = next((root / "data").rglob("*.parquet"))
    path.unlink()
    put(root, quotes([START + 39 * SECOND])), put(root, quotes([START + 50 * SECOND]))
    assert len(settled(root).intervals("quotes", EURUSD)) == 1


def test_old_history_is_not_read_again(root, cut):
    (deletion,) = cut.history().runs
    settled(root)
    put(root, quotes([START + 100 * SECOND]))
    watched = FaultyStore(root)
    assert Catalog(watched).consolidate().files_retired == 2
    assert not [path for _, path in watched.log if f"journal/{deletion.id}" in path]
    assert len(spans(root)) == 2
