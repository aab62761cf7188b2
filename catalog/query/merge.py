"""The rows of one or more queries, as one stream in `ts_init` order.

Tied rows keep the order of their queries, then of their files' paths, then within their file.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.relisting import FILES_MOVED, READ_ATTEMPTS, persistently
from drydock.catalog.errors import ConflictError, DataError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.conforming import conformed
from drydock.catalog.formats.reader import BATCH_ROWS, WAY_OUT
from drydock.catalog.journal.records import Commit
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.scan import FilePart, Query, Scan, ScannedFile
from drydock.catalog.query.shapes import LABEL, common_schema
from drydock.catalog.query.wholeness import PlannedRead
from drydock.catalog.storage.store import Store

MAX_DECODERS = 8
ROWS_WORTH_A_THREAD = 4000


class _Read(NamedTuple):
    rank: int
    scan: Scan
    source: ScannedFile
    part: FilePart


class _Held(NamedTuple):
    read: _Read
    rows: pa.Table


class Merged:
    """Holds about one row group for each identifier whose rows overlap in time.

    If another run replaces files meanwhile, it lists them again and goes on from where it was.
    It raises `ConflictError` instead if a commit has changed rows that it has already given.
    """

    def __init__(self, store: Store, queries: Sequence[Query]) -> None:
        self._store = store
        self._reading = PlannedRead(store, queries)
        self._resume_at = 0
        self._scans = persistently(lambda: self._reading.plan(0))
        schemas = [scan.schema for scan in self._scans]
        self.schema: pa.Schema = schemas[0]
        if len(schemas) > 1:
            labels = pa.schema({"type_name": LABEL, "identifier": LABEL})
            self.schema = common_schema([*schemas, labels])

    def __iter__(self) -> Iterator[pa.Table]:
        setbacks = 0
        while True:
            started_at = self._resume_at
            try:
                yield from self._tables()
                return
            except FILES_MOVED:
                setbacks = setbacks + 1 if started_at == self._resume_at else 1
                if setbacks == READ_ATTEMPTS:
                    raise
            if commit := persistently(self._plan_again):
                raise ConflictError(
                    f"{self._store.uri}: {commit.job} run {commit.run} changed rows that had "
                    "already been read. Read again, or read a snapshot."
                )

    def _plan_again(self) -> Commit | None:
        start = self._resume_at
        self._scans = self._reading.plan(start)
        return self._reading.changed_before(start, self._scans) if start else None

    def _tables(self) -> Iterator[pa.Table]:
        ranked = (
            (scan, source, part)
            for scan in self._scans
            for source in scan.sources
            for part in source.parts
        )
        reads = [_Read(rank, *read) for rank, read in enumerate(ranked)]
        reads.sort(key=lambda read: read.part.span.start)
        labels = _Labels([read.source for read in reads])

        def load(read: _Read) -> _Held:
            table = read.scan.read(read.source, read.part)
            return _Held(read, labels.shaped(read.source, table, read.scan.schema))

        workers = self._store.concurrency
        if sum(read.part.rows for read in reads) > len(reads) * ROWS_WORTH_A_THREAD:
            workers = max(workers, min(os.cpu_count() or 1, MAX_DECODERS))
        carried: list[_Held] = []
        fresh: list[_Held] = []
        due = BATCH_ROWS
        for position, held in enumerate(ordered_map(load, reads, workers), start=1):
            fresh.append(held)
            due -= held.rows.num_rows
            # No row that is still unread comes before this instant.
            frontier = reads[position].part.span.start if position < len(reads) else None
            if frontier is None or (due <= 0 and frontier > held.read.part.span.start):
                carried += (self._shaped(each, labels) for each in _filtered(fresh))
                ready, carried = _cut(carried, frontier)
                # Waiting for enough new rows keeps many identifiers from making this quadratic.
                fresh, due = [], max(BATCH_ROWS, sum(each.rows.num_rows for each in carried) // 2)
                if ready:
                    yield conformed(_in_order(ready, self._resume_at), self.schema)
                self._resume_at = max(self._resume_at, frontier or 0)

    def _shaped(self, held: _Held, labels: _Labels) -> _Held:
        read, rows = held
        if read.scan.schema is self.schema:
            return held
        return _Held(read, labels.shaped(read.source, rows, self.schema))


class _Labels:
    """The columns that say whose rows these are. One dictionary for all keeps merging cheap."""

    def __init__(self, sources: Sequence[ScannedFile]) -> None:
        self._types = _repeater({source.family.name for source in sources})
        self._identifiers = _repeater({source.identifier for source in sources})

    def shaped(self, source: ScannedFile, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """With the schema's columns. Its metadata is left for when many have been joined."""
        for name, repeat, value in (
            ("type_name", self._types, source.family.name),
            ("identifier", self._identifiers, source.identifier),
        ):
            if schema.get_field_index(name) >= 0 and table.schema.get_field_index(name) < 0:
                table = table.append_column(schema.field(name), repeat(value, table.num_rows))
        return table if table.schema.equals(schema) else conformed(table, schema)


def _repeater(names: Collection[str | None]) -> Callable[[str | None, int], pa.Array]:
    codes = {name: code for code, name in enumerate(sorted(filter(None, names)))}
    dictionary = pa.array(list(codes), pa.string())

    def repeat(name: str | None, rows: int) -> pa.Array:
        if not name:
            return pa.nulls(rows, LABEL)
        indices = pa.py_buffer(np.full(rows, codes[name], np.int32))
        return pa.DictionaryArray.from_buffers(LABEL, rows, [None, indices], dictionary, 0)

    return repeat


def _filtered(parts: Sequence[_Held]) -> Iterator[_Held]:
    """Small files share one evaluation of their query's filter, which is dear to start."""
    by_scan = defaultdict(list)
    for held in parts:
        if held.rows.num_rows:
            by_scan[held.read.scan].append(held)
    for scan, group in by_scan.items():
        if scan.predicate is None:
            yield from group
            continue
        mask = scan.predicate.matches(pa.concat_tables(held.rows for held in group))
        for read, rows in group:
            yield _Held(read, rows.filter(mask[: rows.num_rows]))
            mask = mask[rows.num_rows :]


def _cut(parts: Sequence[_Held], frontier: int | None) -> tuple[list[_Held], list[_Held]]:
    """The rows before the frontier, and the rest."""
    before, after = [], []
    for read, rows in parts:
        count = rows.num_rows
        if frontier is not None and read.part.span.end >= frontier:
            count = int(ts_init(rows).searchsorted(frontier))
        if count:
            before.append(_Held(read, rows[:count]))
        if count < rows.num_rows:
            after.append(_Held(read, rows[count:]))
    return before, after


def _in_order(parts: list[_Held], not_before: int) -> pa.Table:
    parts.sort(key=lambda held: held.read.rank)
    times = [ts_init(held.rows) for held in parts]
    for held, instants in zip(parts, times, strict=True):
        if instants[0] < not_before:
            raise DataError(
                f"{held.read.source.entry.path}: its statistics misstate its ts_init. {WAY_OUT}"
            )
    table = pa.concat_tables(held.rows for held in parts)
    if all(earlier[-1] <= later[0] for earlier, later in pairwise(times)):
        return table
    return table.take(np.argsort(np.concatenate(times), kind="stable"))
