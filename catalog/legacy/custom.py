"""Custom data of any class. Its columns are its own, so each file gives its own shape."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import TIMESTAMP, is_text, labels_of
from drydock.catalog.formats.families import Family, data_type_text
from drydock.catalog.formats.legacy_layouts import same_letters
from drydock.catalog.legacy.casts import is_nanoseconds
from drydock.catalog.legacy.shape import Derived, Shape, SourceRows

TIMES = ("ts_event", "ts_init")
TYPE_COLUMN = "type"
DATA_TYPE = pa.field("data_type", pa.string(), nullable=False)
"""The column in which Nautilus 2.x gives each row's type and identifier."""

TELLING_COLUMNS = (TYPE_COLUMN, DATA_TYPE.name)
"""The columns whose first row helps to recognise a file."""

Row = Mapping[str, Any]


def data_type(first: Row) -> Row | None:
    """A row's `data_type`, if it is Nautilus's and not a field of the user's with that name."""
    try:
        parsed = json.loads(first[DATA_TYPE.name])
    except (KeyError, TypeError, ValueError):
        return None
    return parsed if isinstance(parsed, dict) and "type_name" in parsed else None


def stated_name(implied: str, schema: pa.Schema, first: Row) -> str | None:
    """The type name that a file gives, where its directory suggests the `implied` one."""
    labels = labels_of(schema)
    if name := labels.get("type_name") or (data_type(first) or {}).get("type_name"):
        return str(name)
    # A user's own label or column may be called "type", so the directory must agree with it.
    for name in (labels.get("type"), labels.get("class"), first.get(TYPE_COLUMN)):
        if isinstance(name, str) and same_letters(name, implied):
            return name
    return None


def identifier_column(schema: pa.Schema) -> str | None:
    """The column that the Cython writer named a file's directory after."""
    present = (name for name in ("bar_type", "instrument_id") if name in schema.names)
    return next((name for name in present if is_text(schema.field(name).type)), None)


def has_integer_times(schema: pa.Schema) -> bool:
    return any(name in schema.names and schema.field(name).type != TIMESTAMP for name in TIMES)


def shape_of(family: Family, schema: pa.Schema, first: Row) -> Shape:
    """The file's own columns, with the changes that Nautilus 2.x needs and no others."""
    _require_nanoseconds(schema)
    labels = {**(schema.metadata or {}), b"type_name": family.name.encode()}
    if not has_integer_times(schema):
        return Shape(family, columns=schema.with_metadata(labels))
    fields = [_current(field) for field in schema]
    if first.get(TYPE_COLUMN) == family.name:  # As `@customdataclass` now declares it.
        fields = [f.with_nullable(False) if f.name == TYPE_COLUMN else f for f in fields]
    if DATA_TYPE.name not in schema.names:
        fields.append(DATA_TYPE)
    for stale in (b"type", b"class"):
        if labels.get(stale) == labels[b"type_name"]:
            del labels[stale]
    labels.pop(b"pandas", None)  # It would describe the old column types.
    return Shape(
        family,
        columns=pa.schema(fields, dict(sorted(labels.items()))),
        defaults={DATA_TYPE.name: described(family)},
    )


def _require_nanoseconds(schema: pa.Schema) -> None:
    if "ts_init" not in schema.names:
        raise DataError("it has no ts_init column. Check that the file belongs in this directory.")
    for name in TIMES:
        if name in schema.names and not is_nanoseconds(kind := schema.field(name).type):
            raise DataError(f"its {name} is {kind}. Cast it to uint64 nanoseconds in a copy.")


def _current(field: pa.Field) -> pa.Field:
    if field.name in TIMES:
        return field.with_type(TIMESTAMP).with_nullable(False)
    if pa.types.is_fixed_size_binary(field.type):
        raise DataError(
            f"its {field.name} is {field.type}, and nothing says what number those bytes stand "
            "for. Convert the column to a decimal, or to plain binary, in a copy."
        )
    if pa.types.is_dictionary(field.type) and is_text(field.type):
        return field.with_type(pa.string())
    return field


def described(family: Family) -> Derived:
    """The `data_type` column. Without it, Nautilus cannot merge a file with those that it adds."""
    return Derived([], partial(_data_types, family))


def _data_types(family: Family, batch: SourceRows) -> pa.Array:
    describe = partial(data_type_text, family)
    column = identifier_column(batch.table.schema)
    if batch.supplied.identifier or column is None:
        return pa.repeat(describe(batch.supplied.identifier), batch.table.num_rows)
    encoded = batch.column(column).cast(pa.string()).dictionary_encode("encode")
    return pa.array(map(describe, encoded.dictionary.to_pylist())).take(encoded.indices)
