"""The operations that every job needs from a disk or object store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from drydock.catalog.parallel import ordered_map

STATE = "_drydock"

Content = bytes | Path


class Dated(bytes):
    """Content for a file that is to have this time of modification, on a store that can set it."""

    modified_ns: int


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as listed. Two entries are equal only while the file is unchanged."""

    path: str
    size: int
    version: str
    modified: float = field(default=0.0, compare=False)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]


class Lock(ABC):
    """The right to change one catalog."""

    lapses: bool = True
    """Whether an earlier holder may have lost it while still alive, as with a lease."""

    @abstractmethod
    def confirm(self) -> None:
        """Raise `LockLostError` unless it is still held. Called before each publish and retire."""

    @abstractmethod
    def release(self) -> None: ...


class Store(ABC):
    """Files below one root. Paths are relative, use `/`, and are literal: never patterns.

    Opening a store creates nothing. Methods are thread-safe and raise only `StorageError`s.
    """

    uri: str
    """The root, as shown to operators. Holds no credentials."""

    concurrency: int = 1
    """How many requests are worth keeping in flight."""

    open_sibling: "Callable[[str], Store] | None" = None
    """For a remote store: opens another URI of its bucket or server, with the same options."""

    @property
    @abstractmethod
    def location(self) -> tuple[str, ...]:
        """The root's parts, the same however it was spelled; a parent's are a prefix."""

    @property
    def on_disk(self) -> bool:
        """Whether it is on a local or mounted disk, and so has paths, links and times to set."""
        return self.location[0] == "file"

    @property
    def in_bucket(self) -> bool:
        """Whether it is in an object store, which has no temporary files or empty directories."""
        return self.location[0] not in ("file", "webdav")

    @abstractmethod
    def files(self, directory: str = "") -> list[Entry]:
        """Every file at any depth below `directory`, sorted by path. Empty if there is none."""

    @abstractmethod
    def directories(self, directory: str = "") -> list[str]:
        """The sorted names of the directories directly in `directory`."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes `[start:stop]`, or `MissingError`."""

    @abstractmethod
    def open(self, entry: Entry) -> pa.NativeFile:
        """A seekable file, read in bounded memory."""

    @abstractmethod
    def create(self, path: str, content: Content) -> None:
        """Make a whole file appear, durably, or raise `AlreadyExistsError`.

        A `Path` is a finished local file. It is left in place and must not be written again.
        """

    def create_all(self, files: Sequence[tuple[str, Content]]) -> None:
        """`create` each file, starting them in order."""
        list(ordered_map(lambda file: self.create(*file), files, self.concurrency))

    @abstractmethod
    def replace(self, path: str, content: bytes) -> None:
        """Write a whole file over whatever is there. For Drydock's own state, never for data."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Like `create`, with the content of another of this store's files."""

    def flushing_once(self) -> AbstractContextManager[None]:
        """This thread's copies inside need not be durable until it ends."""
        return nullcontext()

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        """Rename each file to a name that is free. A crash can leave a file under both names."""

        def move(paths: tuple[str, str]) -> None:
            self.copy(*paths)
            self.delete(paths[0])

        list(ordered_map(move, moves, self.concurrency))

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""

    def prune(self, directory: str) -> None:  # noqa: B027 - most stores have no directories
        """Remove the empty directories at and below `directory`."""

    def keeps_deleted(self, path: str) -> bool:
        """Whether the store is known to keep this file's bytes, as an old version, once deleted."""
        return False

    def notices(self) -> list[str]:
        """What the operator should know of this store. For the holder of the lock."""
        return []

    @abstractmethod
    def try_lock(self, directory: str = STATE) -> Lock | None:
        """Take the catalog's lock, or return None at once if a live run holds it.

        Another `directory` holds a separate lock, such as a shard's. Refuses a store that cannot
        enforce create-only writes.
        """

    @abstractmethod
    def scratch(self) -> Path:
        """A local directory, maybe not yet made, for unfinished files. It is the lock holder's."""

    def linked_directories(self) -> list[list[str]]:
        """For each data directory that a link leads to, all of its paths, the most direct first."""
        return []

    def overlaps(self, other: "Store") -> bool:
        """Whether one root is, or lies inside, the other."""
        return all(
            ours == theirs for ours, theirs in zip(self.location, other.location, strict=False)
        )
