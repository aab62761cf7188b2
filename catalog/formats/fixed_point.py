"""Exact tests on decimal columns, without 128-bit division on the common path."""

from decimal import Decimal

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, SCALE, true_rows, words

Rows = npt.NDArray[np.intp]

LIMITS = {
    "price": (-17_014_118_346_046, 17_014_118_346_046),
    "size": (0, 34_028_236_692_093),
}
NO_ROWS: Rows = np.empty(0, np.intp)
CACHED_VALUES = 32_768


def out_of_range(values: pa.Array, measure: str) -> Rows:
    """The rows that are no valid "price" or "size"."""
    least, greatest = LIMITS[measure]
    high = words(values, 2)[1::2].view(np.int64)
    # The high word alone settles every value that is not near a limit.
    floor, ceiling = -(-least * 10**SCALE >> 64), greatest * 10**SCALE >> 64
    if high.view(np.uint64).max(initial=0) < ceiling or floor <= high.min() <= high.max() < ceiling:
        return NO_ROWS
    below = pc.less(values, pa.scalar(Decimal(least), DECIMAL))
    above = pc.greater(values, pa.scalar(Decimal(greatest), DECIMAL))
    return where(pc.or_(below, above))


def off_step(values: pa.Array, precision: int) -> Rows:
    """The rows, all within range, whose value has more than `precision` decimal places."""
    digits = SCALE - precision
    if not digits:
        return NO_ROWS
    halves = words(values, 2)
    found = [
        start + rows
        for start in range(0, len(values), CACHED_VALUES)
        if len(rows := _unproven(halves[2 * start : 2 * (start + CACHED_VALUES)], digits))
    ]
    if not found:
        return NO_ROWS
    suspects = np.concatenate(found)
    exact = values.take(suspects)
    return suspects[where(pc.not_equal(exact, nearest(exact, precision)))]


def _unproven(halves: npt.NDArray[np.uint64], digits: int) -> Rows:
    """The raws not shown to be multiples of 10^digits, which is 2^digits times 5^digits.

    Modulo 2^64, dividing a multiple by 5^digits is multiplying by its inverse. For any other
    raw, that gives a quotient wrong by so much that it shows in the high word, even in floats.
    A true quotient beyond 64 bits fails this too, and is left to the exact test.
    """
    low, high = halves[::2], halves[1::2]
    if shift := digits // 8 * 8:  # Whole bytes are shifted out by reading from further along.
        shifted = np.ndarray(len(low), np.uint64, halves, shift // 8, (16,))
    else:
        shift = digits
        shifted = high << np.uint64(64 - shift) | low >> np.uint64(shift)
    quotient = shifted * np.uint64(pow(5**digits, -1, 2**64))
    error = quotient.view(np.int64) * (5**digits * 2**shift / 2**64)
    error -= high.view(np.int64)
    twos = np.uint64(2**digits - 1)
    if error.min() > -0.5 and error.max() < 1.5 and not np.bitwise_or.reduce(low) & twos:
        return NO_ROWS
    return np.flatnonzero((error <= -0.5) | (error >= 1.5) | (low & twos != 0))


def nearest(values: pa.Array, precision: int) -> pa.Array:
    """Each value at its nearest step, with halves away from zero."""
    return pc.round(values, precision, round_mode="half_towards_infinity")


def where(mask: pa.Array) -> Rows:
    """The rows that are true, and not null."""
    return np.flatnonzero(true_rows(mask))
