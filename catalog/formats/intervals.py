"""Coverage: closed intervals of `ts_init`, and the file names that record them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import lru_cache
from typing import NamedTuple, TypeVar

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import (
    DAY,
    EPOCH,
    LAST_INSTANT,
    SECOND,
    Instant,
    format_instant,
    parse_instant,
)
from drydock.catalog.formats.litter import left_by

T = TypeVar("T")

STAMP = r"(\d{4}-\d\d-\d\dT(?:[01]\d|2[0-3])-[0-5]\d-[0-5]\d)-(\d{9})Z"
FILE_NAME = re.compile(rf"{STAMP}_{STAMP}(?:_.*)?\.parquet", re.ASCII)
GUARD_PREFIX = "0-drydock-guard-"


class Interval(NamedTuple):
    """Both ends are inclusive UNIX nanoseconds."""

    start: int
    end: int

    @classmethod
    def between(cls, start: Instant | None, end: Instant | None) -> Interval:
        """From a user's bounds, either of which may be open."""
        bounds = cls(
            0 if start is None else parse_instant(start),
            LAST_INSTANT if end is None else parse_instant(end, end_of_day=True),
        )
        if bounds.start > bounds.end:
            raise RefusedError(f"The start, {start}, is after the end, {end}. Swap them.")
        return bounds

    def intersects(self, other: Interval) -> bool:
        return self.start <= other.end and other.start <= self.end

    def covers(self, other: Interval) -> bool:
        return self.start <= other.start and other.end <= self.end

    def adjoins(self, other: Interval) -> bool:
        return self.end + 1 == other.start or other.end + 1 == self.start

    def within(self, bounds: Interval) -> Interval:
        """The instants that both have. Its ends are crossed if there are none."""
        return Interval(max(self.start, bounds.start), min(self.end, bounds.end))

    def __str__(self) -> str:
        return f"{format_instant(self.start)} to {format_instant(self.end)}"


ALL_TIME = Interval(0, LAST_INSTANT)


def hull(intervals: Iterable[Interval]) -> Interval:
    """The least interval that covers them all."""
    starts, ends = zip(*intervals, strict=True)
    return Interval(min(starts), max(ends))


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """The same instants, in order, with overlapping and contiguous intervals joined."""
    joined: list[Interval] = []
    for interval in sorted(intervals):
        if joined and interval.start <= joined[-1].end + 1:
            joined[-1] = hull([joined[-1], interval])
        else:
            joined.append(interval)
    return joined


def overlapping(items: Iterable[T], extent: Callable[[T], Interval]) -> Iterator[list[T]]:
    """Groups of items that overlap, directly or through others. Give them in order of start."""
    group: list[T] = []
    reach = -1
    for item in items:
        start, end = extent(item)
        if group and start > reach:
            yield group
            group = []
        group.append(item)
        reach = max(reach, end)
    if group:
        yield group


def missing(wanted: Interval, covered: Iterable[Interval]) -> list[Interval]:
    """The parts of `wanted` that nothing covers."""
    gaps, start = [], wanted.start
    for interval in union(span for span in covered if span.intersects(wanted)):
        if interval.start > start:
            gaps.append(Interval(start, interval.start - 1))
        start = interval.end + 1
    return [*gaps, Interval(start, wanted.end)] if start <= wanted.end else gaps


def beyond(spans: Iterable[Interval], others: Iterable[Interval]) -> list[Interval]:
    """What `spans` cover and `others` do not, as a `union`."""
    return missing(ALL_TIME, [*missing(ALL_TIME, spans), *others])


def file_name(coverage: Interval, suffix: str = "") -> str:
    """Nautilus ignores a `suffix`, so it can tell apart two files of one interval."""
    stamps = [format_instant(ns).replace(":", "-").replace(".", "-") for ns in coverage]
    return "_".join([*stamps, suffix] if suffix else stamps) + ".parquet"


def is_guard(path: str) -> bool:
    """Whether it is the unreadable file that keeps Nautilus out of a changing directory."""
    return path.startswith(GUARD_PREFIX, path.rfind("/") + 1) and path.endswith(".parquet")


def is_data_file(path: str) -> bool:
    return path.endswith(".parquet") and not is_guard(path) and not left_by(path)


def coverage_of(path: str) -> Interval | None:
    """The interval in a file's name, or None if the name holds no valid one."""
    return _interval_in(path.rpartition("/")[2])


@lru_cache(maxsize=16_384)  # A name is read several times, and identifiers share their names.
def _interval_in(name: str) -> Interval | None:
    if (match := FILE_NAME.fullmatch(name)) is None:
        return None
    try:
        start, end = _second(match[1]) + int(match[2]), _second(match[3]) + int(match[4])
    except ValueError:
        return None
    return Interval(start, end) if 0 <= start <= end else None


@lru_cache(maxsize=16_384)
def _second(stamp: str) -> int:
    clock = int(stamp[11:13]) * 3600 + int(stamp[14:16]) * 60 + int(stamp[17:])
    return (date.fromisoformat(stamp[:10]).toordinal() - EPOCH) * DAY + clock * SECOND
