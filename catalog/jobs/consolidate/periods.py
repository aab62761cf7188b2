"""Laying disjoint drafts out as one for each period, without inventing or forgetting coverage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

import numpy as np

from drydock.catalog.engine.merge import host, lanes
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.instants import LAST_INSTANT, MINUTE
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft

WHOLE = LAST_INSTANT + 1
"""The period that holds all of time."""

ALWAYS_CLOSED = MINUTE


def periods_of(span: Interval, period: int) -> Interval:
    """The whole periods that `span` touches. They count from the epoch, as in Nautilus."""
    return Interval(span.start - span.start % period, span.end - span.end % period + period - 1)


def by_period(
    merged: Iterable[Sequence[Draft]], period: int, max_gap: int | None, walls: Sequence[Interval]
) -> Iterator[Draft]:
    """Lay out successive results of `merge`. No gap is closed over one of `walls`."""

    def parts() -> Iterator[Draft]:
        for drafts in merged:
            cut = (part for draft in drafts for part in _cut(draft, period))
            yield from sorted(cut, key=lambda part: part.coverage)

    def periods() -> Iterator[Draft]:
        for _, group in groupby(parts(), lambda part: part.coverage.start // period):
            for lane in lanes(list(group), lambda part: part.coverage):
                longest = cache(partial(_longest_gap, lane))
                yield from _joined(lane, partial(_closes, max_gap, longest, walls))

    return _folded(periods())


def _cut(draft: Draft, period: int) -> Iterator[Draft]:
    """A part for each period. Whole periods without rows make one part together."""
    start, end = draft.coverage
    rest = draft.rows
    while start <= end:
        following = rest.span.start if rest.span else end
        stop = min(end, max(start - start % period + period, following - following % period) - 1)
        if start % period:
            stop = min(stop, start - start % period + period - 1)
        part = Interval(start, stop)
        yield replace(draft, rows=rest.between(part), coverage=part)
        start = stop + 1
        rest = rest.between(Interval(start, end)) if start <= end else rest


def _joined(parts: Sequence[Draft], closes: Callable[[Interval], bool]) -> Iterator[Draft]:
    leader, run, reach = parts[0], [parts[0]], parts[0].coverage.end
    for part in parts[1:]:
        joint = host(leader, part)
        start = part.coverage.start
        if joint is None or not (start <= reach + 1 or closes(Interval(reach + 1, start - 1))):
            yield _one(leader, run)
            joint, run = part, []
        run.append(part)
        leader, reach = joint, max(reach, part.coverage.end)
    yield _one(leader, run)


def _one(leader: Draft, run: Sequence[Draft]) -> Draft:
    rows = Spool.joined([part.rows for part in run])
    return replace(leader, rows=rows, coverage=hull(part.coverage for part in run))


def _closes(
    max_gap: int | None, longest: Callable[[], int], walls: Sequence[Interval], gap: Interval
) -> bool:
    length = gap.end - gap.start + 1
    short = length <= ALWAYS_CLOSED or length <= longest() if max_gap is None else length <= max_gap
    return short and not any(map(gap.intersects, walls))


def _longest_gap(parts: Sequence[Draft]) -> int:
    """1.5 times the median spacing of the distinct timestamps; the lower of two middle ones.

    A spacing too short to lift the result past `ALWAYS_CLOSED` need only be counted.
    """
    count, long, previous = 0, [np.empty(0, np.int64)], None
    for table in (table for part in parts for table in part.rows):
        times = ts_init(table)
        spacings = np.diff(times, prepend=times[0] if previous is None else previous)
        count += int(np.count_nonzero(spacings))
        long.append(spacings[spacings > ALWAYS_CLOSED * 2 // 3])
        previous = times[-1]
    spacings = np.sort(np.concatenate(long))
    middle = (count - 1) // 2 - (count - len(spacings))
    return int(spacings[middle]) * 3 // 2 if count and middle >= 0 else 0


def _folded(drafts: Iterable[Draft]) -> Iterator[Draft]:
    """A span without rows goes into a contiguous neighbour's name, even in another period."""
    held = None
    for draft in drafts:
        contiguous = held is not None and held.coverage.end + 1 == draft.coverage.start
        if held and contiguous and not (held.rows.rows and draft.rows.rows):
            held = _one(host(held, draft) or held, [held, draft])
            continue
        if held:
            yield held
        held = draft
    if held:
        yield held
