"""Filling a snapshot's folder, by links or downloads, while the catalog goes on changing."""

from __future__ import annotations

import os
import secrets
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from drydock.catalog.dataset.relisting import FILES_MOVED
from drydock.catalog.dataset.snapshots import MARK, PINS, PinnedFile, remove_folder
from drydock.catalog.errors import (
    DataError,
    DrydockError,
    MissingError,
    StorageError,
    explaining_storage,
)
from drydock.catalog.formats.reader import require_unchanged
from drydock.catalog.formats.writer import DIGEST_CHUNK_BYTES, digest
from drydock.catalog.journal.records import TRASH, write_state
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.links import IN_TRASH
from drydock.catalog.storage.local import CANNOT_LINK, LocalStore
from drydock.catalog.storage.store import Entry, Lock, Store

DOWNLOADS = 4
PIN_ATTEMPTS = 5


@contextmanager
def pin(hosts: Sequence[LocalStore]) -> Iterator[tuple[Path, Lock]]:
    """A place for a folder, in the first host that can be written to. It ends with its process."""
    for host in hosts:
        try:
            directory, lock = _locked_directory(host)
            break
        except StorageError:
            if host is hosts[-1]:
                raise
    try:
        yield directory / "catalog", lock
    finally:
        with suppress(DrydockError):  # Then the next vacuum or snapshot frees it.
            remove_folder(directory / "catalog")
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)


def _locked_directory(host: LocalStore) -> tuple[Path, Lock]:
    """Until it is locked, another process may take a new directory for a dead one's."""
    for left in reversed(range(PIN_ATTEMPTS)):
        directory = f"{PINS}/{secrets.token_hex(8)}"
        try:
            if lock := host.try_lock(directory):
                try:
                    lock.confirm()
                except DrydockError:
                    lock.release()
                    continue
                return host.root / directory, lock
        except StorageError:
            if not left:
                raise
    raise StorageError(f"{host.uri}/{PINS}: no lock can be taken here. Try again in a moment.")


class Folder:
    def __init__(self, store: Store, root: Path) -> None:
        self.root, self.copied_bytes = root, 0
        self._store, self._local = store, LocalStore(root)
        self._trash: dict[str, list[Entry]] = {}
        self._turn = threading.Lock()

    def mark(self, name: str | None) -> None:
        self._local.replace(MARK, write_state({"catalog": self._store.uri, "name": name}))

    def fill(self, files: Mapping[str, Entry]) -> Iterator[str]:
        """Yields each path once it is there. A file that is retired meanwhile is followed."""

        def bring(file: tuple[str, Entry]) -> str:
            path, entry = file
            if not self._put(entry, path):
                alike = self._retired(entry.path, entry.size, entry.version)
                if not any(self._put(other, path) for other in alike):
                    raise MissingError(f"{entry.path} was changed or removed just now. Run again.")
            return path

        self._make_directories(files)
        return ordered_map(bring, files.items(), min(self._store.concurrency, DOWNLOADS))

    def restore(self, files: Sequence[PinnedFile]) -> Iterator[PinnedFile]:
        """Yields those that neither the catalog nor its trash has, by their hash."""

        def candidates(file: PinnedFile) -> Iterator[Entry]:
            if (entry := self._store.stat(file.path)) and entry.size == file.size:
                yield entry
            yield from self._retired(file.path, file.size)

        def is_lost(file: PinnedFile) -> bool:
            return not any(
                self._put(entry, file.path) and self.digest(file.path) == file.digest
                for entry in candidates(file)
            )

        self._make_directories(file.path for file in files)
        verdicts = ordered_map(is_lost, files, min(self._store.concurrency, DOWNLOADS))
        return (file for file, lost in zip(files, verdicts, strict=True) if lost)

    def digest(self, path: str) -> str:
        with self._local.open(Entry(path, 0, "")) as file:
            return digest(file)

    def hashed(self, path: str, entry: Entry, known: str | None) -> PinnedFile:
        """A link is not read if the manifest has its hash. A download is held against that."""
        if known and self._store.on_disk:
            return PinnedFile(path, entry.size, known)
        if (found := self.digest(path)) != (known or found):
            raise DataError(f"{entry.path}: its bytes are not those written. Run drydock check.")
        return PinnedFile(path, entry.size, found)

    def _make_directories(self, paths: Iterable[str]) -> None:
        for directory in {path.rpartition("/")[0] for path in paths}:
            with explaining_storage(self.root / directory):
                (self.root / directory).mkdir(parents=True, exist_ok=True)

    def _retired(self, path: str, size: int, version: str | None = None) -> list[Entry]:
        def matching() -> list[Entry]:
            alike = (entry for entry in self._trash.get(path, ()) if entry.size == size)
            return [entry for entry in alike if version in (None, entry.version)]

        with self._turn:
            if not matching():
                self._trash = defaultdict(list)
                for entry in self._store.files(TRASH):
                    if match := IN_TRASH.fullmatch(entry.path):
                        self._trash[match[1]].append(entry)
            return matching()

    def _put(self, entry: Entry, path: str) -> bool:
        """False if the file is no longer as it was listed."""
        # Building a Path would cost more than the link that it is for.
        target = f"{self._local.uri}/{path}"
        with suppress(*FILES_MOVED), explaining_storage(entry.path):
            if not (self._store.on_disk and self._link(entry, target)):
                self._copy(entry, Path(target))
            return True
        return False

    def _link(self, entry: Entry, target: str) -> bool:
        source = f"{self._store.uri}/{entry.path}"
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno not in CANNOT_LINK and not isinstance(error, FileExistsError):
                raise
        else:
            if _is_as_listed(os.lstat(target), entry):
                return True
        Path(target).unlink(missing_ok=True)
        with suppress(OSError):  # It may be a symbolic link, whose target can be linked.
            os.link(os.path.realpath(source), target)
            return _is_as_listed(os.lstat(target), entry)
        return False

    def _copy(self, entry: Entry, target: Path) -> None:
        target.unlink(missing_ok=True)  # Never write through a link to the catalog's own file.
        with self._store.open(entry) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file, DIGEST_CHUNK_BYTES)
            file.flush()
            os.fsync(file.fileno())
        # A remote file that has been retired since it was read is sought in the trash.
        require_unchanged(self._store, entry)
        with self._turn:
            self.copied_bytes += entry.size


def _is_as_listed(status: os.stat_result, entry: Entry) -> bool:
    return (status.st_size, str(status.st_mtime_ns)) == (entry.size, entry.version)
