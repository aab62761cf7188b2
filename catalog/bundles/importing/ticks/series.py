"""One instrument's ticks of one family: gathered by file, then added to what the catalog holds."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from drydock.catalog.bundles.importing.source import Sequencer
from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.errors import DataError
from drydock.catalog.formats.books import made_rows
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.constraints import check_new_rows
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.identity import equal_rows, pair, row_keys, windows
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import Interval, hull, missing, overlapping
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import Change
from drydock.catalog.parallel import ordered_map

WINDOW_ROWS = 200_000
ENCODERS = min(4, os.cpu_count() or 1)


@dataclass
class FileTicks:
    """What one file holds of a series. Equal rows within it are real repeats."""

    path: Path
    family: Family
    period: Interval | None
    sequencer: Sequencer | None
    rows: Spool
    checksums: Checksums = field(default_factory=Checksums)
    as_read: Spool | None = None
    """The rows in the file's order, if that was not time order."""

    def append(self, table: pa.Table) -> None:
        if not self.sequencer:
            table = self._checked(table)
        self.checksums.add(table)
        self.rows.append(table)

    def settle(self, tallies: Counter[str]) -> None:
        """Put the rows in order, once all are there."""
        as_read, workspace = self.rows, self.rows.workspace
        self.rows = as_read.sorted()
        if not self.sequencer:
            self.as_read = None if as_read.in_order else as_read
            return
        if not as_read.in_order:
            self.checksums.require_in(Checksums.of(self.rows))
            require_tie_order([as_read], [self.rows], as_read.rows, workspace)
        tables = self.sequencer(_whole_timestamps(self.rows), tallies)
        self.rows, self.checksums, self.sequencer = Spool(workspace), Checksums(), None
        for table in tables:
            self.append(table)

    @property
    def coverage(self) -> Interval:
        """A file that is for a day covers all of it, once the day is over."""
        span, period = self.rows.span, self.period
        assert span
        whole = period and period.intersects(span) and period.end < time.time_ns()
        return hull([span, period]) if period and whole else span

    def _checked(self, table: pa.Table) -> pa.Table:
        table = pa.Table.from_arrays(table.columns, schema=self.family.columns)
        check_new_rows(self.family, table)
        return table


def add_ticks(
    files: Sequence[FileTicks], schema: pa.Schema, new_edit: Callable[[], DirectoryEdit]
) -> tuple[Change, int]:
    """The change that adds the rows which the directory lacks, and their number."""

    def add(group: Sequence[FileTicks]) -> tuple[Change, int]:
        edit = new_edit()
        added = sum(_add(edit, file, schema) for file in group)
        return edit.finish(), added

    # Files that reach neither each other nor one of the catalog's can be encoded side by side.
    extents: list[tuple[Interval, FileTicks | None]] = [(it.coverage, it) for it in files]
    extents += [(span, None) for span in new_edit().coverage()]
    clusters = overlapping(sorted(extents, key=lambda it: it[0].start), lambda it: it[0])
    groups = ([file for _, file in cluster if file] for cluster in clusters)
    changes, counts = zip(*ordered_map(add, filter(None, groups), ENCODERS), strict=True)
    return replace(joined(changes), details=changes[0].details), sum(counts)


def _add(edit: DirectoryEdit, file: FileTicks, schema: pa.Schema) -> int:
    rows, span, wanted = file.rows, file.rows.span, Checksums()
    assert span
    wanted.include(file.checksums)
    if there := [it for it in edit.rows(span) if it.rows.between(span).rows]:
        rows = Spool(rows.workspace, _absent(file, there, wanted))
    free = missing(file.coverage, edit.coverage())

    def widened(drafts: list[Draft]) -> list[Draft]:
        if len(drafts) > 1:
            return merge(drafts)
        reach = [gap for gap in free if gap.covers(drafts[0].coverage)]
        return [replace(drafts[0], coverage=hull([drafts[0].coverage, *reach]))]

    if rows.rows:
        draft = Draft(edit.directory.path, schema, rows, span)
        edit.add([draft], wanted, arrange=widened, given=[file.as_read or file.rows])
    return rows.rows


def _absent(file: FileTicks, there: Sequence[Draft], wanted: Checksums) -> Iterator[pa.Table]:
    """The rows that the directory lacks, counting repeats.

    Where each has rows that the other lacks, they are two accounts of the same time, such as trades
    and their aggregates. Together they would double its volume, or make a book that never was.
    """
    span = file.rows.span
    assert span
    held = Spool.joined([it.rows.between(span) for it in there]).sorted()
    spans = list(map(span_of, there))
    adjoining = all(
        it.start < it.end == span.start or span.end == it.start < it.end for it in spans
    )
    parts = max(file.rows, held, key=lambda it: it.rows)
    unshared, intruding = False, None
    for window in windows(parts, span, WINDOW_ROWS):
        ours, theirs = (
            pa.concat_tables([file.family.columns.empty_table(), *it.between(window)])
            for it in (file.rows, held)
        )
        places = pair(row_keys(ours), row_keys(theirs)) if len(ours) else np.empty(0, np.int64)
        present, times = places >= 0, ts_init(ours)
        present[present] = equal_rows(ours.filter(present), theirs.take(places[present]))
        unshared |= bool(len(theirs) - made_rows(theirs).sum() > present.sum())
        assert held.span
        if len(inside := times[~present & (times >= held.span.start) & (times <= held.span.end)]):
            intruding = intruding or int(inside[0])
        # New rows go after the catalog's of the same time, which matters for all but trades.
        overtaken = times[1:][(times[1:] == times[:-1]) & present[1:] & ~present[:-1]]
        if (unshared and intruding and not adjoining) or (
            len(overtaken) and file.family.name != "TradeTick"
        ):
            raise DataError(
                f"{file.path}: the catalog, or another file of this import, has other "
                f"{file.family.directory} around {format_instant(intruding or span.start)}. "
                "Give another --instrument-id, or first take out the old rows with drydock delete."
            )
        if present.any():
            wanted.remove(ours.filter(present))
        yield ours.filter(~present)


def _whole_timestamps(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in tables:
        times = ts_init(table)
        if cut := int(times.searchsorted(times[-1])):
            yield pa.concat_tables([*waiting, table.slice(0, cut)]).combine_chunks()
            waiting = []
        waiting.append(table.slice(cut))
    if waiting:
        yield pa.concat_tables(waiting).combine_chunks()
