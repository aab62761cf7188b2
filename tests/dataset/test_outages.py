"""Which gaps between names are outages."""

import pytest

from drydock.catalog.dataset.hours import MarketHours
from drydock.catalog.dataset.outages import outages
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, parse_instant
from drydock.catalog.formats.intervals import Interval

FRIDAY_OPEN = parse_instant("2024-01-05T14:30")
SESSION = 390 * MINUTE


def found(type_name, identifier, spans, rows, covered=None):
    hours = MarketHours(FAMILIES[type_name], identifier)
    spans = [Interval(*span) for span in spans]
    return outages(hours, covered or spans, lambda: [(span, rows) for span in spans])


@pytest.mark.parametrize(
    "kind", [("QuoteTick", "A.XNYS"), ("Bar", "A.XNYS-1-MINUTE-LAST-EXTERNAL")]
)
def test_a_weekend_is_no_outage_and_three_hours_of_a_session_are(kind):
    monday = FRIDAY_OPEN + 3 * DAY
    spans = [
        (FRIDAY_OPEN + MINUTE, FRIDAY_OPEN + SESSION),
        (monday + MINUTE, monday + HOUR),
        (monday + 4 * HOUR, monday + SESSION),
    ]
    assert found(*kind, spans, 200) == [(monday + HOUR + 1, monday + 4 * HOUR - 1)]


def test_a_gap_is_judged_by_the_pace_of_its_series():
    spans = [(0, HOUR), (2 * HOUR, 3 * HOUR)]
    assert found("TradeTick", "A.BINANCE", spans, 5) == []
    assert found("TradeTick", "A.BINANCE", spans, 500) == [(HOUR + 1, 2 * HOUR - 1)]
    assert found("TradeTick", "A.BINANCE", [], 0) == []


def test_between_bars_the_rows_decide_and_not_the_names():
    bars, names = "A.BINANCE-1-HOUR-LAST-EXTERNAL", [(0, 3 * HOUR - 9), (3 * HOUR + 9, DAY)]
    assert len(found("Bar", bars, [(HOUR, 2 * HOUR), (4 * HOUR, 5 * HOUR)], 2, names)) == 1
    assert found("Bar", bars, [(HOUR, 2 * HOUR), (3 * HOUR, 4 * HOUR)], 2) == []


@pytest.mark.parametrize("kind", [("QuoteTick", "A.SIM"), ("Bar", "A.SIM-1-MINUTE-LAST-EXTERNAL")])
def test_without_a_calendar_nights_and_weekends_are_known_by_their_hours(kind):
    opens = [FRIDAY_OPEN + day * DAY for day in range(15) if day % 7 not in (1, 2)]
    opens[6:] = [at - HOUR for at in opens[6:]]  # The clocks change.
    spans = [(at, at + SESSION) for at in opens]
    assert found(*kind, spans, 390) == []
    del spans[3]
    spans[6] = (opens[7], opens[7] + SESSION - 30 * MINUTE)
    spans[8:9] = [(opens[9], opens[9] + HOUR), (opens[9] + 4 * HOUR, opens[9] + SESSION)]
    lost = found(*kind, spans, 390)
    assert [gap.end + 1 for gap in lost] == [opens[4], opens[8], opens[9] + 4 * HOUR]


@pytest.mark.parametrize("days", [10, 20, 50])
def test_without_a_calendar_a_lunch_break_is_known_as_well_as_the_night(days):
    opens = [FRIDAY_OPEN + day * DAY + hour * HOUR for day in range(days) for hour in (0, 4)]
    assert found("QuoteTick", "A.SIM", [(at, at + 2 * HOUR) for at in opens], 9000) == []


def test_bars_of_extended_hours_have_nights_of_their_own():
    opens = [FRIDAY_OPEN - 5 * HOUR + day * DAY for day in (0, 3, 4, 5, 6, 7)]
    spans = [(at, at + 15 * HOUR) for at in opens]
    assert found("Bar", "A.XNYS-1-MINUTE-LAST-EXTERNAL", spans, 900) == []
    spans[2:4] = [(opens[2], opens[2] + 5 * HOUR + SESSION), spans[3]]
    lost = found("Bar", "A.XNYS-1-MINUTE-LAST-EXTERNAL", spans, 900)
    assert lost == [(spans[2][1] + 1, opens[3] - 1)]


def test_without_a_calendar_a_weekend_is_an_outage_only_where_most_have_rows():
    sunday = parse_instant("2024-01-07T22:00")
    weeks = [(sunday + week * 7 * DAY, sunday + (week * 7 + 5) * DAY) for week in range(6)]
    assert found("QuoteTick", "EUR/USD.SIM", weeks, 10**5) == []
    assert len(found("QuoteTick", "A.BINANCE", weeks, 10**5)) == 5
    assert len(found("QuoteTick", "A.SIM", [weeks[0], (weeks[1][0], weeks[5][1])], 10**5)) == 1


def test_files_of_one_row_are_judged_by_the_time_between_them():
    times = [*range(0, 80 * HOUR, 8 * HOUR), 30 * DAY]
    spans = [(at, at) for at in times]
    assert found("FundingRateUpdate", "A.BINANCE", spans, 1) == [(72 * HOUR + 1, 30 * DAY - 1)]
    assert found("InstrumentStatus", "A.BINANCE", spans, 1) == []
    assert found("CurrencyPair", "A.BINANCE", spans, 1) == []
