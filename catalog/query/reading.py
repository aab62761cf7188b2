"""Queries as tables and streams, and a backtest's selection of data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass

import pyarrow as pa

from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import Names, listed
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import FAMILIES, families_named
from drydock.catalog.formats.instants import Instant
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.query.merge import Merged
from drydock.catalog.query.scan import Query
from drydock.catalog.query.shapes import with_floats
from drydock.catalog.storage.store import Store

DEFAULT_BATCH_SIZE = 10_000

Opening = AbstractContextManager[Store]
"""A store that is held open, as through the cache, until the last row has been read."""


@dataclass(frozen=True)
class DataSelection:
    """The fields of Nautilus's `BacktestDataConfig` that choose rows."""

    data_type: str
    instrument_id: str | None = None
    instrument_ids: Names = None
    bar_types: Names = None
    bar_spec: str | None = None
    start_time: Instant | None = None
    end_time: Instant | None = None
    filter_expr: str | None = None


def query_for(selection: DataSelection) -> Query:
    """Reads fields by name and as text, so that a `BacktestDataConfig` itself will do."""
    data_type = str(selection.data_type)
    identifiers = listed(selection.instrument_ids)
    if selection.instrument_id is not None:
        identifiers.append(str(selection.instrument_id))
    if families_named(data_type) != (FAMILIES["Bar"],):
        if selection.bar_types or selection.bar_spec:
            raise RefusedError(f"bar_types and bar_spec select bars, not {data_type}. Drop them.")
    elif selection.bar_types:
        identifiers = listed(selection.bar_types)
    elif selection.bar_spec:
        identifiers = [f"{each}-{selection.bar_spec}-EXTERNAL" for each in identifiers]
    if not identifiers:
        raise RefusedError("A selection needs instrument_id, instrument_ids or bar_types.")
    bounds = Interval.between(selection.start_time, selection.end_time)
    return Query(data_type, identifiers, bounds, selection.filter_expr, missing_ok=False)


def read_table(store: Opening, query: Query, floats: bool = False) -> pa.Table:
    def read() -> pa.Table:
        schema, tables = _results(nullcontext(opened), [query], floats)
        return pa.concat_tables(list(tables) or [schema.empty_table()])

    with store as opened:  # Unlike a stream, it can begin again if rows change under it.
        return persistently(read)


def read_stream(
    store: Opening,
    queries: Sequence[Query],
    floats: bool = False,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> pa.RecordBatchReader:
    if not queries:
        raise RefusedError("Nothing is selected. Give at least one selection.")
    schema, tables = _results(store, queries, floats)
    batches = (batch for table in tables for batch in table.to_batches(batch_size))
    return pa.RecordBatchReader.from_batches(schema, batches)


def _results(
    store: Opening, queries: Sequence[Query], floats: bool
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    with ExitStack() as planning:
        merged = Merged(planning.enter_context(store), queries)
        opened = planning.pop_all()

    def shaped(table: pa.Table) -> pa.Table:
        table = table.select(columns) if (columns := queries[0].columns) else table
        return with_floats(table) if floats else table

    def tables() -> Iterator[pa.Table]:
        with opened:
            yield from map(shaped, merged)

    return shaped(merged.schema.empty_table()).schema, tables()
