"""From a user's Arrow, pandas or Polars data to an Arrow table, and what it says of itself."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import JSON, is_text
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import RowError, reject
from drydock.catalog.query.shapes import plain

Tabular = Any
"""An Arrow table or stream, a pandas or Polars frame, a dict of columns or a list of rows."""

ARROW_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def to_table(data: Tabular, families: Iterable[Family]) -> pa.Table:
    fields = [field for family in families for field in family.columns]
    try:
        if isinstance(data, list | tuple):
            data = _columns_of_rows(data)
        if isinstance(data, Mapping):
            documents = {field.name for field in fields if field.type == JSON}
            table = pa.table({k: _column(k, v, k in documents) for k, v in data.items()})
        elif type(data).__module__.partition(".")[0] == "pandas":
            table = _from_pandas(data, fields)
        else:
            table = data if isinstance(data, pa.Table) else pa.table(data)
    except ARROW_ERRORS as error:
        raise DataError(
            f"the data is not a table ({error}). Give an Arrow table, a pandas or Polars "
            "frame, a dict of columns or a list of dicts, with one type to a column."
        ) from error
    if repeated := [name for name in table.column_names if table.column_names.count(name) > 1]:
        raise DataError(f"two columns are named {repeated[0]}. Drop or rename one.")
    return table


def _columns_of_rows(rows: Sequence[Any]) -> dict[str, list[Any]]:
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("its rows are not dicts")
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _column(name: str, values: Any, holds_json: bool) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if holds_json:
        values = [json.dumps(v) if isinstance(v, dict | list) else v for v in values]
    try:
        try:
            return pa.array(values)
        except OverflowError:  # Order IDs use all 64 bits.
            return pa.array(values, pa.uint64())
    except ARROW_ERRORS as error:
        raise ValueError(f"{name}: {error}") from error


def _from_pandas(frame: Any, fields: Sequence[pa.Field]) -> pa.Table:
    """An unnamed index is no data. NaN is pandas's null, except where a float is required."""
    indexed = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(indexed) if indexed else frame
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    required = {f.name for f in fields if f.type == pa.float64() and not f.nullable}
    for index, field in enumerate(table.schema):
        if field.name in required and field.type == pa.float64():
            table = table.set_column(index, field, table[index].fill_null(np.nan))
    return table


def sole_text(name: str, column: pa.ChunkedArray) -> str | None:
    """The one value of a column that says whose rows these are."""
    if column.null_count == len(column):
        return None
    if not is_text(column.type):
        raise RowError(name, 0, f"it holds {column.type}, and must be text")
    if len(pc.unique(column)) > 1:
        values = plain(column)
        others = where(pc.not_equal(values, values.drop_null()[0]).fill_null(True))
        reject(name, values, others, f"one call writes only {values.drop_null()[0].as_py()!r}")
    return str(column[0].as_py())


def agreed(what: str, statements: Mapping[str, str | None]) -> str | None:
    """The value that an argument, a column and the metadata give, where they give one."""
    stated = {source: value for source, value in statements.items() if value is not None}
    if len(set(stated.values())) > 1:
        sides = " and ".join(f"{value!r} by {source}" for source, value in stated.items())
        raise DataError(f"the {what} is given as {sides}. Make them agree.")
    return next(iter(stated.values()), None)
