"""Which snapshots a catalog has, and which files they keep.

    _drydock/snapshots/<name>/snapshot.json   a named snapshot's files, by hash
    _drydock/snapshots/<name>/<id>/           on a disk, its folder
    _drydock/pins/<id>/                       a folder that lasts only as long as its own lock

A remote catalog's folders are on the machine that uses them, below `DRYDOCK_HOME`.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from drydock.catalog.errors import DrydockError, MissingError, RefusedError, explaining_storage
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.writer import digest
from drydock.catalog.home import drydock_home
from drydock.catalog.journal.records import DamagedStateError, read_state, write_state
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import STATE, Entry, Store

SNAPSHOTS = f"{STATE}/snapshots"
PINS = f"{STATE}/pins"
MARK = f"{STATE}/snapshot.json"
"""In a snapshot's folder. It says what the folder is a snapshot of."""


class PinnedFile(NamedTuple):
    path: str
    size: int
    digest: str


@dataclass(frozen=True)
class SnapshotRecord:
    name: str
    id: str
    time: int
    selection: str
    files: Sequence[PinnedFile]

    def to_bytes(self) -> bytes:
        return write_state(vars(self))

    @classmethod
    def read(cls, store: Store, name: str) -> SnapshotRecord:
        try:
            stored = read_state(store, record_path(name))
            files = [PinnedFile(*file) for file in stored["files"]]
            if not (stored["id"].isalnum() and all(_is_inside(file.path) for file in files)):
                raise TypeError("a path leads out of the snapshot")
            return cls(name, stored["id"], int(stored["time"]), str(stored["selection"]), files)
        except (DamagedStateError, KeyError, TypeError, ValueError, AttributeError) as error:
            raise DamagedStateError(
                f"{store.uri}/{record_path(name)} is damaged. Restore it from a backup, or give "
                f"the snapshot up with: drydock snapshot remove {shlex.join([store.uri, name])}"
            ) from error

    def folder(self, store: Store) -> Path:
        return folders_of(store) / self.name / self.id


def record_path(name: str) -> str:
    return f"{SNAPSHOTS}/{name}/snapshot.json"


def snapshot_names(store: Store) -> list[str]:
    return [name for name in store.directories(SNAPSHOTS) if store.stat(record_path(name))]


def snapshot_records(store: Store) -> Iterator[SnapshotRecord]:
    for name in snapshot_names(store):
        with suppress(MissingError):  # It has just been removed.
            yield SnapshotRecord.read(store, name)


def folders_of(store: Store) -> Path:
    """Where this machine keeps the folders of a catalog's named snapshots."""
    if store.on_disk:
        return Path(store.uri, SNAPSHOTS)
    return drydock_home() / "snapshots" / blake3(json.dumps(store.location).encode()).hexdigest(8)


def spared_files(store: Store) -> set[tuple[str, int]]:
    """The path and size of each file that vacuum must leave in the trash."""
    return {(file.path, file.size) for record in snapshot_records(store) for file in record.files}


def good_copy(store: Store, wanted: str) -> tuple[Store, Entry] | None:
    """A file with this hash in one of the folders on this machine. Its bytes have been checked."""
    for name in snapshot_names(store):
        with suppress(MissingError, DamagedStateError):
            record = SnapshotRecord.read(store, name)
            folder = LocalStore(record.folder(store))
            paths = (file.path for file in record.files if file.digest == wanted)
            for entry in filter(None, map(folder.stat, paths)):
                with folder.open(entry) as file:
                    if digest(file) == wanted:
                        return folder, entry
    return None


def is_snapshot(store: Store) -> bool:
    return store.on_disk and Path(store.uri, MARK).exists()


def refuse_snapshot(store: Store) -> None:
    if is_snapshot(store):
        raise RefusedError(
            f"{store.uri} is a snapshot, which never changes. Change its catalog instead, or make "
            "a catalog of it with: drydock fetch SNAPSHOT NEW-DIRECTORY"
        )


def free_dead_pins(store: Store) -> None:
    """Remove the temporary snapshots of processes that have died."""
    for host in pin_hosts(store):
        with suppress(DrydockError):  # Another user's, say, which that user's next run frees.
            for name in host.directories(PINS):
                with suppress(DrydockError):
                    if lock := host.try_lock(f"{PINS}/{name}"):
                        try:
                            remove_folder(host.root / PINS / name)
                        finally:
                            lock.release()


def pin_hosts(store: Store) -> list[LocalStore]:
    """Where a temporary snapshot may be, the best place first. Links need the catalog's disk."""
    own = [LocalStore(Path(store.uri))] if store.on_disk else []
    return [*own, LocalStore(drydock_home() / "snapshots")]


def set_writable(folder: Path, writable: bool) -> None:
    """Of its directories alone, since a linked file shares its mode with the catalog's."""
    for parent, _, _ in os.walk(folder):
        with suppress(OSError):  # Not every file system has modes.
            mode = Path(parent).stat().st_mode
            Path(parent).chmod(mode | 0o200 if writable else mode & ~0o222)


def remove_folder(folder: Path) -> None:
    set_writable(folder, True)
    with explaining_storage(folder), suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _is_inside(path: str) -> bool:
    return path.startswith(f"{DATA}/") and ".." not in path.replace("\\", "/").split("/")
