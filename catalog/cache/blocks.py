"""The cache's files on disk, and which of them must go.

cache/blocks/<key>           up to 4 MiB of one version of one remote file, then its hash
cache/readers/<id>           the keys that a reader is using, one a line
cache/readers/<id>.lock      held while that reader lives
"""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from blake3 import blake3
from filelock import FileLock, Timeout

from drydock.catalog.database.connection import rows, transaction
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.home import drydock_home
from drydock.catalog.storage import mounts

SIZE_VARIABLE = "DRYDOCK_CACHE_SIZE"
DEFAULT_SIZE = "10GB"
SIZE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
HASH_BYTES = 32
IDLE_READER_SECONDS = 86_400
KEY = re.compile(r"[0-9a-f]{32}")


def size_limit() -> int:
    return parse_size(os.environ.get(SIZE_VARIABLE) or DEFAULT_SIZE, SIZE_VARIABLE)


def parse_size(text: str, setting: str) -> int:
    if (match := re.fullmatch(r"([0-9]{1,15}) ?([kmgt]?)b?", text.strip().lower())) is None:
        raise RefusedError(f"{setting} is {text!r}. Give a whole size such as 500MB or 20GB, or 0.")
    return int(match[1]) * SIZE_UNITS[match[2]]


def cache_directory() -> Path:
    return drydock_home() / "cache"


class Reader:
    """One user of the cache. No process evicts a block that it has pinned, until it is closed."""

    def __init__(self) -> None:
        self._blocks, readers = cache_directory() / "blocks", cache_directory() / "readers"
        for directory in (self._blocks, readers):
            directory.mkdir(parents=True, exist_ok=True)
        self._pins = readers / secrets.token_hex(8)
        self._lock = _lock_of(self._pins)
        self._lock.acquire()

    def pin(self, key: str) -> None:
        with self._pins.open("a", encoding="ascii") as pins:
            pins.write(f"{key}\n")

    def load(self, key: str) -> bytes | None:
        """None if the block is absent or damaged."""
        with suppress(OSError):
            stored = (self._blocks / key).read_bytes()
            if blake3(content := stored[:-HASH_BYTES]).digest() == stored[-HASH_BYTES:]:
                return content
        return None

    def save(self, key: str, content: bytes) -> None:
        partial = self._blocks / f"{key}.{secrets.token_hex(4)}"
        try:
            partial.write_bytes(content + blake3(content).digest())
            partial.replace(self._blocks / key)
        finally:
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        self._pins.unlink(missing_ok=True)
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)


def pinned() -> set[str]:
    """The keys that live readers are using. What dead ones left is cleared away."""
    keys: set[str] = set()
    for pins in (cache_directory() / "readers").glob("?" * 16):
        with suppress(FileNotFoundError):
            if not _clear_if_dead(pins):
                keys.update(pins.read_text(encoding="ascii").split())
    return keys


def _clear_if_dead(pins: Path) -> bool:
    # On a shared mount the lock is granted even while a reader on another machine holds it.
    if time.time() - pins.stat().st_mtime < IDLE_READER_SECONDS and not mounts.is_on_own_disk(pins):
        return False
    try:
        with (lock := _lock_of(pins)):
            pins.unlink(missing_ok=True)
    except Timeout:
        return False
    Path(lock.lock_file).unlink(missing_ok=True)
    return True


def evict(limit: int) -> None:
    """Remove the least recently used blocks until the cache is within `limit` bytes."""
    with transaction():
        if (excess := BundleMetadata.get_cache_size() - limit) > 0:
            remove(least_used(excess))


def least_used(excess: int, bundle: str | None = None) -> dict[str, int]:
    """The sizes, by key, of the entries that would go to free `excess` bytes."""
    chosen, in_use = {}, pinned()
    sql = """SELECT cache_key, size_bytes FROM bundle_cache
        WHERE :name IS NULL OR bundle_name = :name ORDER BY last_accessed, rowid"""
    for row in rows(sql, {"name": bundle}):
        if excess > 0 and row["cache_key"] not in in_use:
            chosen[row["cache_key"]] = row["size_bytes"]
            excess -= row["size_bytes"]
    return chosen


def remove(keys: Iterable[str]) -> None:
    with transaction() as database:
        for key in keys:
            if KEY.fullmatch(key):  # An entry that a caller added has no file here.
                with explaining_storage(path := cache_directory() / "blocks" / key):
                    path.unlink(missing_ok=True)
            database.execute("DELETE FROM bundle_cache WHERE cache_key = ?", [key])


def remove_strays() -> None:
    """Blocks that the database does not list: those of a killed reader, or a forgotten bundle."""
    with transaction(), explaining_storage(blocks := cache_directory() / "blocks"):
        found = list(blocks.glob("*"))
        kept = pinned() | {row["cache_key"] for row in rows("SELECT cache_key FROM bundle_cache")}
        for path in found:
            if path.stem not in kept:
                path.unlink(missing_ok=True)


def _lock_of(pins: Path) -> FileLock:
    return FileLock(pins.with_suffix(".lock"), timeout=0, thread_local=False)
