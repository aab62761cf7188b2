"""What S3, Google Cloud Storage and Azure Blob Storage have in common."""

import secrets
import shutil
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from drydock.catalog.errors import (
    AlreadyExistsError,
    MissingError,
    StorageError,
    TransientError,
    explaining_storage,
)
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage import ranges
from drydock.catalog.storage.address import Address
from drydock.catalog.storage.lease import probe_path
from drydock.catalog.storage.remote import RemoteStore
from drydock.catalog.storage.store import Content, Entry

T = TypeVar("T")

PART_BYTES = 8 << 20
MOST_PARTS = 10_000
PARTS_AT_ONCE = 8
LARGEST_COPY_BYTES = 5 << 30
STAMP = "drydock"
"""The metadata key of a random value that tells one create-only write from every other."""


@dataclass(frozen=True, slots=True)
class Page:
    """Part of a listing, by key."""

    files: list[Entry]
    prefixes: list[str]
    next_token: str | None


class BucketStore(RemoteStore):
    def __init__(self, address: Address, container: tuple[str, ...]) -> None:
        super().__init__(address, container)
        self._connected: Any = None
        self._connecting = threading.Lock()
        self._copies_safely: bool | None = None
        self._probing = threading.Lock()
        self._parts_in_memory = threading.Semaphore(PARTS_AT_ONCE)

    def files(self, directory: str = "") -> list[Entry]:
        listed = [file for page in self._pages(directory, delimiter=None) for file in page.files]
        folders = {folder for path in {f.directory for f in listed} for folder in _lineage(path)}
        return sorted(
            (
                self._relative(file)
                for file in listed
                # Consoles, Hadoop and FUSE mounts mark folders with empty objects.
                if file.size or not (file.path.endswith(("/", "_$folder$")) or file.path in folders)
            ),
            key=lambda file: file.path,
        )

    def directories(self, directory: str = "") -> list[str]:
        prefixes = (p for page in self._pages(directory, delimiter="/") for p in page.prefixes)
        return sorted({prefix.split("/")[-2] for prefix in prefixes} - {""})

    def stat(self, path: str) -> Entry | None:
        with suppress(MissingError):
            if path and (entry := self._request(path, self._head)[0]):
                return self._relative(entry)
        return None

    def create(self, path: str, content: Content) -> None:
        with explaining_storage(content if isinstance(content, Path) else path):
            if isinstance(content, Path) and content.stat().st_size <= PART_BYTES:
                content = content.read_bytes()
        with self._stamping(path) as stamp:
            if isinstance(content, bytes):
                self._request(path, partial(self._put, content=content, stamp=stamp))
            elif self.stat(path):  # Spare the upload. Some servers check only single requests.
                raise AlreadyExistsError(
                    f"{self.uri}/{path} already exists. Check that nothing else is writing there."
                )
            else:
                self._upload(path, content, stamp)

    def replace(self, path: str, content: bytes) -> None:
        self._request(path, lambda key: self._put(key, content, stamp=None))

    def copy(self, source: str, target: str) -> None:
        entry = self.stat(source)
        if entry is None:
            raise MissingError(
                f"{self.uri}/{source} is missing. Check that nothing else is moving files."
            )
        if entry.size <= LARGEST_COPY_BYTES and self._server_copies_safely():
            self._copy_on_server(source, target)
        elif entry.size <= PART_BYTES:
            self.create(target, self.read(source))
        else:
            with explaining_storage(self.scratch()):
                self.scratch().mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=self.scratch()) as folder:
                    relayed = Path(folder, "copy")
                    with self.open(entry) as remote, relayed.open("wb") as local:
                        shutil.copyfileobj(remote, local, ranges.BLOCK_BYTES)
                    self.create(target, relayed)

    def delete(self, path: str) -> None:
        with suppress(MissingError):
            self._request(path, self._delete)

    @property
    def _client(self) -> Any:
        """Made on first use, since finding credentials can take requests of its own."""
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def _relative(self, entry: Entry) -> Entry:
        return Entry(entry.path.removeprefix(self._root), entry.size, entry.version, entry.modified)

    def _pages(self, directory: str, delimiter: str | None) -> Iterator[Page]:
        def list_page(key: str, token: str | None) -> Page:
            return self._list(f"{key}/" if directory else key, delimiter, token)

        token = None
        while True:
            try:
                page = self._request(directory, partial(list_page, token=token))
            except MissingError:
                raise StorageError(
                    f"{self.uri}: the bucket or container does not exist. "
                    "Check its name and the endpoint, or create it."
                ) from None
            yield page
            if not (token := page.next_token):
                return

    @contextmanager
    def _stamping(self, path: str) -> Iterator[str]:
        """If a write lands and its reply is lost, the retry fails. The stamp shows who won."""
        stamp = secrets.token_hex(16)
        try:
            yield stamp
        except (AlreadyExistsError, MissingError):
            with suppress(MissingError):
                if self._request(path, self._head)[1] == stamp:
                    return
            raise

    def _copy_on_server(self, source: str, target: str) -> None:
        with self._stamping(target) as stamp:
            self._request(target, lambda key: self._copy(self._key(source), key, stamp))
        self._await_copy(target)

    def _await_copy(self, path: str) -> None:
        """Return once the copy at `path` is whole. On most stores it is as soon as it exists."""

    def _server_copies_safely(self) -> bool:
        """Many servers that enforce create-only on uploads ignore or reject it on copies."""
        with self._probing:
            if self._copies_safely is None:
                source, target = probe_path(), probe_path()
                self.create_all([(source, b"source"), (target, b"target")])
                try:
                    self._copy_on_server(source, target)
                    self._copies_safely = False
                except TransientError:
                    raise
                except StorageError as error:
                    self._copies_safely = isinstance(error, AlreadyExistsError)
                finally:
                    self.delete(source)
                    self.delete(target)
            return self._copies_safely

    def _send_parts(self, path: str, file: Path, send: Callable[[str, int, bytes], T]) -> list[T]:
        """`send(key, number, bytes)` for each part of `file`. Each is retried on its own."""
        size = file.stat().st_size
        part_bytes = max(PART_BYTES, -(-size // MOST_PARTS))

        def send_part(start: int) -> T:
            with self._parts_in_memory:
                with explaining_storage(file), file.open("rb") as opened:
                    opened.seek(start)
                    part = opened.read(part_bytes)
                return self._request(path, lambda key: send(key, start // part_bytes + 1, part))

        return list(ordered_map(send_part, range(0, size, part_bytes), PARTS_AT_ONCE))

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page: ...

    @abstractmethod
    def _head(self, key: str) -> tuple[Entry | None, str | None]:
        """The object, unless it is a folder, and its stamp."""

    @abstractmethod
    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        """Create-only if there is a stamp."""

    @abstractmethod
    def _upload(self, path: str, file: Path, stamp: str) -> None:
        """Create an object from a large file, in bounded memory. Does its own retries."""

    @abstractmethod
    def _copy(self, source: str, target: str, stamp: str) -> None:
        """Create-only."""

    @abstractmethod
    def _delete(self, key: str) -> None: ...


def _lineage(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
