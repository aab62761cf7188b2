"""A 64-bit key for each row, equal wherever and however the same values are stored.

Promotion records keep keys and hashes of them, so a release must not change them.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import NULL, ODD, Hashes, row_hashes
from drydock.catalog.formats.columns import whole

SCRAMBLE = np.uint64(0xBF58476D1CE4E5B9)


def row_keys(table: pa.Table) -> Hashes:
    return _of_all((whole(table[name]) for name in sorted(table.column_names)), table.num_rows)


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
