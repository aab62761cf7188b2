"""Decoding many record batches into one table, a column at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from drydock.catalog.formats.columns import Mask
from drydock.catalog.jobs.promote.ipc.messages import (
    BATCH,
    DICTIONARY,
    Bytes,
    Headers,
    Messages,
    Numbers,
)

MAX_LENGTH = 2**31 - 1


class UnusualError(Exception):
    """Something that Nautilus's writers do not produce. Arrow's own reader must judge it."""


class Decoder:
    def __init__(self, schema: pa.Schema, message: Messages) -> None:
        self._schema = schema
        fields = Headers(message.window, message.headers).tables(1)
        self._ids: list[int] = Headers(message.window, fields.target(4)).number(0, "<i8").tolist()
        self._dictionaries: dict[int, pa.Array] = {}

    def decode(self, messages: Messages) -> pa.Table:
        """Whole messages, which follow those of the call before."""
        batches, updates = messages[messages.kinds == BATCH], messages[messages.kinds == DICTIONARY]
        _expect(len(batches) + len(updates) == len(messages))
        described = Headers(messages.window, updates.headers)
        _expect(not described.number(2, "u1").any())  # A delta.
        ids, values = described.number(0, "<i8"), described.target(1)
        columns = _Columns(batches, batches.headers)
        arrays, latest = [], {}
        for field, key in zip(self._schema, self._ids, strict=True):
            if not pa.types.is_dictionary(field.type):
                arrays.append(columns.take(field.type))
                continue
            own = updates[ids == key]
            versions = _Columns(own, values[ids == key])
            earlier = self._dictionaries.get(key, pa.array([], field.type.value_type))
            entries = pa.concat_arrays([earlier, versions.take(field.type.value_type)])
            sizes = np.append(len(earlier), versions.rows)
            in_force = own.starts.searchsorted(batches.starts)
            indices = columns.take(field.type.index_type)
            first, stop = _offsets(sizes)[in_force], _offsets(sizes)[in_force + 1]
            bounds = np.repeat(first, columns.rows), np.repeat(stop, columns.rows)
            arrays.append(_with_one_dictionary(field.type, indices, entries, *bounds))
            latest[key] = entries.slice(len(entries) - sizes[-1])
        self._dictionaries |= latest
        return pa.Table.from_arrays(arrays, schema=self._schema)


def _with_one_dictionary(
    kind: pa.DataType, indices: pa.Array, entries: pa.Array, first: Numbers, stop: Numbers
) -> pa.Array:
    """`entries` joins many dictionaries, and each row's own runs from `first` to `stop`."""
    _expect(not entries.null_count and not kind.ordered)
    nulls = indices.is_null().to_numpy(zero_copy_only=False) if indices.null_count else None
    places = first + (indices if nulls is None else indices.fill_null(0)).to_numpy().astype(int)
    inside = (places >= first) & (places < stop)
    _expect((inside if nulls is None else inside | nulls).all())
    distinct = entries.dictionary_encode()
    codes = distinct.indices.take(pa.array(places, mask=nulls))
    _expect(len(distinct.dictionary) < 2 ** (kind.index_type.bit_width - 1))
    return pa.DictionaryArray.from_arrays(codes.cast(kind.index_type), distinct.dictionary)


