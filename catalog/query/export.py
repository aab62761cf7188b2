"""A query's rows as text, CSV, JSON or Parquet, with prices and nanoseconds exact."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from drydock.catalog.formats.columns import is_text, plain
from drydock.catalog.formats.families import Precision, measure
from drydock.catalog.formats.rules import DECIMAL_TEXT

FORMULA = r"^\s*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r\n]"


def first_rows(batches: Iterable[pa.RecordBatch], limit: int | None) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch[:limit]
        if limit is not None and (limit := limit - batch.num_rows) <= 0:
            return


def as_text(batch: pa.RecordBatch) -> list[pa.Array]:
    """Each column as a person would write it, and a nested one as JSON."""
    precision = Precision.of(batch.schema)
    return [_text(name, batch[name], precision) for name in batch.schema.names]


def write_csv(schema: pa.Schema, batches: Iterable[pa.RecordBatch], sink: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    names = _defused(pa.array(schema.names, pa.string())).to_pylist()
    texts = pa.schema([(name, pa.string()) for name in names])
    with pyarrow.csv.CSVWriter(sink, texts) as writer:
        for batch in batches:
            columns = [
                column if _is_number(field.type) else _defused(column)
                for field, column in zip(schema, as_text(batch), strict=True)
            ]
            writer.write_batch(pa.record_batch(columns, schema=texts))


def write_json(schema: pa.Schema, batches: Iterable[pa.RecordBatch], sink: BinaryIO) -> None:
    """An array with a row to a line. Decimals and instants are strings, which no parser rounds."""
    precision, separator = Precision.of(schema), b"[\n"
    for batch in batches:
        if batch.num_rows:
            rows = _json("", batch.to_struct_array(), precision)
            lines = pa.ListArray.from_arrays([0, len(rows)], rows)
            sink.write(separator + pc.binary_join(lines, ",\n")[0].as_buffer().to_pybytes())
            separator = b",\n"
    sink.write(b"[]\n" if separator == b"[\n" else b"\n]\n")


def write_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch], sink: BinaryIO) -> None:
    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _defused(text: pa.Array) -> pa.Array:
    live = pc.match_substring_regex(text, FORMULA)
    if not pc.any(live).as_py():
        return text
    live = pc.and_not(live, pc.match_substring_regex(text, DECIMAL_TEXT))
    return pc.if_else(live, _joined("'", text), text)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(kind) or pa.types.is_integer(kind))


def _text(name: str, column: pa.Array, precision: Precision) -> pa.Array:
    values = plain(column)
    kind = values.type
    if pa.types.is_decimal(kind):
        return _decimals(values, getattr(precision, measure(name)) or 0)
    if pa.types.is_timestamp(kind):
        clock = values.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return _joined(pc.binary_replace_slice(clock, 10, 11, "T"), "Z" if kind.tz else "")
    if pa.types.is_nested(kind):
        return pc.if_else(values.is_valid(), _json(name, values, precision), None)
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return pa.array([None if v is None else v.hex() for v in values.to_pylist()], pa.string())
    return values.cast(pa.string())


def _decimals(values: pa.Array, places: int) -> pa.Array:
    """With at least `places` after the point, and never an exponent, as Arrow's cast may give."""
    scale = values.type.scale
    if values.type.byte_width != 16 or scale <= 0:
        return values.cast(pa.string())
    signed = values.view(pa.decimal128(38, 0)).cast(pa.string())
    digits = pc.ascii_lpad(pc.ascii_ltrim(signed, "-"), scale + 1, "0")
    fraction = pc.ascii_rtrim(pc.utf8_slice_codeunits(digits, -scale), "0")
    sign = pc.if_else(pc.starts_with(signed, "-"), "-", "")
    whole = pc.utf8_slice_codeunits(digits, 0, -scale)
    return pc.ascii_rtrim(_joined(sign, whole, ".", pc.ascii_rpad(fraction, places, "0")), ".")


def _json(name: str, column: pa.Array, precision: Precision) -> pa.Array:
    values = plain(column)
    kind = values.type
    if pa.types.is_struct(kind):
        members = [
            _joined(f"{json.dumps(key)}: ", _json(key, member, precision))
            for key, member in zip(kind.names, values.flatten(), strict=True)
        ]
        text = _joined("{", pc.binary_join_element_wise(*members, ", "), "}")
    elif pa.types.is_nested(kind):
        values = values.cast(pa.list_(kind.field(0)))
        items = pa.ListArray.from_arrays(values.offsets, _json(name, values.values, precision))
        text = _joined("[", pc.binary_join(items, ", "), "]")
    else:
        text = _text(name, values, precision)
        if is_text(kind) and pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f\x7f]')).as_py():
            coded = text.dictionary_encode()
            quoted = pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string())
            text = quoted.take(coded.indices)
        elif pa.types.is_floating(kind):  # JSON has no NaN or infinity.
            text = pc.if_else(pc.is_finite(values), text, _joined('"', text, '"'))
        elif not (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            text = _joined('"', text, '"')
    return pc.if_else(values.is_valid(), text, "null")


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
