"""S3, Google Cloud Storage and Azure Blob Storage, through s3fs, gcsfs and adlfs.

Only the file systems' `*_file` calls take names literally, and only those are used. Listings,
copies and parts go through each one's raw call: its own `ls` and `info` cannot tell a missing
bucket from an empty one, `cp_file` drops conditions, and `put_file` cannot retry one part.
"""

import secrets
import shutil
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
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
from drydock.catalog.storage.store import STATE, Content, Entry

T = TypeVar("T")

PART_BYTES = 8 << 20
MOST_PARTS = 10_000
PARTS_AT_ONCE = 8
LARGEST_COPY_BYTES = 5 << 30
STAMP = "drydock"
"""The metadata key of a random value that tells one create-only write from every other."""
UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}


@dataclass(frozen=True, slots=True)
class Page:
    """Part of a listing, by key."""

    files: list[Entry]
    prefixes: list[str]
    next_token: str | None


@dataclass(frozen=True, slots=True)
class Head:
    entry: Entry | None
    """None for a folder."""
    stamp: str | None
    storage_class: str | None = None
    version_id: str | None = None


class _CopyCondition(Enum):
    """What a server does with the create-only condition on a copy."""

    ENFORCED = auto()
    IGNORED = auto()
    REJECTED = auto()


class LiteralNames:
    """For a file system that would read `#` or `?versionId=` in a name as part of a URL."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def split_path(self, path: str, **_: object) -> tuple[str, str, None]:
        bucket, _slash, key = path.partition("/")
        return bucket, key, None


class FsspecStore(RemoteStore):
    def __init__(self, address: Address, container: tuple[str, ...]) -> None:
        super().__init__(address, container)
        self._bucket = container[-1]
        self._connected: Any = None
        self._connecting = threading.Lock()
        self._condition_on_copies: _CopyCondition | None = None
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
            if path and (entry := self._request(path, self._head).entry):
                return self._relative(entry)
        return None

    def create(self, path: str, content: Content) -> None:
        with explaining_storage(content if isinstance(content, Path) else path):
            if isinstance(content, Path) and content.stat().st_size <= PART_BYTES:
                content = content.read_bytes()
        with self._stamping(path) as stamp:
            if isinstance(content, bytes):
                self._request(path, partial(self._put, content=content, stamp=stamp))
            else:
                # This spares the upload, and some servers check the name only in single requests.
                self._require_free(path)
                self._upload(path, content, stamp)

    def replace(self, path: str, content: bytes) -> None:
        self._request(path, lambda key: self._put(key, content, stamp=None))

    def copy(self, source: str, target: str) -> None:
        own = target.startswith(f"{STATE}/")  # Only the lock's holder writes there.
        if own and target.endswith(".json"):  # A record is small, and is worth no probe.
            self._require_free(target)
            try:
                self._copy_on_server(source, target, None)
                return
            except (AlreadyExistsError, TransientError):
                raise
            except StorageError:
                pass  # The way below gets round it, or explains it.
        head = self._request(source, self._head)
        if (entry := head.entry and self._relative(head.entry)) is None:
            raise MissingError(f"{self.uri}/{source} is a folder. Check the path.")
        condition = self._probe_copies() if entry.size <= LARGEST_COPY_BYTES else None
        if condition is _CopyCondition.ENFORCED:
            self._copy_on_server(source, target, head.storage_class)
        elif condition is _CopyCondition.IGNORED and own:
            self._require_free(target)
            self._copy_on_server(source, target, head.storage_class)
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

    def keeps_deleted(self, path: str) -> bool:
        with suppress(MissingError):
            return bool(self._request(path, self._head).version_id)
        return False

    @property
    def _fs(self) -> Any:
        """Made on first use, since finding credentials can take requests of its own."""
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def _name(self, key: str) -> str:
        return f"{self._bucket}/{key}"

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        return bytes(self._fs.cat_file(self._name(key), start=start or None, end=stop))

    def _delete(self, key: str) -> None:
        self._fs.rm_file(self._name(key))

    def _require_free(self, path: str) -> None:
        if self.stat(path):
            raise AlreadyExistsError(
                f"{self.uri}/{path} already exists. Check that nothing else is writing there."
            )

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
                if self._request(path, self._head).stamp == stamp:
                    return
            raise

    def _copy_on_server(self, source: str, target: str, storage_class: str | None) -> None:
        with self._stamping(target) as stamp:
            self._request(
                target, lambda key: self._copy(self._key(source), key, stamp, storage_class)
            )
        self._await_copy(target)

    def _await_copy(self, path: str) -> None:
        """Return once the copy at `path` is whole. On most stores it is as soon as it exists."""

    def _probe_copies(self) -> _CopyCondition:
        """Many servers that enforce create-only on uploads ignore or reject it on copies."""
        with self._probing:
            if self._condition_on_copies is None:
                source, target = probe_path(), probe_path()
                self.create_all([(source, b"source"), (target, b"target")])
                try:
                    self._copy_on_server(source, target, None)
                    self._condition_on_copies = _CopyCondition.IGNORED
                except AlreadyExistsError:
                    self._condition_on_copies = _CopyCondition.ENFORCED
                except TransientError:
                    raise
                except StorageError:
                    self._condition_on_copies = _CopyCondition.REJECTED
                finally:
                    self.delete(source)
                    self.delete(target)
            return self._condition_on_copies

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
    def _connect(self) -> Any:
        """The file system, with its caches and its own retries off."""

    @abstractmethod
    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page: ...

    @abstractmethod
    def _head(self, key: str) -> Head: ...

    @abstractmethod
    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        """Create-only if there is a stamp."""

    @abstractmethod
    def _upload(self, path: str, file: Path, stamp: str) -> None:
        """Create an object from a large file, in bounded memory. Does its own retries."""

    @abstractmethod
    def _copy(self, source: str, target: str, stamp: str, storage_class: str | None) -> None:
        """Create-only."""


def _lineage(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
