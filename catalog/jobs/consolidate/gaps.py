"""Which gaps between files consolidation closes. Nothing can be backfilled into a closed gap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from drydock.catalog.dataset.hours import MarketHours
from drydock.catalog.engine.merge import identity
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.instants import MINUTE
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.writer import Draft

ALWAYS_CLOSED = MINUTE
FEWEST_SPACINGS = 5

Closes = Callable[[Interval, Draft, Draft], bool]
"""Given a gap, and the drafts before and after it."""


class _Spacings(NamedTuple):
    usual: int
    """1.5 times the median, or 0 if there are too few to judge by."""

    longest: int
    """Of those inside one file."""


@dataclass(frozen=True)
class GapRules:
    max_gap: int | None
    hours: Callable[[str], MarketHours]
    """By identifier."""

    covered: Sequence[Interval]
    """By any file of the directory."""

    walls: Sequence[Interval]
    """Covered by files that stay as they are."""

    deleted: Sequence[Interval]

    def among(self, parts: Sequence[Draft]) -> Closes:
        """The rule for one period's drafts, which follows their rows."""
        spacings = cache(lambda: _spacings(parts))

        @cache
        def hours_of(identifier: str) -> MarketHours:
            tables = (table for part in parts for table in part.rows)
            return self.hours(identifier).with_bars(lambda: map(ts_init, tables))

        def is_real(gap: Interval, before: Draft, after: Draft) -> bool:
            earlier, later = before.rows.span, after.rows.span
            hours = hours_of(identity(before if earlier else after))
            rows = earlier and earlier.end, later and later.start
            return not hours.step or hours.is_real(gap, *rows)

        def closes(gap: Interval, before: Draft, after: Draft) -> bool:
            length = gap.end - gap.start + 1
            if self.max_gap == 0 or any(map(gap.intersects, self.walls)):
                return False
            if self.max_gap is not None and length <= self.max_gap:
                return True
            for span in filter(gap.intersects, self.deleted):
                # A reload seldom reaches the very ends of the span, so allow it an ordinary pause.
                if not any(map(span.intersects, self.covered)):
                    return False
                at_an_end = gap.start <= span.start or span.end <= gap.end
                if at_an_end and length > spacings().longest and is_real(gap, before, after):
                    return False
            if self.max_gap is None and length <= ALWAYS_CLOSED:
                return True
            if not is_real(gap, before, after):
                return True
            return self.max_gap is None and length <= spacings().usual

        return closes


def _spacings(parts: Sequence[Draft]) -> _Spacings:
    """Between distinct timestamps. The median is the lower of two middle ones.

    A spacing too short to lift the result past `ALWAYS_CLOSED` need only be counted.
    """
    count, longest, long, previous = 0, 0, [np.empty(0, np.int64)], None
    for part in parts:
        for index, table in enumerate(part.rows):
            times = ts_init(table)
            spacings = np.diff(times, prepend=times[0] if previous is None else previous)
            count += int(np.count_nonzero(spacings))
            longest = max(longest, int(spacings[index == 0 :].max(initial=0)))
            long.append(spacings[spacings > ALWAYS_CLOSED * 2 // 3])
            previous = times[-1]
    spacings = np.sort(np.concatenate(long))
    middle = (count - 1) // 2 - (count - len(spacings))
    judged = count >= FEWEST_SPACINGS and middle >= 0
    return _Spacings(int(spacings[middle]) * 3 // 2 if judged else 0, longest)
