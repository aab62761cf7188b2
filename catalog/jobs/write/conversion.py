"""Turning a user's columns into the catalog's types. A value is kept exactly, or refused."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import (
    DECIMAL,
    JSON,
    LEVEL,
    LEVELS,
    SCALE,
    TIMESTAMP,
    is_text,
    plain,
)
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import Precision, measure
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import WRONG_UNITS, wrong_unit
from drydock.catalog.formats.rules import INSTRUMENT_NUMBERS, RowError, reject, require_values

NOISE = 2.0**-50
FLOAT_DIGITS = 15
# Below this many steps, noise is under a tenth of one.
SURE_STEPS = 1e14
WHOLE_FLOATS = 2.0**53
NEVER_CAST_TO = (pa.bool_(), pa.float16(), pa.float32())  # Arrow would lose values unasked.
NUMBERS_AS_TEXT = {"rate", *INSTRUMENT_NUMBERS}


class InputCaster:
    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.snapped = 0
        """How many floats were off their step by noise, as 0.1 + 0.2 is."""

    def table(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        arrays = []
        for field in schema:
            if field.name in table.column_names:
                array = self.column(field.name, table[field.name], field.type)
            elif field.nullable:
                array = pa.nulls(table.num_rows, field.type)
            else:
                required = ", ".join(each.name for each in schema if not each.nullable)
                raise DataError(f"there is no {field.name} column. It needs {required}.")
            if not field.nullable:
                require_values(field.name, array)
            arrays.append(array)
        return pa.Table.from_arrays(arrays, schema=schema)

    def column(self, name: str, column: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
        values = plain(column)
        if values.null_count == len(values):
            return pa.nulls(len(values), kind)
        if kind == LEVELS:
            return self._levels(name, values)
        if is_text(kind):
            return _text(name, values, kind)
        if values.type == kind:
            return values
        if kind == DECIMAL:
            return self._decimals(name, values)
        if kind == TIMESTAMP:
            return _instants(name, values)
        if pa.types.is_floating(values.type) and pa.types.is_integer(kind):
            limit = WHOLE_FLOATS if values.type == pa.float64() else 0
            large = where(pc.greater_equal(pc.abs(values.cast(pa.float64())), limit))
            reject(name, values, large, "a float may have lost its last digits: give integers")
        elif kind in NEVER_CAST_TO or pa.types.is_temporal(values.type):
            raise _wrong_type(name, values, f"be {kind}")
        return cast_exactly(name, values, kind)

    def _decimals(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_floating(values.type):
            places = getattr(self.precision, measure(name.rpartition(".")[2]))
            return self._from_floats(name, values, SCALE if places is None else places)
        if values.type == pa.string():
            values = pc.utf8_trim_whitespace(values)
        elif not (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
            raise _wrong_type(name, values, "hold decimals, text or numbers")
        return cast_exactly(name, values, DECIMAL)

    def _from_floats(self, name: str, values: pa.Array, places: int) -> pa.Array:
        _require_double(name, values)
        floats = values.fill_null(0).to_numpy()
        reject(name, values, np.flatnonzero(~np.isfinite(floats)), "it is not a finite number")
        sure = np.abs(floats) < SURE_STEPS / 10.0**places
        steps = np.rint(np.where(sure, floats, 0) * 10.0**places)
        error = np.where(sure, np.abs(steps / 10.0**places - floats), 0)
        off = np.flatnonzero(error > NOISE * np.abs(floats))
        reject(name, values, off, f"the precision is {places}")
        self.snapped += int(np.count_nonzero(error))
        missing = values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
        decimals = pa.array(steps.astype(np.int64), mask=missing).cast(pa.decimal128(38, 0))
        decimals = decimals.view(pa.decimal128(38, places)).cast(DECIMAL)
        if not sure.all():
            spelled = _float_text(name, pc.if_else(sure, None, values))
            decimals = pc.coalesce(cast_exactly(name, spelled, DECIMAL), decimals)
        return decimals

    def _levels(self, name: str, values: pa.Array) -> pa.Array:
        item = getattr(values.type, "value_type", None)
        if item is None or not (pa.types.is_struct(item) or pa.types.is_null(item)):
            raise _wrong_type(name, values, "hold lists of price, size, count and order_id")
        reject(name, values, where(values.is_null()), "a side with no levels is an empty list")
        levels = values.flatten()
        parts = {}
        if pa.types.is_struct(item):
            parts = dict(zip(item.names, levels.flatten(), strict=True))
        parts.setdefault("order_id", pa.array(np.zeros(len(levels), np.uint64)))
        if len(levels) and set(parts) != set(LEVEL.names):
            raise _wrong_type(name, values, "hold lists of price, size, count and order_id")
        named = {f"{name}.{key}": parts.get(key, pa.nulls(0)) for key in LEVEL.names}
        schema = pa.schema([field.with_name(f"{name}.{field.name}") for field in LEVEL])
        try:
            converted = self.table(pa.table(named), schema)
        except RowError as error:
            raise error.at(pc.list_parent_indices(values)[error.row].as_py()) from None
        items = pa.StructArray.from_arrays(list(map(plain, converted.columns)), fields=list(LEVEL))
        offsets = np.concatenate([[0], pc.list_value_length(values).to_numpy().cumsum()])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, LEVELS)


def spelled_places(column: pa.Array | pa.ChunkedArray) -> int | None:
    """The decimal places that a column is written with. Floats and stored decimals do not say."""
    values = plain(column)
    if pa.types.is_integer(values.type) or values.null_count == len(values):
        return 0
    if pa.types.is_decimal(values.type) and values.type.scale < SCALE:
        return max(int(values.type.scale), 0)
    if values.type == pa.string() and not pc.any(pc.match_substring_regex(values, "[eE]")).as_py():
        fractions = pc.replace_substring_regex(values, r"^[^.]*\.?|\s", "")
        places: int = pc.max(pc.utf8_length(fractions)).as_py()
        return places if places < SCALE else None
    return None


def _text(name: str, values: pa.Array, kind: pa.DataType) -> pa.Array:
    number = name in NUMBERS_AS_TEXT
    if number and pa.types.is_floating(values.type):
        values = _float_text(name, values)
    elif (number and pa.types.is_decimal(values.type)) or (
        kind == pa.string() and pa.types.is_integer(values.type)
    ):
        values = values.cast(pa.string())
    elif values.type != pa.string():
        raise _wrong_type(name, values, "hold JSON text" if kind == JSON else "hold text")
    if kind == JSON:
        for row, document in enumerate(values.to_pylist()):  # Never market data.
            try:
                json.loads("null" if document is None else document, parse_constant=int)
            except (ValueError, RecursionError):
                reject(name, values, np.array([row]), "it is not JSON")
    return cast_exactly(name, values, kind, "the column has too many names")


def _float_text(name: str, values: pa.Array) -> pa.Array:
    """The shortest spelling of each float, if it is short enough to be what was meant."""
    _require_double(name, values)
    text = values.cast(pa.string())
    digits = pc.utf8_trim(pc.replace_substring_regex(text, r"e.*|[-.]", ""), "0")
    unsure = where(pc.greater(pc.utf8_length(digits), FLOAT_DIGITS))
    reject(name, values, unsure, f"a float is sure of {FLOAT_DIGITS} digits: give text or decimals")
    return text


def _require_double(name: str, values: pa.Array) -> None:
    if values.type != pa.float64():
        raise DataError(
            f"{name} holds {values.type.bit_width}-bit floats, which lose a price's last digits. "
            "Load the source as text, decimals or 64-bit floats."
        )


def _instants(name: str, values: pa.Array) -> pa.Array:
    if pa.types.is_integer(values.type):
        signed = cast_exactly(name, values, pa.int64(), "it is after 2262")
        _require_nanoseconds(name, signed)
        return signed.view(TIMESTAMP)
    if pa.types.is_timestamp(values.type) and values.type.tz is None:
        raise DataError(
            f"{name} has no time zone. State it, with tz_localize in pandas "
            "or replace_time_zone in Polars."
        )
    if not (pa.types.is_timestamp(values.type) or values.type == pa.string()):
        raise _wrong_type(name, values, "hold timestamps or integer nanoseconds")
    cause = "it is not a time from 1970 to 2262 with its zone, such as 2024-01-31T09:30:00Z"
    return cast_exactly(name, values, TIMESTAMP, cause)


def _require_nanoseconds(name: str, numbers: pa.Array) -> None:
    counts = numbers.fill_null(0).to_numpy()
    wrong = [(counts >= span.start) & (counts < span.stop) for span in WRONG_UNITS.values()]
    if len(rows := np.flatnonzero(np.logical_or.reduce(wrong))):
        reject(name, numbers, rows, f"its unit is wrong: {wrong_unit(int(counts[rows[0]]))}")


def _wrong_type(name: str, values: pa.Array, must: str) -> DataError:
    return DataError(f"{name} holds {values.type}, and must {must}. Convert that column.")
