"""What a catalog's file names say is covered, and where its rows begin and end."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from drydock.catalog.dataset.facts import describe
from drydock.catalog.dataset.hours import MarketHours, own_calendar
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import Directory, select
from drydock.catalog.errors import DataError
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, hull, missing
from drydock.catalog.formats.reader import naming
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.scan import require_readable
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Overlap:
    earlier: Entry
    later: Entry
    shared: Interval


def intervals(
    store: Store, data_type: str, identifier: str | None, bounds: Interval = ALL_TIME
) -> list[Interval]:
    """The coverage of each file that meets the bounds. Nothing, if there is no catalog yet."""
    files = persistently(lambda: _files(store, data_type, identifier, bounds))
    return sorted(filter(None, (coverage_of(entry.path) for _, entry in files)))


def missing_intervals(
    store: Store, data_type: str, identifier: str | None, wanted: Interval
) -> list[Interval]:
    """The parts of `wanted` that no name covers. Between time bars, those that hold a close."""

    def find() -> list[Interval]:
        directories = _directories(store, data_type, identifier, wanted)
        covered = (coverage_of(entry.path) for it in directories for entry in it.selected)
        gaps = missing(wanted, filter(None, covered))
        if not (gaps and directories and MarketHours(directories[0].family, identifier).step):
            return gaps
        family, files = directories[0].family, directories[0].files
        named = {span: entry for entry in files if entry.size and (span := coverage_of(entry.path))}
        names = sorted(named)
        places = {bisect_left(names, gap) for gap in gaps}
        beside = {named[name] for at in places for name in names[max(at - 1, 0) : at + 1]}
        spans = ordered_map(partial(_span_if_readable, store), beside, store.concurrency)
        hours = MarketHours(family, identifier, own_calendar(store))
        return hours.real_gaps(gaps, filter(None, spans))

    return persistently(find)


def end_row(store: Store, data_type: str, identifier: str | None, *, last: bool) -> int | None:
    """The first or last row's `ts_init`. A name may be wider than its rows, so footers decide."""

    def span(file: tuple[Family, Entry]) -> Interval | None:
        family, entry = file
        with naming(entry):
            facts = describe(store, entry)
            require_readable(store, family, facts.schema)
            return facts.span

    def find() -> int | None:
        files = [file for file in _files(store, data_type, identifier, ALL_TIME) if file[1].size]
        spans = list(filter(None, ordered_map(span, files, store.concurrency)))
        return hull(spans)[last] if spans else None

    return persistently(find)


def overlaps(files: Sequence[Entry]) -> Iterator[Overlap]:
    """Each file whose name begins before an earlier one's has ended, with the one ending last."""
    named = [(span, entry) for entry in files if (span := coverage_of(entry.path))]
    reach = None
    for span, entry in sorted(named, key=lambda pair: pair[0]):
        if reach and span.start <= reach[0]:
            yield Overlap(reach[1], entry, Interval(span.start, min(span.end, reach[0])))
        if not reach or span.end > reach[0]:
            reach = span.end, entry


def _span_if_readable(store: Store, entry: Entry) -> Interval | None:
    with suppress(DataError):  # Its name still covers what it says.
        return describe(store, entry).span
    return None


def _files(
    store: Store, data_type: str, identifier: str | None, bounds: Interval
) -> list[tuple[Family, Entry]]:
    directories = _directories(store, data_type, identifier, bounds)
    return [(directory.family, entry) for directory in directories for entry in directory.selected]


def _directories(
    store: Store, data_type: str, identifier: str | None, bounds: Interval
) -> list[Directory]:
    if not store.directories():
        return []
    return select(store, data_type, identifier, bounds, missing_ok=True)
