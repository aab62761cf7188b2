"""What every store behind HTTP has in common."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.home import drydock_home
from drydock.catalog.storage import ranges
from drydock.catalog.storage.address import Address
from drydock.catalog.storage.lease import try_lease
from drydock.catalog.storage.retries import BeyondEndError, Diagnosis, UnsupportedError, retrying
from drydock.catalog.storage.secrets import scrub_client_logs
from drydock.catalog.storage.store import STATE, Entry, Lock, Store

T = TypeVar("T")

CONNECTIONS = 64


class RemoteStore(Store):
    """Subclasses make single attempts on keys: paths from the top of the bucket or server."""

    concurrency = 32

    def __init__(self, address: Address, container: tuple[str, ...]) -> None:
        self.uri = str(address)
        self._location = (*container, *address.base)
        self._root = "".join(f"{part}/" for part in address.base)
        scrub_client_logs()

    @property
    def location(self) -> tuple[str, ...]:
        return self._location

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            if stop is not None and stop <= start:  # HTTP cannot ask for an empty range.
                return self.read(path, start, start + 1)[:0]
            return self._request(path, lambda key: self._get(key, start, stop))
        except BeyondEndError:
            return b""

    def open(self, entry: Entry) -> pa.NativeFile:
        if entry.size <= ranges.BLOCK_BYTES:
            return pa.BufferReader(self.read(entry.path))
        return pa.PythonFile(ranges.RangedFile(self, entry), mode="r")

    def try_lock(self, directory: str = STATE) -> Lock | None:
        try:
            return try_lease(self, f"{directory}/lease")
        except UnsupportedError as error:
            raise RefusedError(
                f"{self.uri}: the server has no create-only writes, so two writers could "
                f"overwrite each other's data. {error}"
            ) from None

    def scratch(self) -> Path:
        name = hashlib.sha256("/".join(self.location).encode()).hexdigest()[:24]
        return drydock_home() / "work" / name

    def _key(self, path: str) -> str:
        # Clients and servers resolve these, and would reach some other file.
        if path and not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise StorageError(f"{self.uri}/{path} has an empty or dot segment. Rename it.")
        return self._root + path

    def _request(self, path: str, attempt: Callable[[str], T]) -> T:
        """`attempt(key)`, with retries, raising only `StorageError`s that hold no secret."""
        key = self._key(path)
        return retrying(f"{self.uri}/{path}".rstrip("/"), lambda: attempt(key), self._diagnose)

    @abstractmethod
    def _get(self, key: str, start: int, stop: int | None) -> bytes: ...

    @abstractmethod
    def _diagnose(self, error: Exception) -> Diagnosis: ...


def range_header(start: int, stop: int | None) -> dict[str, str]:
    if not start and stop is None:
        return {}
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
