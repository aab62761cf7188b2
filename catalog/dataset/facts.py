"""What a data file holds, from its footer wherever that says enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.formats.columns import TIMESTAMP, ts_init, whole
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.fixed_point import Rows
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, coverage_of, hull
from drydock.catalog.formats.reader import Footer, read_footer, read_tables
from drydock.catalog.formats.rules import counting_from, require_instants, require_values
from drydock.catalog.storage.store import Entry, Store

K = TypeVar("K")

NO_SCHEMA = pa.schema([])
"""That of a zero-byte coverage file."""


@dataclass
class FileFacts:
    entry: Entry

    schema: pa.Schema
    """With the file's labels as its metadata."""

    rows: int = 0

    span: Interval | None = None
    """The least and greatest `ts_init`. None without rows, or for a file in another format whose
    statistics do not say."""

    group_spans: tuple[Interval | None, ...] = ()
    """The same for each row group."""

    ordered: bool = True
    """Whether it declares its order and, as far as its rows were read, keeps to it."""

    @property
    def coverage(self) -> Interval | None:
        return coverage_of(self.entry.path)

    @property
    def precision(self) -> Precision:
        return Precision.of(self.schema)


def describe(
    store: Store, entry: Entry, footer: Footer | None = None, *, scan: bool = False
) -> FileFacts:
    """Raises `DataError` for a damaged file. Whether its schema will do is the caller's to judge.

    A current file's `ts_init` is read where the statistics do not say. With `scan` it always is.
    """
    if not entry.size:
        return FileFacts(entry, NO_SCHEMA)
    footer = footer or read_footer(store, entry)
    sizes = [group.num_rows for group in footer.groups]
    stated = (footer.group_span(index) if size else None for index, size in enumerate(sizes))
    spans = [span if span and span.end <= LAST_INSTANT else None for span in stated]
    ordered = footer.declares_order
    if (scan or spans.count(None) > sizes.count(0)) and has_times(footer.schema):
        spans, in_order = _read_spans(store, entry, sizes)
        ordered &= in_order
    known = [span for span in spans if span]
    span = hull(known) if known and len(known) == len(sizes) - sizes.count(0) else None
    return FileFacts(entry, footer.schema, footer.rows, span, tuple(spans), ordered)


def checked_times(table: pa.Table, first_row: int) -> npt.NDArray[np.int64]:
    """The `ts_init` of a file's rows from `first_row` on, or a `RowError` if one is no instant."""
    column = whole(table["ts_init"])
    with counting_from(first_row):
        require_values("ts_init", column)
        require_instants("ts_init", column)
    return ts_init(table)


def scan_spans(
    tables: Iterable[pa.Table],
    parts: Callable[[pa.Table, int], Iterable[tuple[K, Rows | slice | None]]],
) -> tuple[dict[K, Interval], bool]:
    """The span of each part of a file's rows, and whether the rows are in order.

    `parts` is given each table and the number of its first row. It names the parts that the table
    has rows of, each with those rows, or with None if it has them all.
    """
    spans: dict[K, Interval] = {}
    done, latest, in_order = 0, 0, True
    for table in tables:
        times = checked_times(table, done)
        in_order &= bool(latest <= times[0] and (times[1:] >= times[:-1]).all())
        with counting_from(done):
            for part, rows in parts(table, done):
                own = times if rows is None else times[rows]
                span = Interval(int(own.min()), int(own.max()))
                spans[part] = hull([span, spans.get(part, span)])
        done, latest = done + len(times), times[-1]
    return spans, in_order


def _read_spans(store: Store, entry: Entry, sizes: list[int]) -> tuple[list[Interval | None], bool]:
    """Each row group's span, and whether the rows are in order, from one pass over `ts_init`."""
    ends = np.cumsum(sizes)

    def row_groups(table: pa.Table, done: int) -> Iterator[tuple[int, slice]]:
        first, last = ends.searchsorted([done, done + len(table) - 1], "right").tolist()
        for index in range(first, min(last + 1, len(sizes))):
            if sizes[index]:
                yield index, slice(max(ends[index] - sizes[index] - done, 0), ends[index] - done)

    spans, in_order = scan_spans(read_tables(store, entry, ["ts_init"]), row_groups)
    return [spans.get(index) for index in range(len(sizes))], in_order


def has_times(schema: pa.Schema) -> bool:
    index = schema.get_field_index("ts_init")
    return bool(index >= 0 and schema.field(index).type == TIMESTAMP)
