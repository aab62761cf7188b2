"""Per-column checksums that tie each value to its row's `ts_init`.

They survive what a job is meant to do (sort, split, merge, change a column's Arrow type) and
nothing else, so they can be taken from a source and held against the files written from it.
A second set ties each value to its place among neighbouring rows of equal `ts_init`.
They guard against faults, not against an adversary.

The manifest stores each file's `total`, and promotion records store keys made from `row_hashes`, so
neither may change.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.errors import VerificationError
from drydock.catalog.formats.columns import Mask, whole, words

Hashes = npt.NDArray[np.uint64]

ODD = np.uint64(0x9E3779B97F4A7C15)
NULL = np.uint64(0xD6E8FEB86659FD93)
PER_ITEM = np.uint64(0xA0761D6478BD642F)
ONE, HALF = np.uint64(1), np.uint64(32)
MODULUS = 2**64
LONG_TEXT_BYTES = 256
FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class Slots(NamedTuple):
    """Stands for a column of lists of structs, each made of its row's occupied slots in order."""

    fields: Sequence[Sequence[pa.Array | None]]
    """For each slot, a column for each field of the struct. None is a column of zeros."""
    occupied: Sequence[Mask]


class Checksums:
    def __init__(self) -> None:
        self.rows = 0
        self.sums: dict[str, int] = defaultdict(int)
        self.order: dict[str, int] = defaultdict(int)
        """Like `sums`, of the rows that follow one of equal `ts_init`. Empty without such rows."""

        self._last = (0, 0)  # The latest timestamp, and how many rows running have had it.

    @classmethod
    def of(cls, tables: Iterable[pa.Table]) -> Checksums:
        checksums = cls()
        for table in tables:
            checksums.add(table)
        return checksums

    @property
    def total(self) -> int:
        """One number for all the values and the order of ties. Disjoint spans' totals add up."""
        parts = (*self.sums.items(), *self.order.items())
        return sum((zlib.crc32(name.encode()) << 1 | 1) * part for name, part in parts) % MODULUS

    def add(self, rows: pa.Table | Mapping[str, pa.Array | Slots]) -> None:
        """Count the next rows in. They need a `ts_init`, and may leave out derived columns."""
        if isinstance(rows, pa.Table):
            rows = dict(zip(rows.column_names, map(whole, rows.columns), strict=True))
        times = words(rows["ts_init"])
        weights = mix(times)
        weights |= ONE
        turns = self._turns(times, weights)
        self.rows += len(weights)
        for name, column in rows.items():
            if turns is not None:
                column = _hashed_once(column)
                self.order[name] = (self.order[name] + _weighted(column, turns)) % MODULUS
            self.sums[name] = (self.sums[name] + _weighted(column, weights)) % MODULUS

    def _turns(self, times: Hashes, weights: Hashes) -> Hashes | None:
        """A weight for each row's place in its tie: zero for the first. None if all are first."""
        if not len(times):
            return None
        latest, count = self._last
        carried = count if int(times[0]) == latest else 0
        follows = times[1:] == times[:-1]
        if not carried and not follows.any():
            self._last = int(times[-1]), 1
            return None
        rows, places = _row_numbers(len(times)), _scratch(len(times))
        places[0] = 0
        np.multiply(rows[1:], ~follows, out=places[1:])
        np.maximum.accumulate(places, out=places)  # The row at which each tie begins.
        continuing = places.searchsorted(ONE)
        np.subtract(rows, places, out=places)
        places[:continuing] += np.uint64(carried)
        self._last = int(times[-1]), int(places[-1]) + 1
        places *= weights
        return mix(places)

    def remove(self, rows: pa.Table) -> None:
        """Allow for rows that are dropped on purpose, and reported."""
        self.include(Checksums.of([rows]), sign=-1)

    def include(self, other: Checksums, sign: int = 1) -> None:
        self.rows += sign * other.rows
        for ours, theirs in ((self.sums, other.sums), (self.order, other.order)):
            for name, total in theirs.items():
                ours[name] = (ours[name] + sign * total) % MODULUS

    def allow(self, before: Checksums, after: Checksums) -> None:
        """Allow for values that are changed on purpose, and reported."""
        for name in self.sums:
            self.sums[name] = (self.sums[name] + after.sums[name] - before.sums[name]) % MODULUS
        for name in self.order:
            self.order[name] = (self.order[name] + after.order[name] - before.order[name]) % MODULUS

    def same_order(self, written: Checksums) -> bool:
        """Whether ties are as they were. Sorting and merging make new ones: see `ties`."""
        return all(self.order.get(name, 0) == written.order.get(name, 0) for name in self.sums)

    def require_exactly(self, written: Checksums) -> None:
        """`require_in`, for rows that must also be in the same order."""
        self.require_in(written)
        if not self.same_order(written):
            raise mismatch("rows of equal ts_init are in another order than in the source")

    def require_in(self, written: Checksums) -> None:
        """Raise unless `written` holds these rows, with the same values in these columns."""
        if written.rows != self.rows:
            raise mismatch(f"{written.rows:,} rows were written for {self.rows:,} in the source")
        differing = [name for name, total in self.sums.items() if written.sums[name] != total]
        if differing:
            # Every checksum rests on ts_init, so a wrong one makes them all differ.
            names = "ts_init" if "ts_init" in differing else ", ".join(differing)
            raise mismatch(f"the values of {names} differ from the source")


