"""Keeping an order book whole when the deltas before some instant are left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from drydock.catalog.dataset.facts import FileFacts
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import merge
from drydock.catalog.engine.sources import coverages, read_contents, read_source
from drydock.catalog.formats.books import DELTAS, has_action, snapshot_of
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Precision, family_at
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import Interval, overlapping
from drydock.catalog.formats.reader import naming, read_tables
from drydock.catalog.formats.rules import RowError, check_precision
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class BookAtCut:
    draft: Draft
    """The snapshot."""

    host: Entry
    """The file whose name covers the snapshot's instant."""

    last_row: int
    """The `ts_init` of the last row before the cut."""

    def ahead_of(self, drafts: Sequence[Draft], edit: DirectoryEdit) -> list[Draft]:
        """The drafts with the snapshot among them, which the edit then expects and reports."""
        rows = self.draft.rows
        edit.gain(
            Checksums.of(rows), [rows, *(it.rows.between(self.draft.coverage) for it in drafts)]
        )
        edit.notices.append(self.notice)
        return merge([self.draft, *drafts])

    @property
    def instant(self) -> int:
        return self.draft.coverage.start

    @property
    def notice(self) -> str:
        return (
            f"the book at the cut is written at {format_instant(self.instant)}, as a snapshot of "
            f"{self.draft.rows.rows:,} rows, since the deltas that built it are left out."
        )


def book_at_cut(
    store: Store, files: Sequence[Entry], kept: Interval, workspace: Workspace
) -> BookAtCut | None:
    """The book that the `kept` rows of one directory's `files` need in place of the earlier ones.

    None for other types, if no row precedes or is kept, or if the kept rows begin with a CLEAR.
    """
    if not files or family_at(files[0].directory) != DELTAS:
        return None
    names = coverages(store, [entry for entry in files if entry.size])
    later = [entry for entry, name in names.items() if name.intersects(kept)]
    if not later or all(name.start >= kept.start for name in names.values()):
        return None
    first = _first_with_rows(store, later, kept)
    if first is None:
        return None
    identifier = DELTAS.identifier_in(first.schema)
    precisions: set[Precision] = set()
    last_row = 0

    def earlier() -> Iterator[pa.Table]:
        nonlocal last_row
        before, custody = Interval(0, kept.start - 1), Custody(store)
        for group in _since_clear(store, names, before, identifier):
            drafts = [
                read_source(store, it, workspace, custody=custody, ruled=False).draft
                for it in group
            ]
            precisions.update(Precision.of(draft.schema) for draft in drafts)
            rows = Spool.joined([draft.rows for draft in drafts]).sorted().between(before)
            last_row = rows.span.end if rows.span else last_row
            yield from rows

    instant = max(kept.start, names[later[0]].start)
    if (snapshot := snapshot_of(earlier(), instant)) is None:
        return None
    precision = first.precision
    try:
        check_precision(snapshot, precision)
    except RowError:  # Orders of a finer precision still rest in the book.
        precision = Precision(*map(max, zip(*precisions, strict=True)))
    schema, rows = DELTAS.schema(identifier, precision), Spool(workspace, [snapshot])
    draft = Draft(files[0].directory, schema, rows, Interval(instant, instant))
    return BookAtCut(draft, later[0], last_row)


def _first_with_rows(store: Store, files: Sequence[Entry], kept: Interval) -> FileFacts | None:
    """The file of the first kept row, unless that row is a CLEAR."""
    for entry in files:
        facts, first = read_contents(store, entry), None
        for table in _actions(store, entry, kept):
            row = int(ts_init(table).argmin())
            found = int(ts_init(table)[row]), bool(has_action(table, "CLEAR")[row])
            first = found if first is None or found[0] < first[0] else first
            if facts.ordered:
                break
        if first:
            return None if first[1] else facts
    return None


def _since_clear(
    store: Store, names: dict[Entry, Interval], before: Interval, identifier: str | None
) -> list[list[Entry]]:
    """Groups of overlapping files, from the one with the last CLEAR `before` the cut."""
    files = [entry for entry, name in names.items() if name.intersects(before)]
    needed: list[list[Entry]] = []
    for group in reversed(list(overlapping(files, names.__getitem__))):
        own = [
            it
            for it in group
            if DELTAS.identifier_in(read_contents(store, it).schema) == identifier
        ]
        needed += [own] if own else []
        tables = (table for entry in own for table in _actions(store, entry, before))
        if any(has_action(table, "CLEAR").any() for table in tables):
            break
    return needed[::-1]


def _actions(store: Store, entry: Entry, bounds: Interval) -> Iterator[pa.Table]:
    with naming(entry):
        for table in read_tables(store, entry, ["action", "ts_init"]):
            times = ts_init(table)
            if len(inside := table.filter((bounds.start <= times) & (times <= bounds.end))):
                yield inside
