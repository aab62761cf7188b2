import pytest

from drydock.catalog.dataset.hours import MarketHours, keep_calendar, own_calendar
from drydock.catalog.formats.families import families_named
from drydock.catalog.formats.instants import parse_instant
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.storage.locations import open_store


def hours(identifier, own=None):
    (family,) = families_named("bars" if "-" in identifier else "quotes")
    return MarketHours(family, identifier + "-LAST-EXTERNAL" * ("-" in identifier), own)


def at(text):
    return parse_instant(f"{text if text[4] == '-' else '2024-' + text}:00Z")


@pytest.mark.parametrize(
    ("identifier", "before", "after", "real"),
    [
        ("A.SIM-1-MINUTE", "01-02T23:59", "01-03T00:00", False),
        ("A.SIM-1-MINUTE", "01-02T23:59", "01-03T00:01", True),
        ("A.SIM-1-DAY", "03-08T21:00", "03-11T20:00", True),
        ("A.SIM-1-DAY", "11-02T20:00", "11-03T21:00", False),
        ("A.SIM-1-MONTH", "01-31T00:00", "02-29T00:00", False),
        ("A.SIM-1-MONTH", "01-31T00:00", "03-31T00:00", True),
        ("A.SIM-100-TICK", "01-02T10:00", "01-02T10:01", True),
        ("A.XNYS-1-DAY", "03-08T21:00", "03-11T20:00", False),
        ("A.XNYS-1-DAY", "01-12T21:00", "01-16T21:00", False),
        ("A.XNYS-1-DAY", "01-12T21:00", "01-17T21:00", True),
        ("A.XNYS-1-DAY", "01-12T00:00", "01-16T00:00", False),
        ("A.XNYS-1-DAY", "01-12T00:00", "01-17T00:00", True),
        ("A.XNYS-1-DAY", "2200-01-03T21:00", "2200-01-06T21:00", True),
        ("A.XNYS-1-MINUTE", "01-12T21:00", "01-16T14:31", False),
        ("A.XNYS-1-MINUTE", "01-12T20:59", "01-16T14:30", False),
        ("A.XNYS-1-MINUTE", "01-12T21:00", "01-16T14:32", True),
        ("A.XNYS-1-MINUTE", "01-12T20:59", "01-16T14:31", True),
        ("A.XNYS-1-MINUTE", "01-10T01:00", "01-10T14:31", True),  # Extended hours.
        ("A.XNYS-1-HOUR", "01-09T21:00", "01-10T15:30", False),
        ("A.XNYS-1-HOUR", "01-09T20:30", "01-10T15:30", True),
        ("A.XHKG-1-MINUTE", "01-09T04:00", "01-09T05:01", False),
        ("A.BINANCE-1-DAY", "01-05T00:00", "01-07T00:00", True),
        ("A.XNYS", "01-12T21:00", "01-16T14:30", False),
        ("A.XNYS", "01-12T21:00", "01-16T14:31", True),
        ("A.SIM", "01-12T21:00", "01-16T14:30", True),
    ],
)
def test_a_gap_between_two_rows(identifier, before, after, real):
    before, after = at(before), at(after)
    gap = Interval(before + 1, after - 1)
    spans = [Interval(before, before), Interval(after, after)]
    assert hours(identifier).real_gaps([gap], spans) == [gap] * real


@pytest.mark.parametrize(
    ("identifier", "row", "bound", "real"),
    [
        ("A.SIM-1-HOUR", "01-09T10:30", "01-09T11:29", False),
        ("A.SIM-1-HOUR", "01-09T10:30", "01-09T11:30", True),
        ("A.SIM-1-HOUR", "01-09T10:30", "01-09T09:31", False),
        ("A.SIM-1-HOUR", "01-09T10:30", "01-09T09:30", True),
        ("A.XNYS-1-DAY", "01-12T21:00", "01-16T20:59", False),
        ("A.XNYS-1-DAY", "01-12T21:00", "01-16T21:00", True),
        ("A.XNYS-1-DAY", "01-16T21:00", "01-13T00:00", False),
        ("A.XNYS-1-DAY", "01-16T21:00", "01-12T21:00", True),
        ("A.XNYS-1-MINUTE", "01-16T14:31", "01-13T00:00", False),
        ("A.XNYS-1-MINUTE", "01-16T14:32", "01-16T14:31", True),
        ("A.XNYS-1-MINUTE", "01-12T21:00", "01-16T14:30", False),
        ("A.XNYS-1-MINUTE", "01-12T21:00", "01-16T14:31", True),
        ("A.XNYS-1-HOUR", "01-12T20:30", "01-12T21:00", True),
    ],
)
def test_a_gap_before_the_first_bar_or_after_the_last(identifier, row, bound, real):
    row, bound = at(row), at(bound)
    gap = Interval(row + 1, bound) if row < bound else Interval(bound, row - 1)
    assert hours(identifier).real_gaps([gap], [Interval(row, row)]) == [gap] * real


@pytest.mark.parametrize(("earlier", "real"), [("05", False), ("05 06", False), ("05 06 07", True)])
def test_daily_bars_on_one_weekend_make_another_a_gap(earlier, real):
    rows = [at(f"01-{day}T21:00") for day in (*earlier.split(), "19", "22")]
    gap, spans = Interval(rows[-2] + 1, rows[-1] - 1), [Interval(row, row) for row in rows]
    assert hours("A.XNYS-1-DAY").real_gaps([gap], spans) == [gap] * real


def test_one_instant_is_a_gap_if_a_bar_closes_on_it():
    close, rows = at("01-09T15:01"), (at("01-09T15:00"), at("01-09T15:02"))
    assert hours("A.XNYS-1-MINUTE").is_real(Interval(close, close), *rows)
    assert not hours("A.XNYS-1-MINUTE").is_real(Interval(close + 1, close + 9), *rows)


def test_a_catalog_keeps_its_own_calendar(tmp_path):
    store, weekend = open_store(tmp_path), Interval(at("01-13T01:00"), at("01-14T01:00"))
    assert own_calendar(store) is None
    keep_calendar(store, "XNYS")
    assert not hours("A.SIM", own_calendar(store)).is_real(weekend)
    assert hours("A.BINANCE", own_calendar(store)).is_real(weekend)
