"""What a catalog's file names say is covered, and where its rows begin and end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from drydock.catalog.dataset.facts import describe
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import select
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, hull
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


def _files(
    store: Store, data_type: str, identifier: str | None, bounds: Interval
) -> list[tuple[Family, Entry]]:
    if not store.directories():
        return []
    directories = select(store, data_type, identifier, bounds, missing_ok=True)
    return [(directory.family, entry) for directory in directories for entry in directory.selected]
