"""Finding the messages in a window of a stream, and reading their FlatBuffers headers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from drydock.catalog.formats.columns import Mask

Bytes = npt.NDArray[np.uint8]
Numbers = npt.NDArray[np.int64]

CONTINUATION = 0xFFFFFFFF
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"
PREFIX_BYTES = 8
SCHEMA, DICTIONARY, BATCH = 1, 2, 3
VERSIONS = (3, 4)  # Those that the format calls V4 and V5.
MAX_BODY_BYTES = 1 << 40


def numbers_at(window: Bytes, positions: Numbers, layout: str) -> Numbers:
    """A position outside the window gives some number, for the caller's checks to reject."""
    count = len(window) - np.dtype(layout).itemsize + 1
    unaligned = np.ndarray(count, layout, window, strides=(1,))
    return np.asarray(unaligned[positions.clip(0, count - 1)], np.int64)


class Headers:
    """Many FlatBuffers tables of one type. Fields go by their position in Arrow's definitions."""

    def __init__(self, window: Bytes, positions: Numbers) -> None:
        self._window, self._positions = window, positions
        self._vtables = positions - numbers_at(window, positions, "<i4")
        self._vtable_sizes = numbers_at(window, self._vtables, "<u2")

    def _offsets(self, field: int) -> Numbers:
        slot = 4 + 2 * field
        return numbers_at(self._window, self._vtables + slot, "<u2") * (slot < self._vtable_sizes)

    def has(self, field: int) -> Mask:
        return self._offsets(field) > 0

    def number(self, field: int, layout: str) -> Numbers:
        offsets = self._offsets(field)
        return numbers_at(self._window, self._positions + offsets, layout) * (offsets > 0)

    def target(self, field: int) -> Numbers:
        """Where a field that is a table or a vector lies."""
        return _follow(self._window, self._positions + self._offsets(field))

    def vector(self, field: int) -> tuple[Numbers, Numbers]:
        """The position of its first item, and its length."""
        start = self.target(field)
        return start + 4, numbers_at(self._window, start, "<u4") * self.has(field)

    def tables(self, field: int) -> Headers:
        """The items of the first table's vector of tables."""
        start, length = (int(values[0]) for values in self.vector(field))
        return Headers(self._window, _follow(self._window, start + 4 * np.arange(length)))


@dataclass(frozen=True)
class Messages:
    """Positions count from the start of the window."""

    window: Bytes
    kinds: Numbers
    starts: Numbers
    headers: Numbers
    bodies: Numbers
    ends: Numbers

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: slice | Mask | Numbers) -> Messages:
        arrays = (self.kinds, self.starts, self.headers, self.bodies, self.ends)
        return Messages(self.window, *(array[chosen] for array in arrays))


def find_messages(window: Bytes) -> Messages:
    """The unbroken chain of messages from the window's start. The last body may run past it."""
    if len(window) < PREFIX_BYTES:
        return Messages(window, *[np.empty(0, np.int64)] * 5)
    halves = window[: len(window) // 8 * 8].view("<u4")
    marks = np.flatnonzero(halves == CONTINUATION)
    starts = marks[marks % 2 == 0] * 4
    bodies = starts + PREFIX_BYTES + halves[starts // 4 + 1]
    framed = (bodies > starts + PREFIX_BYTES) & (bodies <= len(window))
    starts, bodies = starts[framed], bodies[framed]
    roots = Headers(window, _follow(window, starts + PREFIX_BYTES))
    kinds, sizes = roots.number(1, "u1"), roots.number(3, "<i8")
    plausible = np.isin(roots.number(0, "<i2"), VERSIONS) & (kinds >= SCHEMA) & (kinds <= BATCH)
    plausible &= (sizes >= 0) & (sizes < MAX_BODY_BYTES)
    found = Messages(window, kinds, starts, roots.target(2), bodies, bodies + sizes)[plausible]
    return found[_chain(found.starts, found.ends)]


def _chain(starts: Numbers, ends: Numbers) -> Mask:
    """Values can look like a message, so keep those that the one before leads to."""
    linked = np.zeros(len(starts), np.bool_)
    breaks = np.flatnonzero(ends != np.append(starts[1:], -1))
    position = 0
    while (first := starts.searchsorted(position)) < len(starts) and starts[first] == position:
        last = breaks[breaks.searchsorted(first)]
        linked[first : last + 1] = True
        position = ends[last]
    return linked


def _follow(window: Bytes, positions: Numbers) -> Numbers:
    return positions + numbers_at(window, positions, "<u4")
