"""Holding rows between steps: in memory up to a budget, and on disk past it."""

from __future__ import annotations

import secrets
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from drydock.catalog.errors import explaining_storage
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.intervals import Interval, hull

MEMORY_BUDGET = 256 << 20
SORT_BYTES = 64 << 20
SAMPLES_PER_PART = 256


class Workspace:
    """A run's unfinished files, and the memory budget that its spools share."""

    def __init__(self, directory: Path, budget: int = MEMORY_BUDGET) -> None:
        self.directory = directory
        self.budget = budget
        self._held = 0
        self._counting = threading.RLock()

    def new_path(self) -> Path:
        with explaining_storage(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
        return self.directory / f"{secrets.token_hex(8)}.tmp"

    def reserve(self, owner: object, size: int) -> bool:
        """Take `size` bytes of the budget for as long as `owner` lives, if they are left."""
        with self._counting:
            if self._held + size > self.budget:
                return False
            self._held += size
        weakref.finalize(owner, self._release, size)
        return True

    def _release(self, size: int) -> None:
        with self._counting:
            self._held -= size


@contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    """For work that holds no lock, and so may not spill into the catalog's own scratch."""
    with TemporaryDirectory(prefix="drydock-") as directory:
        yield Workspace(Path(directory))


class _Part:
    def __init__(self, table: pa.Table, workspace: Workspace, size: int | None) -> None:
        times = ts_init(table)
        self.in_order = not (times[1:] < times[:-1]).any()
        least, greatest = (times[0], times[-1]) if self.in_order else (times.min(), times.max())
        self.span = Interval(int(least), int(greatest))
        self.rows: int = table.num_rows
        self.size: int = table.nbytes if size is None else size
        self._table = table
        if not workspace.reserve(self, self.size):
            self._table, self._path = None, workspace.new_path()
            weakref.finalize(self, self._path.unlink, missing_ok=True)
            with (
                explaining_storage(self._path),
                pa.OSFile(bytes(self._path), "wb") as file,
                pa.ipc.new_stream(file, table.schema) as stream,
            ):
                stream.write_table(table)

    def load(self) -> pa.Table:
        if self._table is not None:
            return self._table
        with explaining_storage(self._path), pa.OSFile(bytes(self._path)) as file:
            return pa.ipc.open_stream(file).read_all()


class Spool:
    """Tables of one schema, to be read any number of times. Dropping it frees their space."""

    def __init__(self, workspace: Workspace, tables: Iterable[pa.Table] = ()) -> None:
        self.workspace = workspace
        self.rows = 0
        self.span: Interval | None = None
        self.in_order = True
        self._parts: list[_Part] = []
        for table in tables:
            self.append(table)

    @classmethod
    def joined(cls, spools: Sequence[Spool]) -> Spool:
        """One after another, without copying. If only one has rows, it is that one."""
        filled = [spool for spool in spools if spool.rows] or spools[:1]
        if len(filled) == 1:
            return filled[0]
        joined = cls(filled[0].workspace)
        for spool in filled:
            for part in spool._parts:
                joined._add(part)
        return joined

    def append(self, table: pa.Table, size: int | None = None) -> None:
        """A `size` in bytes spares measuring it, which costs much beside a small table's work."""
        if table.num_rows:
            self._add(_Part(table, self.workspace, size))

    def _add(self, part: _Part) -> None:
        self.in_order &= part.in_order and (self.span is None or self.span.end <= part.span.start)
        self.span = hull([self.span, part.span]) if self.span else part.span
        self.rows += part.rows
        self._parts.append(part)

    def between(self, bounds: Interval) -> Spool:
        """The rows of a sorted spool that lie within `bounds`. If that is all, it is this one."""
        if self.span is None or bounds.covers(self.span):
            return self
        inside = Spool(self.workspace)
        for part in self._parts:
            if bounds.covers(part.span):
                inside._add(part)
            elif bounds.intersects(part.span):
                table = part.load()
                times = ts_init(table)
                first = int(times.searchsorted(max(bounds.start, part.span.start)))
                stop = int(times.searchsorted(min(bounds.end, part.span.end), "right"))
                inside.append(table.slice(first, stop - first))
        return inside

    def __iter__(self) -> Iterator[pa.Table]:
        return (part.load() for part in self._parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self._parts)

    def sorted(self) -> Spool:
        """In `ts_init` order. Rows with equal `ts_init` keep the order they were appended in."""
        return self if self.in_order else Spool(self.workspace, self._sorted_tables())

    def _sorted_tables(self) -> Iterator[pa.Table]:
        if self.in_order:
            yield from self
        elif self.size <= SORT_BYTES:
            table = pa.concat_tables(self)
            yield table.take(np.argsort(ts_init(table), kind="stable"))
        else:
            buckets = self._buckets()
            while buckets:
                yield from buckets.pop(0)._sorted_tables()

    def _buckets(self) -> list[Spool]:
        """The rows by ranges of time. Each pivot has its own bucket, so the others must shrink."""
        stride = max(1, self.rows // (SAMPLES_PER_PART * len(self._parts)))
        sample = np.sort(np.concatenate([ts_init(table)[::stride].copy() for table in self]))
        count = 2 * self.size // SORT_BYTES
        pivots = sample[np.arange(1, count + 1) * len(sample) // (count + 1)]
        edges = np.union1d(pivots - 1, pivots)
        buckets = [Spool(self.workspace) for _ in range(len(edges) + 1)]
        for table in self:
            places = np.searchsorted(edges, ts_init(table))
            for place in np.unique(places):
                buckets[place].append(table.take(np.flatnonzero(places == place)))
        return buckets
