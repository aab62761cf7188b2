"""A remote catalog whose data files are read through the cache."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pyarrow as pa

from drydock.catalog.cache.session import BLOCK_BYTES, Session
from drydock.catalog.errors import StorageError
from drydock.catalog.formats.families import DATA
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.ranges import BLOCKS_AT_ONCE, RangedFile
from drydock.catalog.storage.store import Entry, Store


class CachedStore(Store):
    """For reading only. Listings always come from the store, so a hit is the current version."""

    def __init__(self, store: Store) -> None:
        self.uri, self.concurrency = store.uri, store.concurrency
        self.session = Session(store)
        self.close = weakref.finalize(self, self.session.close)
        self._store = store
        self._listed: dict[str, Entry] = {}

    @property
    def location(self) -> tuple[str, ...]:
        return self._store.location

    def files(self, directory: str = "") -> list[Entry]:
        found = self._store.files(directory)
        data = (entry for entry in found if entry.path.startswith(f"{DATA}/") and entry.version)
        self._listed.update({entry.path: entry for entry in data})
        return found

    def directories(self, directory: str = "") -> list[str]:
        return self._store.directories(directory)

    def stat(self, path: str) -> Entry | None:
        return self._store.stat(path)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if (entry := self._listed.get(path)) is None:
            return self._store.read(path, start, stop)
        end = entry.size if stop is None else min(stop, entry.size)

        def part(first: int) -> bytes:
            return self.session.read(entry, max(first, start), min(first + BLOCK_BYTES, end))

        firsts = range(start - start % BLOCK_BYTES, end, BLOCK_BYTES) if start < end else ()
        return b"".join(ordered_map(part, firsts, min(len(firsts), BLOCKS_AT_ONCE)))

    def open(self, entry: Entry) -> pa.NativeFile:
        if entry.size <= BLOCK_BYTES:
            return pa.BufferReader(self.read(entry.path))
        return pa.PythonFile(RangedFile(self, entry), mode="r")

    def _read_only(self, *_: object, **__: object) -> NoReturn:
        raise StorageError(f"{self.uri} cannot be changed through the cache.")

    create = replace = copy = delete = try_lock = _read_only

    def scratch(self) -> Path:
        return self._store.scratch()


@contextmanager
def through_cache(store: Store) -> Iterator[Store]:
    """A local catalog is read as it is."""
    if isinstance(store, LocalStore):
        yield store
        return
    cached = CachedStore(store)
    try:
        yield cached
    finally:
        cached.close()
