"""The fixed-point raws of 1.x: 128-bit at scale 16, or 64-bit at scale 9."""

import numpy as np
import pyarrow as pa

from drydock.catalog.formats.columns import DECIMAL, Mask, words

WIDE = pa.binary(16)
NARROW = (pa.binary(8), pa.int64(), pa.uint64())
NARROW_SCALE = 9
NARROW_UNIT = 10**7
"""One unit of a 64-bit raw, at scale 16."""

ALL_BITS = np.uint64(2**64 - 1)
# The top word of the value that means "undefined". Any word below it is all ones.
UNDEFINED = {"price": np.uint64(2**63 - 1), "size": ALL_BITS}
ERROR_PRICE = np.uint64(2**63)


def is_raw(arrow_type: pa.DataType) -> bool:
    return arrow_type == WIDE or arrow_type in NARROW


def to_decimals(raws: pa.Array, measure: str) -> pa.Array:
    """Exact decimals, with "undefined" as null. An error price comes out beyond the valid range."""
    if raws.type == WIDE:
        halves = words(raws, 2)
        undefined = halves[1::2] == UNDEFINED[measure]
        if undefined.any():
            raws = _nulled(raws, undefined & (halves[::2] == ALL_BITS))
        return raws.view(DECIMAL)
    values = words(raws)
    signed = raws.type == pa.int64() or (measure == "price" and raws.type != pa.uint64())
    integers = _nulled(raws, values == UNDEFINED[measure]).view(
        pa.int64() if signed else pa.uint64()
    )
    decimals = (
        integers.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, NARROW_SCALE)).cast(DECIMAL)
    )
    if signed and (errors := values == ERROR_PRICE).any():
        halves = words(decimals, 2).reshape(-1, 2).copy()
        halves[errors] = (0, ERROR_PRICE)
        buffers = [decimals.buffers()[0], pa.py_buffer(halves)]
        return pa.Array.from_buffers(DECIMAL, len(decimals), buffers)
    return decimals


def _nulled(array: pa.Array, nulls: Mask) -> pa.Array:
    if not nulls.any():
        return array
    return array.take(pa.array(np.arange(len(array)), mask=nulls))