def mismatch(cause: str) -> VerificationError:
    error = VerificationError(
        f"verification failed: {cause}. Keep the source and run again; "
        "if it fails again, report it as a fault in Drydock."
    )
    error.cause = cause
    return error


def _hashed_once(column: pa.Array | Slots) -> pa.Array | Slots:
    """A column with the same checksum, which is quick to take twice."""
    if isinstance(column, Slots) or pa.types.is_nested(column.type):
        return column
    return (
        column if _is_wide(column.type) and not column.null_count else pa.array(row_hashes(column))
    )


def _weighted(column: pa.Array | Slots, weights: Hashes) -> int:
    """The sum of `row_hashes` times `weights`. Hashes are linear, so most need not be made."""
    if isinstance(column, Slots):
        return _weighted_slots(column, weights)
    kind = column.type
    plain = len(column) and not column.null_count
    if plain and _is_wide(kind):
        halves = words(column, 2)
        return _dot(weights, halves[::2]) + _dot(weights, halves[1::2]) * int(ODD)
    if plain and pa.types.is_struct(kind):
        return _weighted_fields(map(column.field, range(kind.num_fields)), weights)
    if plain and pa.types.is_list(kind) and (width := _common_length(column)):
        spread = np.multiply.outer(weights, np.arange(1, 2 * width, 2, dtype=np.uint64)).ravel()
        return _weighted(column.flatten(), spread) + int(weights.sum()) * width * int(PER_ITEM)
    return _dot(weights, row_hashes(column))


def _dot(weights: Hashes, hashes: Hashes) -> int:
    return int(np.einsum("i,i", weights, hashes))  # For integers, quicker than `dot`.


def _weighted_fields(fields: Iterable[pa.Array | None], weights: Hashes) -> int:
    total = 0
    for field in fields:
        total = total * int(ODD) + (0 if field is None else _weighted(field, weights))
    return total


def _weighted_slots(slots: Slots, weights: Hashes) -> int:
    total, placed = 0, weights.copy()  # The nth item of a list counts 2n + 1 times.
    for fields, occupied in zip(slots.fields, slots.occupied, strict=True):
        full = occupied.all()
        total += _weighted_fields(fields, placed if full else placed * occupied)
        counted = weights if full else weights * occupied
        total += int(counted.sum()) * int(PER_ITEM)
        placed += counted
        placed += counted
    return total


def _common_length(lists: pa.Array) -> int:
    """The length of every list, or 0 if they differ."""
    lengths = np.diff(lists.offsets.to_numpy())
    return int(lengths[0]) if (lengths == lengths[0]).all() else 0


