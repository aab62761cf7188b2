"""Finding the shape that a file has, by the names and types of its columns."""

import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.legacy import (
    accounts,
    adapters,
    custom,
    depths,
    early,
    instruments,
    market_data,
    orders,
    positions,
    records,
)
from drydock.catalog.legacy.converter import Converter

MISFITS_SHOWN = 6
SHAPES = [
    *market_data.SHAPES,
    *depths.SHAPES,
    *instruments.SHAPES,
    *early.SHAPES,
    *orders.SHAPES,
    *positions.SHAPES,
    *accounts.SHAPES,
    *records.SHAPES,
    *adapters.SHAPES,
]
"""A file takes the first shape of its family that fits."""


def converter_for(family: Family, schema: pa.Schema, first: custom.Row) -> Converter:
    if len(set(schema.names)) < len(schema):
        raise DataError("two of its columns have one name. Remove one in a copy of the file.")
    misfits = []
    for shape in SHAPES:
        if shape.family == family:
            converter = Converter(shape, schema)
            if not converter.misfits:
                return converter
            misfits.append(converter.misfits)
    if family.kind is Kind.CUSTOM and not (misfits and custom.has_integer_times(schema)):
        return Converter(custom.shape_of(family, schema, first), schema)
    nearest = min(misfits, key=len, default=[])
    raise DataError(
        f"its columns are no known form of {family.name}: {'; '.join(nearest[:MISFITS_SHOWN])}. "
        "Check that the file belongs in this directory."
    )
