"""What a source's columns hold, read for checksums before anything converts them.

This shares no code or table with the casts on purpose: it is the second opinion on them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, ENUM, words
from drydock.catalog.legacy.vocabulary import names_by_code, price_or_size


def second_reading(column: pa.Array, family: str, target: pa.Field) -> pa.Array:
    """An array with the checksum that `column` must have once it is of the target's type."""
    kind = column.type
    if kind == target.type or pa.types.is_null(kind):
        return column
    if target.type == DECIMAL:
        return reread_decimals(column, price_or_size(target.name), target.nullable)
    if target.type == ENUM and pa.types.is_integer(kind):
        names = pa.array(names_by_code(family, target.name))
        # Unknown codes are for the cast to report.
        indices = pc.min_element_wise(column.cast(pa.uint8(), safe=False), np.uint8(len(names) - 1))
        return pa.DictionaryArray.from_arrays(indices, names, safe=False)
    return column.cast(pa.float64()) if pa.types.is_floating(kind) else column


def reread_decimals(column: pa.Array, kind: str, maybe_undefined: bool = True) -> pa.Array:
    if pa.types.is_decimal(column.type):
        return column.cast(DECIMAL)
    if not pa.types.is_integer(column.type) and not pa.types.is_fixed_size_binary(column.type):
        return _shifted(column.cast(pa.string()))
    width = column.type.byte_width
    signed = kind == "price" if pa.types.is_fixed_size_binary(column.type) else None
    scaled = column if width == 16 else _scaled(column, signed or column.type == pa.int64())
    # Undefined is the greatest raw, so the low word of a wide one is all ones.
    if not maybe_undefined or (width == 16 and words(column, 2).max(initial=0) < 2**64 - 1):
        return scaled
    greatest = b"\xff" * (width - 1) + (b"\x7f" if kind == "price" else b"\xff")
    undefined = pc.equal(column.view(pa.binary(width)), pa.scalar(greatest, pa.binary(width)))
    if not undefined.true_count and not column.null_count:
        return scaled
    return pc.if_else(undefined, pa.scalar(None, scaled.type), scaled)


def _shifted(text: pa.Array) -> pa.Array:
    """Decimal text times 10^16, by moving its point. Only an exponent is left to Arrow."""
    parts = pc.extract_regex(text, r"^(?P<units>-?\d+)\.?(?P<places>\d{0,16})$")
    if parts.null_count > text.null_count:
        return text.cast(DECIMAL)
    units, places = parts.flatten()
    digits = pc.binary_join_element_wise(units, pc.ascii_rpad(places, 16, "0"), "")
    return digits.cast(pa.decimal128(38, 0))


def _scaled(column: pa.Array, signed: bool) -> pa.Array:
    """64-bit raws times 10^7, by long multiplication on their 32-bit halves."""
    raws = words(column)
    upper = (raws.view(np.int64) >> 32) if signed else (raws >> np.uint64(32)).view(np.int64)
    lower = (raws & np.uint64(2**32 - 1)).view(np.int64)
    halves = np.empty((len(raws), 2), np.uint64)
    halves[:, 0] = raws * np.uint64(10**7)
    halves[:, 1] = ((upper * 10**7 + (lower * 10**7 >> 32)) >> 32).view(np.uint64)
    return pa.Array.from_buffers(pa.binary(16), len(raws), [None, pa.py_buffer(halves)])