def row_hashes(array: pa.Array) -> Hashes:
    """64 bits for each value, the same in each Arrow layout of it. A `uint64` is its own hash."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if array.null_count == len(array):
        return np.full(len(array), NULL)
    hashes = _present(array)
    if array.null_count:
        return np.where(array.is_valid().to_numpy(zero_copy_only=False), hashes, NULL)
    return hashes


def _present(array: pa.Array) -> Hashes:
    kind = array.type
    if _is_wide(kind):
        halves = words(array, 2)
        combined: Hashes = halves[1::2] * ODD
        combined += halves[::2]
        return combined
    if pa.types.is_dictionary(kind):
        indices = array.indices.fill_null(0) if array.null_count else array.indices
        return words(pa.array(row_hashes(array.dictionary)).take(indices))
    if pa.types.is_boolean(kind):
        return _present(array.cast(pa.uint8()))
    if pa.types.is_primitive(kind):
        if kind.byte_width == 8:
            return words(array)
        layout = np.dtype(f"{'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
        values = np.frombuffer(
            array.buffers()[1], layout, len(array), array.offset * kind.byte_width
        )
        hashes = _scratch(len(values))
        np.copyto(hashes, values, casting="unsafe")
        return hashes
    if pa.types.is_struct(kind):
        hashes = np.zeros(len(array), np.uint64)
        for index in range(kind.num_fields):
            hashes *= ODD
            hashes += row_hashes(array.field(index))
        return hashes
    if pa.types.is_nested(kind):
        return _lists(array)
    if pa.types.is_decimal(kind):
        array = array.view(pa.binary(kind.byte_width))
    return _texts(array.cast(pa.large_binary()))


def _is_wide(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedSizeBinaryType) and kind.byte_width == 16


def _lists(array: pa.Array) -> Hashes:
    if pa.types.is_fixed_size_list(array.type):
        array = array.cast(pa.list_(array.type.value_type))
    offsets = array.offsets.to_numpy().astype(np.int64)
    items = row_hashes(array.values[offsets[0] : offsets[-1]])
    offsets -= offsets[0]
    lengths = np.diff(offsets)
    positions = np.arange(len(items)) - np.repeat(offsets[:-1], lengths)
    running = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(items * (2 * positions + 1).view(np.uint64), out=running[1:])
    hashes: Hashes = np.diff(running[offsets]) + lengths.view(np.uint64) * PER_ITEM
    return hashes


def _texts(array: pa.Array) -> Hashes:
    """Mix in eight bytes of every string at a time."""
    _, offset_buffer, text = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
    first, last = offsets[0], offsets[-1]
    padded = np.zeros(last - first + 8, np.uint8)
    padded[: last - first] = np.frombuffer(text or b"", np.uint8, last - first, first)
    word_at = np.ndarray(last - first + 1, np.uint64, padded, strides=(1,))
    starts, lengths = offsets[:-1] - first, np.diff(offsets)
    hashes = lengths.astype(np.uint64)
    shortest, longest = int(lengths.min()), int(lengths.max())
    for done in range(0, min(longest, LONG_TEXT_BYTES), 8):
        if shortest == longest:  # Serial numbers, whose words lie at even steps.
            hashes *= ODD
            hashes += word_at[done:-1:longest] & FIRST_BYTES[min(longest - done, 8)]
            hashes = mix(hashes)
            continue
        rows = slice(None) if done < shortest else np.flatnonzero(lengths > done)
        word = word_at[starts[rows] + done]
        if done + 8 > shortest:
            word &= FIRST_BYTES[np.minimum(lengths[rows] - done, 8)]
        hashes[rows] = mix(hashes[rows] * ODD + word)
    for row in np.flatnonzero(lengths > LONG_TEXT_BYTES):  # Documents, never market data.
        hashes[row] ^= np.uint64(zlib.crc32(padded[starts[row] : starts[row] + lengths[row]].data))
    return hashes


def mix(values: Hashes) -> Hashes:
    mixed: Hashes = np.multiply(values, ODD, out=_scratch(len(values)))
    mixed ^= np.right_shift(mixed, HALF, out=_scratch(len(values)))
    return mixed


def _scratch(count: int) -> Hashes:
    """Arrow's pool reuses its pages. NumPy's fresh ones cost more than the arithmetic."""
    return np.frombuffer(pa.allocate_buffer(8 * count), np.uint64)


@lru_cache(maxsize=2)  # Batches are mostly of one length.
def _row_numbers(count: int) -> Hashes:
    return np.arange(count, dtype=np.uint64)
