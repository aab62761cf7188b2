"""Carrying one column's values into its current Arrow type."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, ENUM, JSON, TIMESTAMP, is_text
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import measure
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import reject
from drydock.catalog.legacy.raws import is_raw, to_decimals

Cast = Callable[[pa.Array], pa.Array]
Codes = Sequence[str | None]


def is_bytes(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_nanoseconds(arrow_type: pa.DataType) -> bool:
    if pa.types.is_timestamp(arrow_type):
        return bool(arrow_type.unit == "ns")
    return arrow_type in (pa.uint64(), pa.int64())


def cast_for(
    source: pa.DataType, target: pa.Field, codes: Codes = (), measured: str | None = None
) -> Cast | None:
    """The cast that keeps every value, or None if a column of that type cannot be `target`."""
    kind = target.type
    if source == kind:
        return lambda column: column
    if pa.types.is_null(source):
        return lambda column: pa.nulls(len(column), kind)
    if kind == TIMESTAMP:
        # A value past the signed range turns negative, which `check_rows` rejects.
        return (lambda column: column.view(TIMESTAMP)) if is_nanoseconds(source) else None
    if kind == DECIMAL and is_raw(source):
        return partial(to_decimals, measure=measured or measure(target.name))
    if kind == ENUM and codes and pa.types.is_integer(source):
        return partial(_names, target.name, codes, pa.array([name for name in codes if name]))
    textual = is_text(source) or is_bytes(source)
    if kind in (pa.string(), JSON, ENUM, DECIMAL) and textual:
        return partial(_from_text, target)
    numeric = (pa.types.is_integer, pa.types.is_decimal)
    if any(test(source) and test(kind) for test in numeric) or (
        pa.types.is_floating(source) and kind == pa.float64()
    ):
        return partial(cast_exactly, target.name, kind=kind)
    return partial(cast_exactly, target.name, kind=kind) if _same_items(source, kind) else None


def _same_items(source: pa.DataType, target: pa.DataType) -> bool:
    """Lists and structs that differ only in nullability or in the name of a list's item."""
    if not source.num_fields or source.num_fields != target.num_fields:
        return bool(source == target)
    if pa.types.is_struct(source) and [f.name for f in source] != [f.name for f in target]:
        return False
    children = range(source.num_fields)
    return all(_same_items(source.field(i).type, target.field(i).type) for i in children)


def as_text(name: str, column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    return cast_exactly(name, column, pa.string())


def _from_text(target: pa.Field, column: pa.Array) -> pa.Array:
    return cast_exactly(target.name, as_text(target.name, column), target.type)


def _names(field: str, codes: Codes, names: pa.Array, column: pa.Array) -> pa.Array:
    first = len(codes) - len(names)  # Some enums start at 1.
    least, greatest = (bound.as_py() for bound in pc.min_max(column).values())
    if least is not None and (least < first or greatest >= len(codes)):
        known = ", ".join(f"{code} {name}" for code, name in enumerate(codes) if name)
        unknown = pc.or_(pc.less(column, first), pc.greater_equal(column, len(codes)))
        reject(field, column, where(unknown), f"the codes are {known}")
    indices = pc.subtract(column.cast(pa.int8()), np.int8(first))
    return pa.DictionaryArray.from_arrays(indices, names, safe=False)
