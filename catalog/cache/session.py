"""One query's use of the cache: its hits, its downloads, and their record."""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from blake3 import blake3

from drydock.catalog.cache.blocks import Reader, evict, size_limit
from drydock.catalog.database.connection import Row, transaction
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.database.names import name_of
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.identifiers import BAR_TYPE
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.intervals import coverage_of
from drydock.catalog.formats.reader import require_unchanged
from drydock.catalog.storage.store import Entry, Store

BLOCK_BYTES = 4 << 20
UNRECORDED_BYTES = 64 << 20

_log = logging.getLogger("drydock.cache")


class Session:
    """A fault in the cache ends its use, and never fails the query. Threads may share it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.downloaded = self.reused = 0
        self._limit = size_limit()
        self._reader: Reader | None = None
        self._lock = threading.RLock()
        self._turns: dict[str, threading.Lock] = {}
        self._pinned: set[str] = set()
        self._pinned_bytes = 0
        self._unrecorded: dict[str, Row] = {}
        self._hits = self._misses = self._new_bytes = 0
        self._fetch_seconds = 0.0
        if self._limit:
            with self._harmless():
                name_of(store)  # Without a working database, nothing would limit the size.
                self._reader = Reader()

    def read(self, entry: Entry, start: int, stop: int) -> bytes:
        """Bytes of this version of a file, all within one block."""
        index = start // BLOCK_BYTES
        first, last = index * BLOCK_BYTES, min((index + 1) * BLOCK_BYTES, entry.size)
        identity = [self.store.location, entry.path, entry.version, entry.size, first, last]
        key = blake3(json.dumps(identity).encode()).hexdigest(16)
        # Neighbouring row groups share a block, and are read by different threads.
        with self._turns.setdefault(key, threading.Lock()):
            return self._read(key, entry, range(first, last), start, stop)

    def _read(self, key: str, entry: Entry, extent: range, start: int, stop: int) -> bytes:
        first, last = extent.start, extent.stop
        with self._lock:
            reader, again = self._reader, key in self._pinned
            keep = reader is not None and (again or self._pin(reader, key, last - first))
        if reader and (block := reader.load(key)) is not None:
            if not again:
                self._note(key, entry, block, None)
            return block[start - first : stop - first]
        if not keep:  # This query alone has filled the cache.
            first, last = start, stop
        began = time.perf_counter()
        block = self.store.read(entry.path, first, last)
        seconds = time.perf_counter() - began
        if reader and keep:
            require_unchanged(self.store, entry)  # Else these bytes may be another version's.
            with self._harmless():
                reader.save(key, block)
        self._note(key if keep else None, entry, block, seconds)
        return block[start - first : stop - first]

    def close(self) -> None:
        with self._lock, self._harmless():
            reader, self._reader = self._reader, None
            if reader:
                try:
                    self._record()
                finally:
                    reader.close()
                evict(self._limit)

    def _pin(self, reader: Reader, key: str, size: int) -> bool:
        if self._pinned_bytes + size <= self._limit:
            with self._harmless():
                reader.pin(key)
                self._pinned.add(key)
                self._pinned_bytes += size
        return key in self._pinned

    def _note(self, key: str | None, entry: Entry, block: bytes, seconds: float | None) -> None:
        """`seconds` is how long a miss took, and None for a hit."""
        with self._lock:
            if seconds is None:
                self._hits += 1
                self.reused += len(block)
            else:
                self._misses += 1
                self._fetch_seconds += seconds
                self.downloaded += len(block)
            if key:
                self._unrecorded[key] = _describe(self.store, entry, block)
                self._new_bytes += 0 if seconds is None else len(block)
            if self._reader and self._new_bytes >= UNRECORDED_BYTES:
                with self._harmless():
                    self._record()

    def _record(self) -> None:
        """One transaction for many blocks, since each waits for the disk."""
        if not (self._hits or self._misses):
            return
        with transaction() as database:
            bundle, now = name_of(self.store), time.time()
            touch = "UPDATE bundle_cache SET last_accessed = ?, bundle_name = ? WHERE cache_key = ?"
            for key, fields in self._unrecorded.items():
                if not database.execute(touch, [now, bundle, key]).rowcount:
                    BundleMetadata.add_cache_entry(bundle, key, **fields)
            evict(self._limit)
            BundleMetadata.count_cache_use(self._hits, self._misses, self._fetch_seconds)
        self._unrecorded, self._fetch_seconds = {}, 0.0
        self._hits = self._misses = self._new_bytes = 0

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except (DrydockError, OSError) as error:
            _log.warning("Reading %s without the cache: %s", self.store.uri, error)
            with self._lock, suppress(OSError):
                reader, self._reader = self._reader, None
                if reader:
                    reader.close()


def _describe(store: Store, entry: Entry, block: bytes) -> Row:
    directory, coverage = unquote(entry.directory.rpartition("/")[2]), coverage_of(entry.path)
    bars = BAR_TYPE.fullmatch(directory)
    fields: Row = {
        "bundle_path": f"{store.uri}/{entry.path}",
        "size_bytes": len(block),
        "symbols": [bars[1] if bars else directory],
        "frequency": f"{bars[2]}-{bars[3]}" if bars else entry.path.split("/")[1],
    }
    if coverage:
        fields |= {"start": coverage.start // SECOND, "end": coverage.end // SECOND}
    with suppress(pa.ArrowException, OSError):  # Only a file's last block has its footer.
        fields["row_count"] = pq.read_metadata(pa.BufferReader(block)).num_rows
    return fields
