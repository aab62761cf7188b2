"""Reading one side's files for a comparison, cut to the bounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.sides.pairs import Counterparts, DirectoryPair, Files
from drydock.catalog.engine.sources import read_source
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.reader import read_tables, require_unchanged
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.formats.writer import Draft, digest
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


def read_theirs(pair: DirectoryPair, files: Files, workspace: Workspace) -> list[Draft]:
    return _read(pair.source, pair.their_custody, files, pair.bounds, workspace)


def read_ours(pair: DirectoryPair, files: Files, workspace: Workspace) -> list[Draft]:
    return _read(pair.target, pair.our_custody, files, pair.our_bounds, workspace)


def _read(
    store: Store, custody: Custody, files: Files, bounds: Interval, workspace: Workspace
) -> list[Draft]:
    """A draft for each file, of its rows and coverage in the bounds, proven against the file."""

    def wanted(entry: Entry) -> Iterator[pa.Table]:
        """Read and chosen again, by other code than made the draft."""
        for table in read_tables(store, entry):
            times = ts_init(table)
            yield table.filter((times >= bounds.start) & (times <= bounds.end))

    def read(entry: Entry) -> Draft:
        file = read_source(store, entry, workspace, files[entry], custody=custody, ruled=False)
        draft = cut_to(file.draft, bounds)
        expected = file.checksums if bounds.covers(files[entry]) else Checksums.of(wanted(entry))
        if file.ordered:
            expected.require_exactly(Checksums.of(draft.rows))
        else:
            expected.require_in(Checksums.of(draft.rows))
            require_tie_order([wanted(entry)], [draft.rows], draft.rows.rows, workspace)
        return draft

    return list(ordered_map(read, files, store.concurrency))


def cut_to(draft: Draft, bounds: Interval) -> Draft:
    return replace(draft, rows=draft.rows.between(bounds), coverage=draft.coverage.within(bounds))


def same_bytes(pair: DirectoryPair, overlap: Counterparts) -> bool:
    """Whether it is a file and its copy. Hashing them is much quicker than decoding them."""

    def hashed(store: Store, entry: Entry) -> str:
        with store.open(entry) as file:
            found = digest(file)
        require_unchanged(store, entry)
        return found

    if (twins := overlap.twins) is None:
        return False
    if pair.bounds.within(overlap.span) != pair.our_bounds.within(overlap.span):
        return False
    return hashed(pair.source, twins[0]) == hashed(pair.target, twins[1])
