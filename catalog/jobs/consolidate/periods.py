"""The periods by which a directory is laid out, and choosing them to suit its data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from drydock.catalog.formats.instants import DAY, LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, coverage_of, hull, union
from drydock.catalog.storage.store import Entry

Length = int | Literal["month", "year"]
"""Nanoseconds, counted from the epoch as in Nautilus, or a unit of the UTC calendar."""

WHOLE = LAST_INSTANT + 1
"""The period that holds all of time."""

WORTHWHILE_BYTES = 1_000_000
SMALLEST_SPLIT = 64_000_000
FOOTER_BYTES = 4096
SHORTER: dict[Length, Length] = {"year": "month", "month": DAY}


@dataclass(frozen=True)
class Periods:
    length: Length

    smallest_split: int = 0
    """A smaller file is never cut. It belongs to the period in which it starts."""

    today: int = WHOLE
    """A month or year that has not ended by then is laid out by the next shorter period."""

    def at(self, instant: int) -> Interval:
        period = _period(self.length, instant)
        if period.end >= self.today and self.length in SHORTER:
            return _period(SHORTER[self.length], instant)
        return period

    def over(self, span: Interval) -> Interval:
        """The whole periods that `span` touches."""
        return Interval(self.at(span.start).start, self.at(span.end).end)

    def splits(self, entry: Entry) -> bool:
        return entry.size >= self.smallest_split


def suited_length(files: Iterable[Entry]) -> Length:
    """The shortest of a day, a month and a year that makes files of a worthwhile size."""
    size, days = 0, []
    for entry in files:
        if entry.size and (span := coverage_of(entry.path)):
            # Merging sheds all footers but one, and a tiny file is little else.
            size += max(entry.size - FOOTER_BYTES, entry.size // 10)
            days.append(Interval(span.start // DAY, span.end // DAY))
    if size >= WORTHWHILE_BYTES * sum(last - first + 1 for first, last in union(days)):
        return DAY
    first, last = hull(days)
    return "month" if size * 30 >= WORTHWHILE_BYTES * (last - first + 1) else "year"


def _period(length: Length, instant: int) -> Interval:
    if isinstance(length, int):
        start = instant - instant % length
        return Interval(start, start + length - 1)
    return _calendar_period(length, instant // DAY)


@lru_cache(maxsize=16_384)
def _calendar_period(length: str, day: int) -> Interval:
    unit = "datetime64[M]" if length == "month" else "datetime64[Y]"
    number = np.array(day, "datetime64[D]").astype(unit).astype(np.int64)
    bounds = np.array([number, number + 1]).astype(unit).astype("datetime64[D]")
    first, following = bounds.astype(np.int64).tolist()
    return Interval(first * DAY, following * DAY - 1)
