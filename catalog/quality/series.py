"""One instrument's or bar type's rows of one type, and what they are judged by."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

from drydock.catalog.dataset.hours import MarketHours
from drydock.catalog.dataset.instruments import Instrument, Instruments
from drydock.catalog.formats.calendars import ROUND_THE_CLOCK, Calendar, calendar_named
from drydock.catalog.formats.families import Family
from drydock.catalog.quality.thresholds import Thresholds

# The other types come when something happens, so a time without them is no fault.
STEADY_TYPES = {
    *("bars", "quotes", "trades", "order_book_deltas", "order_book_depths"),
    *("mark_prices", "index_prices"),
}


@dataclass(frozen=True)
class JudgedSeries:
    family: Family
    identifier: str

    step: int | None = None
    """The length of its bars, if they are bars cut by time."""

    calendar: Calendar | None = None
    instrument: Instrument | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)

    @classmethod
    def of(
        cls,
        family: Family,
        identifier: str,
        defined: Instruments,
        own_calendar: str | None,
        thresholds: Thresholds,
    ) -> Self:
        hours = MarketHours(family, identifier, own_calendar)
        instrument, calendar = defined.get(family.instrument_id(identifier)), hours.calendar
        if not own_calendar and instrument and instrument.family.name.startswith("Crypto"):
            calendar = calendar_named(ROUND_THE_CLOCK)
        return cls(family, identifier, hours.step, calendar, instrument, thresholds)

    def defined_in(self, defined: Instruments) -> Self:
        return replace(self, instrument=defined.get(self.instrument_id))

    @property
    def instrument_id(self) -> str:
        return self.family.instrument_id(self.identifier)

    @property
    def instrument_class(self) -> str:
        return self.instrument.family.name if self.instrument else ""

    @property
    def steady(self) -> bool:
        return self.family.directory in STEADY_TYPES
