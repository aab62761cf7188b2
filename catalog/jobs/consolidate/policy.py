"""What consolidation is asked for, and which files that leaves to be laid out again."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import DAY, Duration, Instant, parse_duration
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    overlapping,
)
from drydock.catalog.jobs.consolidate.finished import Finished
from drydock.catalog.jobs.consolidate.periods import WHOLE, periods_of
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

Files = dict[Entry, Interval]
"""With the coverage of each, in that order."""


@dataclass(frozen=True)
class Policy:
    """How to consolidate, in nanoseconds."""

    period: int = DAY
    max_gap: int | None = None
    bounds: Interval = ALL_TIME
    ensure_contiguous_files: bool = False
    deduplicate: bool = False

    before: int = WHOLE
    """Files that reach this instant are left alone."""

    @classmethod
    def of(
        cls,
        period: Duration = "1d",
        max_gap: Duration | None = None,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        ensure_contiguous_files: bool = False,
        deduplicate: bool = False,
        skip_current: bool = False,
    ) -> Policy:
        """From a user's words. With the period `all`, the current period is the UTC day."""
        length = WHOLE if period == "all" else min(parse_duration(period), WHOLE)
        if not length:
            raise RefusedError("The period cannot be zero. Give one such as 1d, or all.")
        now = time.time_ns()
        return cls(
            length,
            None if max_gap is None else parse_duration(max_gap),
            Interval.between(start, end),
            ensure_contiguous_files,
            deduplicate,
            now - now % (DAY if length == WHOLE else length) if skip_current else WHOLE,
        )

    def takes(self, coverage: Interval) -> bool:
        within = self.bounds.covers if self.period == WHOLE else self.bounds.intersects
        return coverage.end < self.before and within(coverage)

    def finished(self, store: Store, directory: str) -> Finished:
        return Finished(store, directory, f"{self.period} {self.max_gap}")


def with_work(store: Store, directories: Sequence[Directory], policy: Policy) -> list[Directory]:
    """The directories that consolidation may change or refuse. No data file is read."""

    def is_due(directory: Directory) -> bool:
        named = {entry: coverage_of(entry.path) for entry in directory.selected}
        if None in named.values():
            return True
        files = taken_files(named.items(), policy)
        if policy.ensure_contiguous_files and break_in(files):
            return True
        if not (groups := untidy_groups(files, policy.period)):
            return False
        finished = policy.finished(store, directory.path)
        return any(group not in finished for group in groups)

    verdicts = ordered_map(is_due, directories, store.concurrency)
    return [directory for directory, due in zip(directories, verdicts, strict=True) if due]


def taken_files(files: Iterable[tuple[Entry, Interval | None]], policy: Policy) -> Files:
    taken = [(entry, span) for entry, span in files if span and policy.takes(span)]
    return dict(sorted(taken, key=lambda file: file[1]))


def break_in(files: Files) -> tuple[Entry, Entry] | None:
    return next(((a, b) for a, b in pairwise(files) if files[a].end + 1 != files[b].start), None)


def untidy_groups(files: Files, period: int) -> list[Files]:
    """Groups of files that share periods, other than a lone file that keeps to one."""

    def reach(file: tuple[Entry, Interval]) -> Interval:
        entry, (start, end) = file
        # A zero-byte file is folded into a neighbour, which may lie in the next period.
        return periods_of(file[1] if entry.size else Interval(max(start - 1, 0), end + 1), period)

    def is_tidy(entry: Entry, span: Interval) -> bool:
        in_one = span.start // period == span.end // period
        return not entry.size or (in_one and coverage_of(entry.path) == span)

    groups = overlapping(sorted(files.items(), key=lambda file: reach(file).start), reach)
    untidy = (group for group in groups if len(group) > 1 or not is_tidy(*group[0]))
    return [dict(sorted(group, key=lambda file: file[1])) for group in untidy]
