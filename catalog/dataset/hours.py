"""When a series can have rows, and so which of its gaps are real."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.calendars import (
    CRYPTO_VENUES,
    ROUND_THE_CLOCK,
    Calendar,
    Integers,
    calendar_named,
    venue_calendar,
)
from drydock.catalog.formats.columns import Mask
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.instants import DAY, MINUTE, SECOND
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.journal.records import read_state, write_state
from drydock.catalog.storage.store import STATE, Store

OWN_CALENDAR = f"{STATE}/calendar.json"
OCCASIONAL = {"InstrumentStatus", "InstrumentClose"}

BarTimes = Callable[[], Iterable[Integers]]
"""Gives the `ts_init` of some of a series' bars. It is called only if a calendar is in question."""


def own_calendar(store: Store) -> str | None:
    """The calendar that the operator gave a catalog, if any."""
    with suppress(MissingError):
        return read_state(store, OWN_CALENDAR).get("calendar")
    return None


def keep_calendar(store: Store, name: str) -> None:
    store.replace(OWN_CALENDAR, write_state({"calendar": name}))


class MarketHours:
    """Of one series. Where it cannot be sure that a gap lacks nothing, the gap is real."""

    def __init__(self, family: Family, identifier: str | None, own: str | None = None) -> None:
        """`own` is the catalog's `own_calendar`. Without one, the venue's name may imply one."""
        self._own, self._venue = own, (identifier or "").rpartition(".")[2]
        self.is_feed = family.kind in (Kind.MARKET_DATA, Kind.CUSTOM) and (
            family.name not in OCCASIONAL
        )
        """Whether its rows keep coming, unlike orders or instruments."""

        self.step: int | None = None
        """The length of its bars, if they are bars cut by time."""

        self._bars: tuple[BarTimes, ...] = ()
        if family.name == "Bar" and identifier:
            with suppress(DataError):
                bars = BarType.parse(identifier)
                self._venue, self.step = bars.instrument_id.rpartition(".")[2], bars.length

    def with_bars(self, times: BarTimes) -> MarketHours:
        """The same, but with no calendar if one of these bars is outside its sessions."""
        hours = copy(self)
        hours._bars += (times,)
        vars(hours).pop("calendar", None)
        return hours

    @cached_property
    def calendar(self) -> Calendar | None:
        """Loading one takes a second or so, so this is asked only when it can matter."""
        always = self._venue.upper() in CRYPTO_VENUES
        if not (name := ROUND_THE_CLOCK if always else self._own or venue_calendar(self._venue)):
            return None
        calendar, seen = calendar_named(name), (it for times in self._bars for it in times())
        if name != ROUND_THE_CLOCK and self.step and self.step <= DAY:
            return None if any(_are_outside(calendar, self.step, it) for it in seen) else calendar
        return calendar

    def open_times(self, starts: Integers, ends: Integers) -> Integers:
        """For how long the market is open from each start to its end. All of it, if unknown."""
        calendar = self.calendar
        if calendar is None or calendar.name == ROUND_THE_CLOCK:
            return ends - starts
        traded = calendar.traded_by(ends) - calendar.traded_by(starts)
        return np.where(_knows(calendar, starts, ends), traded, ends - starts)

    def open_time(self, start: int, end: int) -> int:
        return int(self.open_times(np.array([start]), np.array([end]))[0])

    def real_gaps(self, gaps: Iterable[Interval], spans: Iterable[Interval] = ()) -> list[Interval]:
        """`spans` run from each file's first row to its last. Only time bars need them."""
        rows = np.sort(np.array(list(spans), np.int64).ravel())
        hours = self.with_bars(lambda: [rows])

        def is_real(gap: Interval) -> bool:
            place = int(rows.searchsorted(gap.start))
            before = int(rows[place - 1]) if place else None
            return hours.is_real(gap, before, int(rows[place]) if place < len(rows) else None)

        return list(filter(is_real, gaps))

    def is_real(self, gap: Interval, before: int | None = None, after: int | None = None) -> bool:
        """Whether it holds open-market time and, between time bars, a close.

        `before` and `after` are the `ts_init` of the nearest rows, which say when bars close.
        """
        rows = [row for row in (before, after) if row is not None]
        if self.step is None or not rows:
            calendar = self._knowing(gap)
            return calendar is None or calendar.is_open_during(gap)
        stepped = _holds_step(gap, self.step, before, after)
        # Only a session's last bar, cut short, closes sooner than a step after the one before.
        if not (stepped or MINUTE < self.step < DAY):
            return False
        reach = hull([gap, Interval(rows[0], rows[-1])])
        if self.step > DAY or (calendar := self._knowing(reach)) is None:
            return stepped
        if self.step == DAY:
            return _holds_daily_close(calendar, gap, before, after)
        return _holds_intraday_close(calendar, gap, self.step, before, after)

    def _knowing(self, span: Interval) -> Calendar | None:
        calendar = self.calendar
        if calendar is None or calendar.name == ROUND_THE_CLOCK:
            return None
        return calendar if _knows(calendar, *span) else None


