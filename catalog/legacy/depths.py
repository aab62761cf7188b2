"""Ten-level depths, whose slots become lists of the levels that are occupied."""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import Slots
from drydock.catalog.formats.columns import DECIMAL, LEVEL, LEVELS, Mask, true_rows, words
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import cast_for
from drydock.catalog.legacy.raws import is_raw
from drydock.catalog.legacy.second_reading import reread_decimals
from drydock.catalog.legacy.shape import Derived, Shape, SourceRows

SLOTS = range(10)
SIDES = ("bid", "ask")
PARTS = tuple(field.name for field in LEVEL)


def _slots(batch: SourceRows, side: str, part: str) -> list[pa.Array | None]:
    """A part of each slot, whether the file keeps it flat, in a list of ten, or not at all."""
    schema, listed = batch.table.schema, f"{side}_{part}"

    def slot(index: int) -> pa.Array | None:
        if schema.get_field_index(flat := f"{listed}_{index}") >= 0:
            return batch.column(flat)
        if schema.get_field_index(listed) >= 0:
            return pc.list_element(batch.column(listed), index)
        return None

    return [*map(slot, SLOTS)]


@lru_cache(maxsize=4)  # Batches are mostly of one length, so they can share these.
def _zeros(kind: pa.DataType, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(0, kind), count)


def _interleaved(batch: SourceRows, side: str, field: pa.Field) -> pa.Array:
    """One part of every slot, row by row. Undefined values are null, and absent ones zero."""
    stored, rows = _slots(batch, side, field.name), batch.table.num_rows
    if all(slot is None for slot in stored):
        return _zeros(field.type, rows * len(SLOTS))
    slots = [_zeros(field.type, rows) if slot is None else _cast(slot, field) for slot in stored]
    width = field.type.byte_width
    # Sixteen bytes move fastest as a complex number. Nothing computes with them.
    layout = np.dtype(np.complex128 if width == 16 else f"u{width}")
    buffer = pa.allocate_buffer(rows * len(slots) * width)  # Arrow's pool reuses its pages.
    values = np.frombuffer(buffer, layout).reshape(rows, len(slots))
    for index, slot in enumerate(slots):
        values[:, index] = np.frombuffer(slot.buffers()[1], layout, rows, slot.offset * width)
    validity = None
    if any(slot.null_count for slot in slots):
        valid = np.column_stack([true_rows(slot.is_valid()) for slot in slots])
        validity = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(field.type, values.size, [validity, buffer])


def _cast(slot: pa.Array, field: pa.Field) -> pa.Array:
    return (cast_for(slot.type, field) or pa.Array.cast)(slot)


def _levels(side: str, batch: SourceRows) -> pa.Array:
    price, size, count, order_id = (_interleaved(batch, side, field) for field in LEVEL)
    occupied = _is_set(size)
    if price.null_count:
        occupied &= true_rows(price.is_valid())
    parts = [price, size, _or_zero(count), _or_zero(order_id)]
    offsets = np.arange(0, len(price) + 1, len(SLOTS), dtype=np.int32)
    if not occupied.all():
        lost = np.count_nonzero((_is_set(price) | _is_set(size)) & ~occupied)
        detail = f"{side} levels that lack a price or a size, which Nautilus 2.x leaves out"
        batch.alterations.note(Altered.DROPPED, detail, int(lost))
        parts = [part.filter(occupied) for part in parts]
        np.cumsum(occupied.reshape(-1, len(SLOTS)).sum(axis=1), out=offsets[1:])
    levels = pa.StructArray.from_arrays(parts, fields=list(LEVEL))
    return pa.ListArray.from_arrays(pa.array(offsets), levels, type=LEVELS)


def _or_zero(numbers: pa.Array) -> pa.Array:
    return numbers.fill_null(0) if numbers.null_count else numbers


def _is_set(values: pa.Array) -> Mask:
    halves = words(values, 2)
    is_set: Mask = (halves[::2] | halves[1::2]) != 0
    return is_set & true_rows(values.is_valid()) if values.null_count else is_set


def _second_reading(side: str, batch: SourceRows) -> Slots:
    fields, occupancy = [], []
    for price, size, *numbers in zip(*(_slots(batch, side, part) for part in PARTS), strict=True):
        price, size = reread_decimals(price, "price"), reread_decimals(size, "size")
        halves = words(size, 2)
        occupied = np.logical_or(halves[::2], halves[1::2])
        for measures in (price, size):
            if measures.null_count:
                occupied &= true_rows(measures.is_valid())
        fields.append([price, size, *(None if n is None else _or_zero(n) for n in numbers)])
        occupancy.append(occupied)
    return Slots(fields, occupancy)


def _is_measure(arrow_type: pa.DataType) -> bool:
    return is_raw(arrow_type) or arrow_type == DECIMAL


def _is_ten_measures(arrow_type: pa.DataType) -> bool:
    is_ten = pa.types.is_fixed_size_list(arrow_type) and arrow_type.list_size == len(SLOTS)
    return bool(is_ten and _is_measure(arrow_type.value_type))


def _side(side: str) -> Derived:
    listed = [f"{side}_{part}" for part in PARTS]
    flat = [f"{name}_{index}" for name in listed for index in SLOTS]
    return Derived(listed + flat, partial(_levels, side), partial(_second_reading, side))


DEPTH = FAMILIES["OrderBookDepth"]
MEASURES = [f"{side}_{part}" for side in SIDES for part in ("price", "size")]
LISTS = {f"{side}s": _side(side) for side in SIDES}

SHAPES = [
    Shape(DEPTH),
    Shape(
        DEPTH,
        requires={f"{name}_{index}": _is_measure for name in MEASURES for index in SLOTS},
        derived=LISTS,
    ),
    Shape(DEPTH, requires=dict.fromkeys(MEASURES, _is_ten_measures), derived=LISTS),
]
