"""A large remote file, read through a few big blocks."""

import io
from functools import lru_cache

from drydock.catalog.errors import StorageError
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

BLOCK_BYTES = 8 << 20
# Parquet is read a column at a time, from several places at once.
BLOCKS_KEPT = 12
BLOCKS_AT_ONCE = 4


class RangedFile(io.RawIOBase):
    def __init__(self, store: Store, entry: Entry) -> None:
        def fetch(index: int) -> memoryview:
            start = index * BLOCK_BYTES
            stop = min(start + BLOCK_BYTES, entry.size)
            block = store.read(entry.path, start, stop)
            # Blocks of two versions must never be joined. Not every server honours If-Match.
            if len(block) != stop - start or store.stat(entry.path) != entry:
                raise StorageError(
                    f"{store.uri}/{entry.path} changed while it was being read. "
                    "Stop whatever is writing to it, then run again."
                )
            return memoryview(block)

        self._block = lru_cache(BLOCKS_KEPT)(fetch)
        self._size = entry.size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(start + size, self._size)
        if stop <= start:
            return b""

        def piece(index: int) -> memoryview:
            offset = index * BLOCK_BYTES
            return self._block(index)[max(start - offset, 0) : stop - offset]

        indexes = range(start // BLOCK_BYTES, (stop - 1) // BLOCK_BYTES + 1)
        content = b"".join(ordered_map(piece, indexes, min(len(indexes), BLOCKS_AT_ONCE)))
        self._position = stop
        return content

    def close(self) -> None:
        self._block.cache_clear()
        super().close()