def _knows(calendar: Calendar, starts: Integers | int, ends: Integers | int) -> Mask:
    """Days beyond a calendar's years are not holidays."""
    return np.asarray((calendar.closes[0] <= starts) & (ends <= calendar.closes[-1]))


def _are_outside(calendar: Calendar, step: int, times: Integers) -> bool:
    """Whether any of these bars shows that its series keeps longer hours than the calendar."""
    times = times[_knows(calendar, times, times)]
    if step < DAY:
        # A bar may be stamped at its open, and the last one of a session may arrive a little late.
        return bool(
            (
                calendar.traded_by(times + 1) == calendar.traded_by(times - max(step, MINUTE) - 1)
            ).any()
        )
    # A daily bar may be stamped at any hour, but a session does not get three days' bars.
    _, one_a_day = np.unique(times // DAY, return_index=True)
    sessions = calendar.day_closed_by(times[one_a_day])
    return bool((sessions[2:] == sessions[:-2]).any())


def _holds_step(gap: Interval, step: int, before: int | None, after: int | None) -> bool:
    """Whether a bar would close in it if the market never shut."""
    # Bars arrive late, clocks change, and weeks and months differ in length.
    margin = step * 3 // 4
    start = gap.start if before is None else max(gap.start, before + margin)
    end = gap.end if after is None else min(gap.end, after - margin)
    phases = (row for row in (before, after) if row is not None)
    return start <= end and (
        step > DAY or any(start + (row - start) % step <= end for row in phases)
    )


def _holds_daily_close(
    calendar: Calendar, gap: Interval, before: int | None, after: int | None
) -> bool:
    closes = calendar.closes

    def session(at: int) -> int:
        # Some venues stamp a bar one unit short of its close.
        return int(closes.searchsorted(at + SECOND, "right")) - 1

    first, last = session(gap.start), session(gap.end)
    # A bar that is not stamped at its close may come at any time before the next.
    punctual = all(at - closes[session(at)] < MINUTE for at in (before, after) if at is not None)
    if punctual and closes[first] + MINUTE <= gap.start:
        first += 1
    if before is not None:
        first = max(first, session(before) + 1)
    if after is not None:
        last = min(last, session(after) - 1)
    return first <= last


def _holds_intraday_close(
    calendar: Calendar, gap: Interval, step: int, before: int | None, after: int | None
) -> bool:
    if not calendar.is_open_during(Interval(gap.start - step, gap.end)):
        return False
    if before is not None and after is not None:
        return calendar.open_time(before, after) > step + step // 10
    start = gap.start if before is None else before + step // 10
    end = gap.end if after is None else after - step // 10
    if calendar.closes.searchsorted(start) < calendar.closes.searchsorted(end, "right"):
        return True
    return calendar.open_time(before or gap.start - 1, after or gap.end + 1) > step
