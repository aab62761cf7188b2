"""Trading calendars, as arrays of nanoseconds. Days count from 1970-01-01."""

import difflib
import time
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import DAY, EPOCH, LAST_INSTANT, SECOND
from drydock.catalog.formats.intervals import Interval

Integers = npt.NDArray[np.int64]

ROUND_THE_CLOCK = "24/7"
NO_DAY = -1
YEARS_AHEAD = 5
CRYPTO_VENUES = {
    *("BINANCE", "BITFINEX", "BITMEX", "BITSTAMP", "BYBIT", "COINBASE", "COINBASE_INTX"),
    *("DERIBIT", "DYDX", "HYPERLIQUID", "KRAKEN", "OKX"),
}
# The names of exchanges that only borrow another's calendar, with their own market codes.
BORROWERS = {name: name for name in ("ARCX", "BATS", "OOTC", "XASE", "XNAS", "XTSX")} | {
    "NASDAQ": "XNAS",
    "CBOT": "XCBT",
    "COMEX": "XCEC",
    "NYMEX": "XNYM",
}


@dataclass(frozen=True)
class Calendar:
    name: str
    timezone: str
    days: Integers
    opens: Integers
    closes: Integers
    breaks: Integers
    """When each lunch break starts, on the days that have one."""

    resumptions: Integers
    """When each of those ends."""

    def knows(self, first_day: int, last_day: int) -> bool:
        return bool(self.days[0] <= first_day and last_day <= self.days[-1])

    def reaches(self, days: Integers) -> npt.NDArray[np.bool_]:
        """Which days are in the years that it knows. Of the others it can say nothing."""
        first, last = self.days[[0, -1]].astype("datetime64[D]").astype("datetime64[Y]")
        years = days.astype("datetime64[D]").astype("datetime64[Y]")
        return np.asarray((first <= years) & (years <= last))

    def ignorance_of(self, days: Integers) -> str | None:
        """Why it cannot tell whether some day, which has already begun, is a trading day."""
        unknown = days[~self.reaches(days) & (days <= time.time_ns() // DAY + 1)]
        if not len(unknown):
            return None
        return (
            f"this version of exchange_calendars knows {self.name} only from "
            f"{date_of(self.days[0])} to {date_of(self.days[-1])}, and not on {date_of(unknown[0])}"
        )

    @cached_property
    def never_pauses(self) -> bool:
        """Whether its days last 24 hours, so that nothing but convention says where one ends."""
        return bool((self.closes - self.opens == DAY).all() and not (self.opens % DAY).any())

    def day_opened_near(self, instants: Integers, margin: int) -> Integers:
        """The session that opens within `margin` of each instant, or `NO_DAY`."""
        places = self.opens.searchsorted(instants - margin).clip(max=len(self.days) - 1)
        return np.where(abs(self.opens[places] - instants) <= margin, self.days[places], NO_DAY)

    def close_of(self, days: Integers) -> Integers:
        """When each day's session closes, or `NO_DAY` if it has none."""
        places = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[places] == days, self.closes[places], NO_DAY)

    def day_closed_by(self, instants: Integers) -> Integers:
        """The last session that each instant follows: the one that a daily bar describes."""
        # Some venues stamp a bar one unit short of its close.
        places = np.searchsorted(self.closes - SECOND, instants, "right") - 1
        known = (places >= 0) & (instants < self.closes[-1] + DAY)
        return np.where(known, self.days[places], instants // DAY)

    def day_during(self, instants: Integers) -> Integers:
        """The session nearest to each instant, so that extended hours count towards their day."""
        places = np.searchsorted(self._day_starts, instants, "right") - 1
        known = (places >= 0) & (instants < self.closes[-1] + DAY)
        return np.where(known, self.days[places], instants // DAY)

    def days_between(self, first_day: int, last_day: int) -> Integers:
        return self.days[(self.days >= first_day) & (self.days <= last_day)]

    def is_open_during(self, span: Interval) -> bool:
        """Whether the market is open at any instant of it, the opening and the close included."""
        starts, ends, _ = self._trading
        return bool(ends.searchsorted(span.start) < starts.searchsorted(span.end, "right"))

    def open_time(self, start: int, end: int) -> int:
        """For how many nanoseconds the market is open between two instants."""
        return int(np.diff(self.traded_by(np.array([start, end])))[0])

    def traded_by(self, instants: Integers) -> Integers:
        """For how long the market has been open, in all, by each instant."""
        starts, ends, earlier = self._trading
        places = (starts.searchsorted(instants, "right") - 1).clip(min=0)
        into: Integers = np.clip(instants, starts[places], ends[places]) - starts[places]
        return into + earlier.take(places)

    @cached_property
    def _day_starts(self) -> Integers:
        pauses = self.opens[1:] - self.closes[:-1]
        # The evening of a holiday's eve must not stand in for the session after the holiday.
        return np.append(self.opens[0] - DAY // 2, self.opens[1:] - np.minimum(pauses, DAY) // 2)

    @cached_property
    def _trading(self) -> tuple[Integers, Integers, Integers]:
        """When each unbroken spell of trading starts and ends, and the time traded before it."""
        starts = np.sort(np.append(self.opens, self.resumptions))
        ends = np.sort(np.append(self.closes, self.breaks))
        return starts, ends, np.cumsum(ends - starts) - (ends - starts)


@cache
def calendar_named(name: str) -> Calendar:
    """A calendar of `exchange_calendars`, over all the years that it knows since 1970."""
    if name == ROUND_THE_CLOCK:
        days = np.arange(LAST_INSTANT // DAY - 1)
        return Calendar(name, "UTC", days, days * DAY, (days + 1) * DAY, days[:0], days[:0])
    import exchange_calendars

    if (spelling := _names().get(name.upper())) is None:
        close = difflib.get_close_matches(name.upper(), list(_names()), 3)
        raise RefusedError(
            f"{name!r} is not a calendar. Give {ROUND_THE_CLOCK}, or a name from "
            f"exchange_calendars such as {', '.join(close or ['XNYS', 'XLON', '24/5'])}."
        )
    # Left to itself, the library reaches back only 20 years.
    kind = type(exchange_calendars.get_calendar(spelling))
    earliest, latest = date(1970, 1, 2), date(date.today().year + YEARS_AHEAD, 12, 31)
    start = max(earliest, kind.bound_min().date()) if kind.bound_min() else earliest
    end = min(latest, kind.bound_max().date()) if kind.bound_max() else latest
    found = exchange_calendars.get_calendar(spelling, start=str(start), end=str(end))
    return Calendar(
        found.name,
        str(found.tz),
        _nanoseconds(found.sessions) // DAY,
        _nanoseconds(found.opens),
        _nanoseconds(found.closes),
        _nanoseconds(found.break_starts.dropna()),
        _nanoseconds(found.break_ends.dropna()),
    )


def venue_calendar(venue: str) -> str | None:
    """The calendar that a venue's name implies, as XNYS, NASDAQ and BINANCE do."""
    return ROUND_THE_CLOCK if venue.upper() in CRYPTO_VENUES else _names().get(venue.upper())


def usual_spelling(name: str) -> str:
    """A calendar's own name, unless that is another exchange's, as XNYS is for XNAS."""
    calendar = calendar_named(name)
    return name.upper() if name.upper() in BORROWERS else calendar.name


def calendar_venue(name: str) -> str | None:
    """The venue that a calendar's name implies. 24/7 and 24/5 imply none."""
    return None if "/" in name else BORROWERS.get(name.upper()) or calendar_named(name).name


def date_of(day: int) -> str:
    return date.fromordinal(EPOCH + day).isoformat()


@cache
def _names() -> dict[str, str]:
    import exchange_calendars

    return {name.upper(): name for name in exchange_calendars.get_calendar_names()}


def _nanoseconds(times: Any) -> Integers:
    found: Integers = times.to_numpy("datetime64[ns]").view(np.int64)
    return found
