"""One schema for the rows of many files, and its columns in the forms that users want."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import DECIMAL, SCALE, is_text, labels_of, whole
from drydock.catalog.formats.fixed_point import off_step, out_of_range

LABEL = pa.dictionary(pa.int32(), pa.string())
EXACT_STEPS = 2**48


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every column of any of them. One that is text in some becomes text in all."""
    fields = []
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        found = [schema.field(name) for schema in schemas if name in schema.names]
        kinds = {field.type for field in found}
        if len(kinds) > 1 and not any(map(is_text, kinds)):
            raise DataError(
                f"The column {name} is {' in some files and '.join(sorted(map(str, kinds)))} "
                "in others. Query them separately, by identifier or time."
            )
        nullable = len(found) < len(schemas) or any(field.nullable for field in found)
        fields.append(pa.field(name, kinds.pop() if len(kinds) == 1 else pa.string(), nullable))
    return pa.schema(fields)


def common_labels(schemas: Iterable[pa.Schema]) -> dict[str, str]:
    """The metadata that they agree on, and the finest precision if they are one instrument's."""
    labels = list(map(labels_of, schemas))
    one_instrument = len({each.get("instrument_id") for each in labels}) == 1
    common = {}
    for key in labels[0] if labels else ():
        values = {each.get(key, "") for each in labels}
        if key.endswith("_precision") and one_instrument and all(map(str.isdecimal, values)):
            common[key] = max(values, key=int)
        elif len(values) == 1:
            common[key] = values.pop()
    return common


def with_floats(table: pa.Table) -> pa.Table:
    """Each decimal as the float nearest to it. For charts and statistics, not for storing."""
    columns = [
        _floats(whole(column)) if _float_type(column.type) != column.type else column
        for column in table.columns
    ]
    fields = [field.with_type(_float_type(field.type)) for field in table.schema]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata))


def _float_type(kind: pa.DataType, decimal: pa.DataType | None = None) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_float_type(kind.value_type, decimal)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_float_type(field.type, decimal)) for field in kind])
    return (decimal or pa.float64()) if pa.types.is_decimal(kind) else kind


def _floats(values: pa.Array) -> pa.Array:
    """Arrow's own cast can miss the nearest float. Dividing whole steps cannot, nor can parsing."""
    if values.type == DECIMAL and not values.null_count and not len(out_of_range(values, "price")):
        near = values.cast(pa.float64()).to_numpy()
        places = min(SCALE, int(np.log10(EXACT_STEPS / np.abs(near).max(initial=1e-9))))
        if not len(off_step(values, places)):
            return pa.array(np.rint(near * 10.0**places) / 10.0**places)
    return values.cast(_float_type(values.type, pa.string())).cast(_float_type(values.type))
