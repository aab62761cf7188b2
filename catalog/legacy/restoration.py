"""Undoing what pandas, Polars, DuckDB and partitioned writers do to a file's columns.

They turn fixed-size raws into plain binary, and move a column into directories named
`column=value`. Both are put back as the file is read, so that no shape need know of either.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

import pyarrow as pa

from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import DECIMAL, ENUM, LEVELS, TIMESTAMP, labels_of, whole
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.legacy_layouts import Place, spells
from drydock.catalog.formats.rules import DECIMAL_TEXT, counting_from
from drydock.catalog.legacy import custom
from drydock.catalog.legacy.casts import is_bytes
from drydock.catalog.legacy.registry import SHAPES

PARTITION = re.compile(r"([A-Za-z_][A-Za-z0-9_ ]*)=(.*)")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
BOOK_MEASURE = re.compile(r"(bid|ask)_(price|size)(_\d)?")
RAW_WIDTHS = (16, 8)


@dataclass(frozen=True)
class Restoration:
    stored: pa.Schema
    raws: tuple[tuple[str, pa.DataType], ...] = ()
    """Each column of plain binary raws, with the type that Nautilus gave it."""

    partitions: tuple[tuple[str, pa.Scalar], ...] = ()
    """Each column that only the path holds, with its value."""

    def __bool__(self) -> bool:
        return bool(self.raws or self.partitions)

    def __str__(self) -> str:
        return "; ".join(
            f"{', '.join(name for name, _ in columns)}, from {origin}"
            for columns, origin in ((self.raws, "plain binary"), (self.partitions, "the path"))
            if columns
        )

    @cached_property
    def schema(self) -> pa.Schema:
        schema = self.stored
        for name, kind in self.raws:
            index = schema.get_field_index(name)
            schema = schema.set(index, schema.field(index).with_type(kind))
        for name, value in self.partitions:
            schema = schema.append(pa.field(name, value.type))
        return schema

    def tables(self, stored: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The file's tables, which may have only some of its columns, as `schema` has them."""
        done = 0
        for table in stored:
            for name, kind in self.raws:
                if (index := table.schema.get_field_index(name)) >= 0:
                    table = table.set_column(index, name, _fixed(name, table[name], kind, done))
            for name, value in self.partitions:
                table = table.append_column(name, pa.repeat(value, table.num_rows))
            done += table.num_rows
            yield table


def _fixed(name: str, stored: pa.ChunkedArray, kind: pa.DataType, first_row: int) -> pa.Array:
    column = whole(stored)
    if column.type == pa.binary_view():
        column = column.cast(pa.large_binary())
    cause = "its length is not that of the raws in the first row"
    with counting_from(first_row):
        raws = cast_exactly(name, column, kind, cause)
    # Checksums are taken after this, so it needs a second opinion of its own.
    if not raws.cast(column.type).equals(column):
        raise mismatch(f"the raws of {name} are not the bytes that the file holds")
    return raws


def maybe_raws(family: Family | None, schema: pa.Schema) -> list[str]:
    """The columns of plain binary that stand for prices or sizes."""
    if family and family.kind is Kind.INSTRUMENT:
        return []
    binary = [f.name for f in schema if is_bytes(getattr(f.type, "value_type", f.type))]
    shapes = [shape for shape in SHAPES if shape.family == family] if binary else []
    measures = {
        name
        for shape in shapes
        for field in shape.target
        if field.type == DECIMAL
        for name in (field.name, shape.renamed.get(field.name))
    }
    is_book = any(LEVELS in shape.target.types for shape in shapes)
    return [
        name
        for name in binary
        if (name in measures or (is_book and BOOK_MEASURE.fullmatch(name)))
        and schema.names.count(name) == 1
    ]


def restoration_of(place: Place, schema: pa.Schema, first: custom.Row) -> tuple[Place, Restoration]:
    """The place without its partitions, too. `first` has the first row's `maybe_raws`."""
    raws = [
        (name, kind)
        for name in maybe_raws(place.family, schema)
        if (kind := _raw_type(first.get(name), schema.field(name).type))
    ]
    place, values = _partitions(place, schema, first)
    partitions = [
        (name, _typed(place.family, name, value))
        for name, value in values.items()
        if name not in schema.names
    ]
    return place, Restoration(schema, tuple(raws), tuple(partitions))


def _raw_type(sample: object, stored: pa.DataType) -> pa.DataType | None:
    if isinstance(sample, list) and sample:
        kind = _raw_type(sample[0], stored.value_type)
        return kind and pa.list_(kind, len(sample))
    if not isinstance(sample, bytes):
        return pa.binary(RAW_WIDTHS[0]) if is_bytes(stored) else None
    # Some adapters kept decimal text in a binary column.
    is_number = re.match(DECIMAL_TEXT.encode(), sample.strip(b'"'))
    return pa.binary(len(sample)) if len(sample) in RAW_WIDTHS and not is_number else None


def _partitions(
    place: Place, schema: pa.Schema, first: custom.Row
) -> tuple[Place, dict[str, str | None]]:
    labels = labels_of(schema) | dict(custom.data_type(first) or {})
    stated = [str(labels.get(key)) for key in ("instrument_id", "bar_type", "identifier")]
    rest, values = [], {}
    for depth, name in enumerate(place.identifier.split("/")):
        found = PARTITION.fullmatch(name)
        # An identifier may hold an equals sign too, as ES=F.XCME does.
        if found and (depth or (found[1].islower() and not any(spells(name, i) for i in stated))):
            if place.early and found[1] == "instrument_id":
                rest.append(found[2])  # It has lost characters, so it is no more than a path.
            else:
                values[found[1]] = None if found[2] == NO_VALUE else unquote(found[2])
        else:
            rest.append(name)
    return place._replace(identifier="/".join(rest)), values


def _typed(family: Family | None, name: str, value: str | None) -> pa.Scalar:
    """A path holds only text. It stays text, unless a built-in type has the column."""
    if value and family and name in family.columns.names:
        kind = family.columns.field(name).type
        coded = pa.types.is_integer(kind) or kind in (ENUM, TIMESTAMP)
        if coded and re.fullmatch("[0-9]{1,19}", value):
            return pa.scalar(int(value), pa.uint64())
        if kind == pa.bool_() and value.lower() in ("true", "false"):
            return pa.scalar(value.lower() == "true")
    return pa.scalar(value, pa.string())
