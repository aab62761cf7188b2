"""Some consecutive rows of a file, while they are judged and turned into Nautilus's columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.source import ImportSource
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import DECIMAL, LEVEL, LEVELS, Mask, true_rows, words
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.fixed_point import nearest, off_step, out_of_range
from drydock.catalog.formats.rules import ENUM_NAMES

ZERO = pa.scalar(0, DECIMAL)
Columns = dict[str, Any]


class Block:
    def __init__(self, source: ImportSource, places: Integers) -> None:
        self.source, self.places = source, places
        self.good = np.ones(len(places), bool)

    def reject(self, rows: Mask, cause: str, shown: pa.Array | None = None) -> None:
        """`cause` has a `{}` for the row's value in `shown`."""
        found = np.flatnonzero(rows & self.good)
        values = ("" if shown is None else str(shown[i].as_py())[:60] for i in found)
        self.source.reject(self.places[found], map(cause.format, values))
        self.good[found] = False

    def leave_out(self, rows: Mask, what: str) -> None:
        self.source.tallies[f"{what}, left out"] += int(np.count_nonzero(rows & self.good))
        self.good &= ~rows

    def measured(self, values: pa.Array, kind: str, rounding: bool = True) -> pa.Array:
        """Prices or sizes that Nautilus can hold, at the precision that the user gave, if any."""
        if len(beyond := out_of_range(values, kind)):
            wrong = np.zeros(len(values), bool)
            wrong[beyond] = True
            self.reject(wrong, f"the {kind} {{}} is beyond what Nautilus holds", values)
            values = pc.if_else(wrong, ZERO, values)
        places = getattr(self.source.options, f"{kind}_precision") if rounding else None
        if places is None or not len(moved := off_step(values, places)):
            return values
        self.source.tallies[f"{kind.capitalize()}s rounded to {places} places"] += len(moved)
        rounded = nearest(values, places)
        cause = f"a {kind} would round to 0: raise --{kind}-precision"
        self.reject(is_zero(rounded) & ~is_zero(values), cause)
        return rounded

    def table(self, family: Family, columns: Columns, rows: Mask | None = None) -> pa.Table:
        """The good `rows`, with each one's `place`. Columns that the family lacks come last."""
        kinds = dict(zip(family.columns.names, family.columns.types, strict=True))
        arrays = {}
        for name in [*kinds, *(it for it in columns if it not in kinds)]:
            values = columns.get(name, np.zeros(len(self.good), np.uint8))
            if names := ENUM_NAMES.get((family.name, name)):
                values = enum(values, names)
            arrays[name] = pa.array(values) if isinstance(values, np.ndarray) else values
            if name in kinds and arrays[name].type != kinds[name]:
                arrays[name] = arrays[name].cast(kinds[name])
        table = pa.table(arrays | {"place": self.places})
        kept = self.good if rows is None else self.good & rows
        return table if kept.all() else table.filter(kept)


def enum(codes: npt.NDArray[Any], names: Sequence[str | None]) -> pa.Array:
    """`codes` are positions in one of `ENUM_NAMES`, whose first may be unused."""
    known = [name for name in names if name]
    indices = np.maximum(codes.astype(np.int8) - (len(names) - len(known)), 0)
    return pa.DictionaryArray.from_arrays(indices, known, safe=False)


def is_zero(values: pa.Array) -> Mask:
    halves = words(values, 2)
    zero: Mask = (halves[::2] | halves[1::2]) == 0
    return zero


def side_of_book(levels: Sequence[Mapping[str, Any]], present: Sequence[Mask]) -> pa.Array:
    """A list for each row, from the columns `price`, `size` and `count` of each level."""
    held = np.stack(present, axis=1)
    row, level = np.nonzero(held)
    order = level * len(held) + row
    price, size = (
        pa.concat_arrays([it[k] for it in levels]).take(order) for k in ("price", "size")
    )
    count = np.concatenate([it["count"] for it in levels])[order]
    items = pa.StructArray.from_arrays(
        [price, size, pa.array(count), pa.array(np.zeros(len(order), np.uint64))], fields=LEVEL
    )
    offsets = np.append(0, held.sum(axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, LEVELS)


def by_key(keys: pa.Array, table: pa.Table) -> Iterator[tuple[Any, pa.Table]]:
    """The rows of each key, in their order."""
    if len(keys) and keys[1:].equals(keys[:-1]):
        yield keys[0].as_py(), table
    elif len(keys):
        coded = keys.dictionary_encode()
        codes = coded.indices.to_numpy()
        order, ends = codes.argsort(kind="stable"), np.bincount(codes).cumsum()
        for key, rows in zip(coded.dictionary.to_pylist(), np.split(order, ends[:-1]), strict=True):
            yield key, table.take(rows)


def is_blank(cells: pa.Array) -> Mask:
    return true_rows(pc.equal(pc.binary_length(cells), 0))
