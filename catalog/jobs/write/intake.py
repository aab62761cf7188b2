"""From a user's Arrow, pandas or Polars data to an Arrow table, and what it says of itself."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import JSON, is_text, plain
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import RowError, reject
from drydock.catalog.jobs.write.objects import are_objects, table_of

Tabular = Any
"""An Arrow table or stream, a data frame, a dict of columns, or a list of rows or objects."""

ARROW_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def to_table(data: Tabular, families: Sequence[Family]) -> pa.Table:
    if are_objects(data):
        return table_of(data, families)
    fields = [field for family in families for field in family.columns]
    try:
        if isinstance(data, pa.Table):
            table = data
        elif (columns := _python_columns(data)) is None:
            table = pa.table(data)
        else:
            arrays = [_column(name, values, fields) for name, values in columns]
            table = pa.table(arrays, [name for name, _ in columns])
    except ARROW_ERRORS as error:
        raise DataError(
            f"the data is not a table ({error}). Give an Arrow table, a pandas or Polars "
            "frame, a dict of columns, or a list of dicts or of Nautilus's objects, "
            "with one type to a column."
        ) from error
    if repeated := [name for name in table.column_names if table.column_names.count(name) > 1]:
        raise DataError(f"two columns are named {repeated[0]}. Drop or rename one.")
    return table


def _python_columns(data: Tabular) -> list[tuple[str, Any]] | None:
    """None for data that is Arrow already."""
    if isinstance(data, Mapping):
        return list(data.items())
    if isinstance(data, list | tuple):
        if not all(isinstance(row, Mapping) for row in data):
            raise TypeError("its rows are not dicts")
        names = dict.fromkeys(name for row in data for name in row)
        return [(name, [row.get(name) for row in data]) for name in names]
    if hasattr(data, "reset_index") and hasattr(data, "columns"):
        # A pandas index is a column if it has a name.
        indexed = [name for name in data.index.names if name and name not in data.columns]
        return list((data.reset_index(indexed) if indexed else data).items())
    return None


def _column(name: str, values: Any, fields: Sequence[pa.Field]) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    ours = [field for field in fields if field.name == name]
    if any(field.type == JSON for field in ours):
        values = [json.dumps(v) if isinstance(v, dict | list) else v for v in values]
        return pa.array(values, from_pandas=True)
    # NaN is pandas's null, except where a float is required.
    nan_is_null = False if pa.field(name, pa.float64(), nullable=False) in ours else None
    try:
        try:
            array = pa.array(values, from_pandas=nan_is_null)
        except OverflowError:  # Order IDs use all 64 bits.
            return pa.array(values, pa.uint64())
        if pa.types.is_timestamp(array.type) and array.type.unit == "us":
            # Arrow takes Timestamp objects for datetimes, and would drop their nanoseconds.
            return pa.array(values, pa.timestamp("ns", array.type.tz))
    except ARROW_ERRORS as error:
        raise ValueError(f"{name}: {error}") from error
    return array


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