class _Columns:
    """The nodes and buffers of many batches, to be taken in the schema's depth-first order."""

    def __init__(self, messages: Messages, positions: Numbers) -> None:
        self._messages = messages
        headers = Headers(messages.window, positions)
        _expect(not headers.has(3).any())  # Compression.
        self.rows = headers.number(0, "<i8")
        _expect(((self.rows >= 0) & (self.rows <= MAX_LENGTH)).all())
        self._nodes, self._buffers = _pairs(messages, headers, 1), _pairs(messages, headers, 2)

    def take(self, kind: pa.DataType) -> pa.Array:
        return self._array(kind, self.rows) if len(self.rows) else pa.array([], kind)

    def _array(self, kind: pa.DataType, rows: Numbers) -> pa.Array:
        lengths, nulls = next(self._nodes)
        _expect((lengths == rows).all())
        total = int(rows.sum())
        if pa.types.is_null(kind):
            return pa.nulls(total)
        buffers, children = [self._validity(rows, nulls > 0)], None
        if pa.types.is_boolean(kind):
            buffers.append(np.packbits(self._bits(rows), bitorder="little"))
        elif kind in (pa.string(), pa.binary()):
            offsets, spans = self._ragged(rows)
            buffers += [offsets, self._bytes(spans)]
        elif isinstance(kind, pa.ListType):
            offsets, spans = self._ragged(rows)
            buffers.append(offsets)
            children = [self._array(kind.value_type, spans)]
        elif pa.types.is_struct(kind):
            children = [self._array(field.type, rows) for field in kind]
        else:
            _expect(pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType))
            buffers.append(self._bytes(rows * kind.byte_width))
        held = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
        return pa.Array.from_buffers(kind, total, held, children=children)

    def _bytes(self, wanted: Numbers) -> Bytes:
        """So many bytes from the start of each batch's next buffer."""
        offsets, sizes = next(self._buffers)
        starts = self._messages.bodies + offsets
        _expect(((wanted <= sizes) & (starts + sizes <= self._messages.ends)).all())
        return _gather(self._messages.window, starts, wanted)

    def _bits(self, rows: Numbers) -> Bytes:
        sizes = (rows + 7) // 8
        bits = np.unpackbits(self._bytes(sizes), bitorder="little")
        padding = 8 * _offsets(sizes) - _offsets(rows)
        return np.asarray(bits[np.arange(rows.sum()) + np.repeat(padding[:-1], rows)])

    def _validity(self, rows: Numbers, has_nulls: Mask) -> Bytes | None:
        if not has_nulls.any():
            next(self._buffers)
            return None
        bits = self._bits(rows * has_nulls)
        valid = np.ones(rows.sum(), np.uint8)
        valid[np.repeat(has_nulls, rows)] = bits
        return np.packbits(valid, bitorder="little")

    def _ragged(self, rows: Numbers) -> tuple[Bytes, Numbers]:
        """The offsets of the joined column, and how many items each batch adds to it."""
        filled = rows > 0
        counts = (rows + 1) * filled
        stored = self._bytes(4 * counts).view("<i4").astype(np.int64)
        firsts = _offsets(counts)[:-1][filled]
        spans = np.zeros(len(rows), np.int64)
        spans[filled] = stored[firsts + rows[filled]]
        _expect(not stored[firsts].any() and spans.min() >= 0 and spans.sum() <= MAX_LENGTH)
        ends = np.delete(stored + np.repeat(_offsets(spans)[:-1], counts), firsts)
        return np.append(0, ends).astype(np.int32).view(np.uint8), spans


def _pairs(messages: Messages, headers: Headers, field: int) -> Iterator[Numbers]:
    """The items of a vector of nodes or buffers, each as two rows with a column for each batch."""
    starts, counts = headers.vector(field)
    _expect((counts == counts[0]).all() and (starts >= messages.starts).all())
    _expect((starts + 16 * counts <= messages.bodies).all())
    pairs = _gather(messages.window, starts, 16 * counts).view("<i8")
    _expect(((pairs >= 0) & (pairs <= MAX_LENGTH)).all())
    yield from pairs.reshape(len(starts), counts[0], 2).transpose(1, 2, 0)
    raise UnusualError


def _gather(window: Bytes, starts: Numbers, sizes: Numbers) -> Bytes:
    """These slices of the window, joined. Ragged ones are, to Arrow, every other string in it."""
    if not (total := int(sizes.sum())):
        return np.empty(0, np.uint8)
    if (sizes == sizes[0]).all():
        items = np.ndarray(len(window) - sizes[0] + 1, f"V{sizes[0]}", window, strides=(1,))
        return items[starts].view(np.uint8)
    edges = np.column_stack([starts, starts + sizes]).ravel()
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(window)]
    slices = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
    joined = slices.take(np.arange(0, len(edges), 2)).buffers()[2]
    return np.frombuffer(joined, np.uint8, total).copy()  # Arrow reserved half a window for it.


def _offsets(sizes: Numbers) -> Numbers:
    return np.append(0, np.cumsum(sizes))


def _expect(condition: bool | np.bool_) -> None:
    if not condition:
        raise UnusualError
