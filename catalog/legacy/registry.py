"""Finding the shape that a file has, by the names and types of its columns."""

import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.families import Family
from drydock.catalog.legacy import depths, instruments, market_data
from drydock.catalog.legacy.converter import Converter

MISFITS_SHOWN = 6
SHAPES = [*market_data.SHAPES, *depths.SHAPES, *instruments.SHAPES]
"""A file takes the first shape of its family that fits."""


def converter_for(family: Family, schema: pa.Schema) -> Converter:
    if len(set(schema.names)) < len(schema):
        raise DataError("two of its columns have one name. Remove one in a copy of the file.")
    misfits = []
    for shape in SHAPES:
        if shape.family == family:
            converter = Converter(shape, schema)
            if not converter.misfits:
                return converter
            misfits.append(converter.misfits)
    nearest = min(misfits, key=len, default=[])
    raise DataError(
        f"its columns are no known form of {family.name}: {'; '.join(nearest[:MISFITS_SHOWN])}. "
        "Check that the file belongs in this directory."
    )
