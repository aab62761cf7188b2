"""What a data file holds, from its footer wherever that says enough."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.formats.columns import TIMESTAMP, ts_init, whole
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, coverage_of, hull
from drydock.catalog.formats.reader import Footer, read_footer, read_tables
from drydock.catalog.formats.rules import RowError, reject
from drydock.catalog.storage.store import Entry, Store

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
    if (scan or spans.count(None) > sizes.count(0)) and _has_times(footer.schema):
        spans, in_order = _read_spans(store, entry, sizes)
        ordered &= in_order
    known = [span for span in spans if span]
    span = hull(known) if known and len(known) == len(sizes) - sizes.count(0) else None
    return FileFacts(entry, footer.schema, footer.rows, span, tuple(spans), ordered)


def checked_times(table: pa.Table, first_row: int) -> npt.NDArray[np.int64]:
    """The `ts_init` of a file's rows from `first_row` on, or a `RowError` if one is no instant."""
    column = whole(table["ts_init"])
    times = ts_init(table)
    try:
        if column.null_count:
            reject("ts_init", column, where(column.is_null()), "a value is required")
        if len(outside := np.flatnonzero(times < 0)):
            stored = column.view(pa.int64()) if column.type == TIMESTAMP else column
            reject("ts_init", stored, outside, "it is not from 1970 to 2262")
    except RowError as error:
        raise error.at(first_row + error.row) from None
    return times


def _read_spans(store: Store, entry: Entry, sizes: list[int]) -> tuple[list[Interval | None], bool]:
    """Each row group's span, and whether the rows are in order, from one pass over `ts_init`."""
    spans: list[Interval | None] = [None] * len(sizes)
    ends, done, latest, in_order = np.cumsum(sizes), 0, 0, True
    for table in read_tables(store, entry, ["ts_init"]):
        times = checked_times(table, done)
        in_order &= bool(latest <= times[0] and (times[1:] >= times[:-1]).all())
        first, last = ends.searchsorted([done, done + len(times) - 1], "right")
        for index, part in enumerate(np.split(times, ends[first:last] - done), int(first)):
            if len(part):
                found = Interval(int(part.min()), int(part.max()))
                spans[index] = hull([found, spans[index] or found])
        done, latest = done + len(times), times[-1]
    return spans, in_order


def _has_times(schema: pa.Schema) -> bool:
    index = schema.get_field_index("ts_init")
    return bool(index >= 0 and schema.field(index).type == TIMESTAMP)
