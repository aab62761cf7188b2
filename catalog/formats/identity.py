"""Which rows are the same row: their keys, and comparing two sets of them as multisets.

Promotion records keep keys and hashes of them, so a release must not change them.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import NULL, ODD, Hashes, row_hashes
from drydock.catalog.formats.columns import Mask, ts_init, whole
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import Spool

SCRAMBLE = np.uint64(0xBF58476D1CE4E5B9)


def row_keys(table: pa.Table) -> Hashes:
    """A 64-bit key for each row, equal wherever and however the same values are stored."""
    return _of_all((whole(table[name]) for name in sorted(table.column_names)), table.num_rows)


def pair(keys: Hashes, copies: Hashes, first_choice: Mask | None = None) -> npt.NDArray[np.int64]:
    """For each key, the index of a copy that no other has, or -1.

    Equal keys take their copies in order, those marked `first_choice` before the rest.
    """
    ours = np.lexsort((keys,) if first_choice is None else (~first_choice, keys))
    theirs = copies.argsort(kind="stable")
    keys, copies = keys[ours], copies[theirs]
    places = copies.searchsorted(keys) + np.arange(len(keys)) - keys.searchsorted(keys)
    paired = places < copies.searchsorted(keys, "right")
    partners = np.full(len(keys), -1)
    partners[ours[paired]] = theirs[places[paired]]
    return partners


def recurring(keys: Hashes) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """The places of the keys that have come before, and where each last came."""
    ordered = np.sort(keys)
    if not (same := ordered[1:] == ordered[:-1]).any():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    order = keys.argsort(kind="stable")
    return order[1:][same], order[:-1][same]


def equal_rows(ours: pa.Table, theirs: pa.Table) -> Mask:
    """No row is dropped on the word of a hash. A float's hash is its bits, NaN included."""
    equal = np.ones(len(ours), bool)
    for one, other in zip(ours.columns, theirs.columns, strict=True):
        if pa.types.is_primitive(one.type):
            equal &= row_hashes(whole(one)) == row_hashes(whole(other))
        elif not one.equals(other):  # A NaN in a list, or hashes that collide.
            equal &= [repr(a) == repr(b) for a, b in zip(one, other, strict=True)]
    return equal


def windows(rows: Spool, bounds: Interval, size: int) -> Iterator[Interval]:
    """Spans that make up `bounds`, each with about `size` of the sorted rows unless they are tied.

    Equal rows share a timestamp, so two sets can be compared one span at a time.
    """
    start, count = bounds.start, 0
    for table in rows:
        last = int(ts_init(table)[-1])
        if (count := count + table.num_rows) >= size and start <= last < bounds.end:
            yield Interval(start, last)
            start, count = last + 1, 0
    yield Interval(start, bounds.end)


def _of_all(arrays: Iterable[pa.Array], rows: int) -> Hashes:
    keys = np.zeros(rows, np.uint64)
    for array in arrays:
        keys += _of_values(array)
        _scramble(keys)
    return keys


def _of_values(array: pa.Array) -> Hashes:
    """Checksums add up the levels of a book, so size moved between two could leave them equal."""
    if pa.types.is_struct(array.type):
        keys = _of_all(array.flatten(), len(array))
    elif isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if pa.types.is_map(array.type):
            return row_hashes(array)
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        offsets = np.append(0, lengths.cumsum())
        places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        items = _scramble(_of_values(array.flatten()) + (places + 1).view(np.uint64) * ODD)
        keys = np.diff(np.append(np.uint64(0), items.cumsum())[offsets])
    else:
        return row_hashes(array)
    return np.where(array.is_valid().to_numpy(zero_copy_only=False), keys, NULL)


def _scramble(keys: Hashes) -> Hashes:
    for multiplier in (ODD, SCRAMBLE):
        keys ^= keys >> np.uint64(31)
        keys *= multiplier
    return keys
