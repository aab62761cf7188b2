"""What consolidation is asked for, and which files that leaves to be laid out again."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from operator import attrgetter
from typing import NamedTuple

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import DAY, Duration, Instant, parse_duration
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    hull,
    overlapping,
)
from drydock.catalog.jobs.consolidate.finished import Finished
from drydock.catalog.jobs.consolidate.periods import SMALLEST_SPLIT, WHOLE, Periods, suited_length
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

Files = dict[Entry, Interval]
"""With the coverage of each, in that order."""

AUTO, ALL = "auto", "all"


@dataclass(frozen=True)
class Policy:
    """How to consolidate, in nanoseconds."""

    period: int | None = None
    """None is `auto`."""

    max_gap: int | None = None
    bounds: Interval = ALL_TIME
    ensure_contiguous_files: bool = False
    deduplicate: bool = False

    before: int = WHOLE
    """Files that reach this instant are left alone."""

    @classmethod
    def of(
        cls,
        period: Duration = AUTO,
        max_gap: Duration | None = None,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        ensure_contiguous_files: bool = False,
        deduplicate: bool = False,
        skip_current: bool = False,
    ) -> Policy:
        """From a user's words. With `auto` and `all`, the current period is the UTC day."""
        length = period_length(period)
        current = DAY if length is None or length == WHOLE else length
        now = time.time_ns()
        return cls(
            length,
            None if max_gap is None else parse_duration(max_gap),
            Interval.between(start, end),
            ensure_contiguous_files,
            deduplicate,
            now - now % current if skip_current else WHOLE,
        )

    def takes(self, coverage: Interval) -> bool:
        within = self.bounds.covers if self.period == WHOLE else self.bounds.intersects
        return coverage.end < self.before and within(coverage)

    def finished(self, store: Store, directory: str, calendar: str | None) -> Finished:
        return Finished(store, directory, f"{self.period} {self.max_gap} {calendar}")

    def periods(self, files: Collection[Entry], finished: Finished | None = None) -> Periods:
        """Those for a directory of these files."""
        if self.period:
            return Periods(self.period)
        length = (finished and finished.length_for(files)) or suited_length(files)
        return Periods(length, SMALLEST_SPLIT, self.before)


def period_length(period: Duration) -> int | None:
    if period == AUTO:
        return None
    length = WHOLE if period == ALL else min(parse_duration(period), WHOLE)
    if not length:
        raise RefusedError("A period cannot be zero. Give one such as 1d, or auto, or all.")
    return length


def with_work(
    store: Store, directories: Sequence[Directory], policy: Policy, calendar: str | None
) -> list[Directory]:
    """The directories that consolidation may change or refuse. No data file is read."""

    def is_due(directory: Directory) -> bool:
        named = {entry: coverage_of(entry.path) for entry in directory.selected}
        if None in named.values():
            return True
        files = taken_files(named.items(), policy)
        if policy.ensure_contiguous_files and break_in(files):
            return True
        if not (groups := untidy_groups(files, suited := policy.periods(directory.files))):
            return False
        finished = policy.finished(store, directory.path, calendar)
        if (kept := policy.periods(directory.files, finished)) != suited:
            groups = untidy_groups(files, kept)
        return any(group not in finished for group in groups)

    verdicts = ordered_map(is_due, directories, store.concurrency)
    return [directory for directory, due in zip(directories, verdicts, strict=True) if due]


def taken_files(files: Iterable[tuple[Entry, Interval | None]], policy: Policy) -> Files:
    taken = [(entry, span) for entry, span in files if span and policy.takes(span)]
    return dict(sorted(taken, key=lambda file: file[1]))


def break_in(files: Files) -> tuple[Entry, Entry] | None:
    return next(((a, b) for a, b in pairwise(files) if files[a].end + 1 != files[b].start), None)


class _Placed(NamedTuple):
    entry: Entry
    span: Interval
    reach: Interval
    """The periods that laying it out would touch."""

    tidy: bool = True
    """Whether it may stay as it is, if it has those periods to itself."""


def untidy_groups(files: Files, periods: Periods) -> list[Files]:
    """Groups of files that share periods or overlap, other than a lone file that may stay."""

    def placed(entry: Entry, span: Interval) -> _Placed:
        first = periods.at(span.start)
        if not entry.size:  # It is folded into a neighbour, which may lie in the next period.
            return _Placed(
                entry, span, periods.over(Interval(max(span.start - 1, 0), span.end + 1))
            )
        if span.end > first.end and periods.splits(entry):
            return _Placed(entry, span, periods.over(span), tidy=False)
        return _Placed(entry, span, first, coverage_of(entry.path) == span)

    def reach(cluster: list[_Placed]) -> Interval:
        return cluster[0].reach if len(cluster) == 1 else hull(it.reach for it in cluster)

    clusters = overlapping(starmap(placed, files.items()), attrgetter("span"))
    sharing = overlapping(sorted(clusters, key=reach), reach)
    groups = ([file for cluster in group for file in cluster] for group in sharing)
    untidy = (group for group in groups if len(group) > 1 or not group[0].tidy)
    return [{f.entry: f.span for f in sorted(group, key=attrgetter("span"))} for group in untidy]
