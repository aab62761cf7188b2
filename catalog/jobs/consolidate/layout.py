"""Laying disjoint drafts out as one for each period, without inventing or forgetting coverage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from drydock.catalog.engine.merge import host, lanes
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.consolidate.gaps import Closes, GapRules
from drydock.catalog.jobs.consolidate.periods import Periods


def by_period(parts: Iterable[Draft], periods: Periods, gaps: GapRules) -> Iterator[Draft]:
    """Join successive results of `cut`. Each belongs to the period in which it starts."""

    def joined() -> Iterator[Draft]:
        for _, group in groupby(parts, lambda part: periods.at(part.coverage.start)):
            for lane in lanes(list(group), lambda part: part.coverage):
                yield from _joined(lane, gaps.among(lane))

    return _folded(joined())


def cut(drafts: Sequence[Draft], periods: Periods) -> list[Draft]:
    parts = (part for draft in drafts for part in _cut(draft, periods))
    return sorted(parts, key=lambda part: part.coverage)


def _cut(draft: Draft, periods: Periods) -> Iterator[Draft]:
    """A part for each period. Whole periods without rows make one part together."""
    start, end = draft.coverage
    rest = draft.rows
    while start <= end:
        period = periods.at(start)
        stop = min(end, period.end)
        if start == period.start:
            stop = max(stop, periods.at(rest.span.start if rest.span else end).start - 1)
        part = Interval(start, stop)
        yield replace(draft, rows=rest.between(part), coverage=part)
        start = stop + 1
        rest = rest.between(Interval(start, end)) if start <= end else rest


def _joined(parts: Sequence[Draft], closes: Closes) -> Iterator[Draft]:
    leader, run, reach = parts[0], [parts[0]], parts[0].coverage.end
    filled = leader
    for part in parts[1:]:
        joint, gap = host(leader, part), Interval(reach + 1, part.coverage.start - 1)
        if joint is None or not (gap.start > gap.end or closes(gap, filled, part)):
            yield _one(leader, run)
            joint, run = part, []
        run.append(part)
        leader, reach = joint, max(reach, part.coverage.end)
        filled = part if part.rows.rows else filled
    yield _one(leader, run)


def _one(leader: Draft, run: Sequence[Draft]) -> Draft:
    rows = Spool.joined([part.rows for part in run])
    return replace(leader, rows=rows, coverage=hull(part.coverage for part in run))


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
