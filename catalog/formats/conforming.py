"""Whether a schema is a family's, and bringing columns to one without changing a value."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import DECIMAL, SCALE, TIMESTAMP, is_text, labels_of
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import RowError, check_decimal_text, reject

# Arrow's cast from text wraps round instead of failing when a number has too many digits.
FITS_DECIMAL = (
    r"^[+-]?(0*\d{0,22}(\.\d{0,16}0{0,16})?|\d{0,20}(\.\d{0,20})?[eE](-[0-3]?\d|\+?[01]?\d))$"
)
TOO_MANY_DIGITS = f"a catalog holds 22 digits and {SCALE} decimal places"


def is_legacy(schema: pa.Schema) -> bool:
    """Every 1.x file stores its instants as integers."""
    return "ts_init" in schema.names and pa.types.is_integer(schema.field("ts_init").type)


def unreadable_because(family: Family, schema: pa.Schema) -> str | None:
    """Why a file of this schema cannot be read as the family's rows, if it cannot."""
    if len(set(schema.names)) < len(schema.names):
        return "two of its columns have one name"
    for field in family.columns or [pa.field("ts_init", TIMESTAMP, nullable=False)]:
        if field.name not in schema.names:
            if not field.nullable:
                return f"it has no {field.name} column"
        elif not _alike(found := schema.field(field.name).type, field.type):
            return f"its {field.name} column is {found}, not {field.type}"
    if family.kind is Kind.MARKET_DATA:
        wanted = [str(family.identity_key), *(f"{kind}_precision" for kind in family.labelled)]
        if absent := [key for key in wanted if key not in labels_of(schema)]:
            return f"its metadata lacks {' and '.join(absent)}"
    return None


def _alike(found: pa.DataType, wanted: pa.DataType) -> bool:
    if is_text(wanted):
        return is_text(found)
    if pa.types.is_list(found) and pa.types.is_list(wanted):
        return _alike(found.value_type, wanted.value_type)
    if pa.types.is_struct(found) and pa.types.is_struct(wanted):
        return [(f.name, f.type) for f in found] == [(f.name, f.type) for f in wanted]
    return bool(found == wanted)


def widened(columns: dict[str, pa.ChunkedArray], rows: int, schema: pa.Schema) -> pa.Table:
    """The columns in the order and types of `schema`, with nulls for those that are missing."""
    arrays = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        column = columns[name] if name in columns else pa.nulls(rows, kind)
        if column.type != kind:
            try:
                column = _cast(column, kind)
            except (pa.ArrowException, ValueError) as error:
                raise DataError(
                    f"its {name} column does not fit {kind} ({error}). Correct it in a copy."
                ) from error
        arrays.append(column)
    return pa.Table.from_arrays(arrays, schema=schema)


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`widened`, for a whole table. Nulls are left for `check_rows`, which names their row."""
    if table.schema.equals(schema):
        return pa.Table.from_arrays(table.columns, schema=schema)
    return widened(columns_of(table), table.num_rows, schema)


def cast_exactly(
    name: str, values: pa.Array, kind: pa.DataType, cause: str | None = None
) -> pa.Array:
    """The same values as `kind`, or a `RowError` that gives the `cause` for the first misfit.

    Arrow does not say which row failed, so halving finds it.
    """
    if kind == DECIMAL and values.type == pa.string():
        check_decimal_text(name, values)
        too_long = where(pc.invert(pc.match_substring_regex(values, FITS_DECIMAL)))
        reject(name, values, too_long, TOO_MANY_DIGITS)
    try:
        return _cast(values, kind)
    except (pa.ArrowException, ValueError):
        if not len(values):  # The type is at fault, not a row.
            raise
    fits, fails = 0, len(values)
    while fails - fits > 1:
        middle = (fits + fails) // 2
        try:
            _cast(values[:middle], kind)
            fits = middle
        except (pa.ArrowException, ValueError):
            fails = middle
    try:
        shown = values[fits].value if pa.types.is_timestamp(values.type) else values[fits].as_py()
    except UnicodeDecodeError:
        shown = values[fits:][:1].cast(pa.binary())[0].as_py()
    cause = cause or (TOO_MANY_DIGITS if kind == DECIMAL else f"it does not fit {kind}")
    raise RowError(name, fits, f"it holds {shown!r:.80}, and {cause}")


def _cast(values: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if kind == DECIMAL:  # The wider type has room for whatever is then found not to fit.
        values = values.cast(pa.decimal256(76, SCALE))
    elif kind != pa.string() and is_text(kind):
        values = values.cast(pa.string())
    return values.cast(kind)
