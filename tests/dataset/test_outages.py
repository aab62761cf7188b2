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
