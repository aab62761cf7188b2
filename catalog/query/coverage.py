"""What a catalog's file names say is covered, and where its rows begin and end."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import describe
from drydock.catalog.dataset.hours import MarketHours, own_calendar
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import Directory, identifier_of, select
from drydock.catalog.errors import DataError
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, missing
from drydock.catalog.formats.reader import naming
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.scan import require_readable
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Overlap:
    earlier: Entry
    later: Entry
    shared: Interval


def intervals(store: Store, data_type: str, identifier: str | None) -> list[Interval]:
    """The coverage of each file. Nothing, if there is no catalog yet."""
    directories = persistently(lambda: _directories(store, data_type, identifier, ALL_TIME))
    return sorted(_covered(directories))


def missing_intervals(
    store: Store, data_type: str, identifier: str | None, wanted: Interval
) -> list[Interval]:
    """The parts of `wanted` that no name covers. Between time bars, those that hold a close."""

    def find() -> list[Interval]:
        directories = _directories(store, data_type, identifier, wanted)
        gaps = missing(wanted, _covered(directories))
        if not (gaps and directories and MarketHours(directories[0].family, identifier).step):
            return gaps
        family, files = directories[0].family, directories[0].files
        named = {span: entry for entry in files if entry.size and (span := coverage_of(entry.path))}
        names = sorted(named)
        places = {bisect_left(names, gap) for gap in gaps}
        beside = {named[name] for at in places for name in names[max(at - 1, 0) : at + 1]}
        spans = ordered_map(partial(_span_if_readable, store), beside, store.concurrency)
        hours = MarketHours(family, identifier, own_calendar(store))
        hours = hours.with_bars(lambda: [np.array(Manifest(store).spans(files), np.int64).ravel()])
        return hours.real_gaps(gaps, filter(None, spans))

    return persistently(find)


def end_row(store: Store, data_type: str, identifier: str | None, *, last: bool) -> int | None:
    """The first or last row's `ts_init`. A name may be wider than its rows, so footers decide.

    Only those are read that could hold it, by the manifest or else by their names.
    """
    sign = 1 if last else -1

    def find() -> int | None:
        directories = _directories(store, data_type, identifier, Interval(0, 0))
        manifest, aliases = Manifest(store), Aliases(store)

        def reach(entry: Entry) -> int:
            known = manifest.directory(entry.directory).files.get(entry.path)
            span = known.span if known and known.size == entry.size else None
            return sign * (span or coverage_of(entry.path) or ALL_TIME)[last]

        files = [(reach(e), it.family, e) for it in directories for e in it.files if e.size]
        best = None
        for furthest, family, entry in sorted(files, key=lambda file: -file[0]):
            if best is not None and furthest <= best:
                break
            with naming(entry):
                facts = describe(store, entry)
                require_readable(store, family, facts.schema)
                owner = identifier and identifier_of(store, family, entry, facts)
            ours = (
                not (identifier and owner)
                or owner == identifier
                or aliases.renames(family, identifier, owner)
            )
            if facts.span and ours and (best is None or sign * facts.span[last] > best):
                best = sign * facts.span[last]
        return None if best is None else sign * best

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


def _covered(directories: Sequence[Directory]) -> Iterator[Interval]:
    return filter(None, (coverage_of(entry.path) for it in directories for entry in it.selected))


def _directories(
    store: Store, data_type: str, identifier: str | None, bounds: Interval
) -> list[Directory]:
    if not store.directories():
        return []
    return select(store, data_type, identifier, bounds, missing_ok=True, exact=True)
