"""Taking a snapshot, for the length of a `with` block or under a name."""

from __future__ import annotations

import logging
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from drydock.catalog.cache.store import through_cache
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.relisting import FILES_MOVED
from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import (
    MARK,
    PinnedFile,
    SnapshotRecord,
    folders_of,
    free_dead_pins,
    is_snapshot,
    pin_hosts,
    record_path,
    refuse_snapshot,
    remove_folder,
    set_writable,
    snapshot_names,
)
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.report import format_size
from drydock.catalog.errors import (
    AlreadyExistsError,
    DataError,
    LockLostError,
    MissingError,
    RefusedError,
    TransientError,
    explaining_storage,
)
from drydock.catalog.formats.families import DATA
from drydock.catalog.journal.records import TRASH
from drydock.catalog.parallel import ordered_map
from drydock.catalog.snapshots.folders import Folder, pin
from drydock.catalog.snapshots.listing import Choice, Scene
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.links import IN_TRASH
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import Store

T = TypeVar("T")

JOB = "snapshot"
NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,78}[A-Za-z0-9])?")
TRIES_WITHOUT_LOCK = 3

_log = logging.getLogger("drydock.snapshots")


@contextmanager
def pinned(store: Store, choice: Choice) -> Iterator[str]:
    require_catalog(store)
    free_dead_pins(store)
    hosts = pin_hosts(store)[-1:] if is_snapshot(store) else pin_hosts(store)
    with pin(hosts) as (root, lock):
        _, scene = _patiently(store, DIRECT, lambda _: _fill(store, choice, root, None, DIRECT))
        for notice in scene.notices:
            _log.warning("%s: %s", store.uri, notice)
        set_writable(root, False)
        yield str(root)
        try:
            lock.confirm()
        except LockLostError as error:
            raise LockLostError(
                f"The snapshot {root} may have been freed while it was in use, so a backtest may "
                "have missed rows. Run it again, on a named snapshot if this machine sleeps."
            ) from error


def create(store: Store, name: str, choice: Choice, steps: Steps) -> tuple[SnapshotRecord, Scene]:
    def take(root: Path, locked: bool) -> tuple[SnapshotRecord, Scene]:
        folder, scene = _fill(store, choice, root, name, steps)
        manifest = Manifest(store)
        files = [folder.hashed(path, e, manifest.digest(e)) for path, e in scene.files.items()]
        record = SnapshotRecord(name, secrets.token_hex(4), time.time_ns(), str(choice), files)
        try:
            store.create(record_path(name), record.to_bytes())
        except AlreadyExistsError:
            if SnapshotRecord.read(store, name).id != record.id:  # Else a request was sent twice.
                raise _taken(store, name) from None
        if not store.on_disk:
            try:
                _require_spared(store, scene, steps, locked)
            except BaseException:
                store.delete(record_path(name))
                raise
        return record, scene

    require_name(name)
    require_catalog(store)
    refuse_snapshot(store)
    for other in snapshot_names(store):
        if other.lower() == name.lower():  # Some disks take them for one.
            raise _taken(store, other)
    free_dead_pins(store)
    with pin(pin_hosts(store)[:1]) as (root, _):
        record, scene = _patiently(store, steps, partial(take, root))
        _install(root, record.folder(store))
    return record, scene


def folder_of(store: Store, record: SnapshotRecord) -> Path:
    """Its folder on this machine, after fetching any file that is not there."""
    target = record.folder(store)
    there = {entry.path: entry.size for entry in LocalStore(target).files()}
    missing = [file for file in record.files if there.pop(file.path, None) != file.size]
    for path in there:
        if path.startswith(f"{DATA}/") and path.endswith(".parquet"):
            raise DataError(f"{target}/{path} is no part of the snapshot. Move it away.")
    if missing or MARK not in there:
        with pin(pin_hosts(store)[:1]) as (root, _), through_cache(store) as source:
            folder = Folder(source, root)
            for lost in folder.restore(missing):
                raise _lost(store, record, lost)
            folder.mark(record.name)
            _install(root, target)
    return target


def remove(store: Store, name: str) -> None:
    """The record goes last, so that a removal that is cut short can be repeated."""
    if (folders := folders_of(store) / name).is_dir():
        for folder in filter(Path.is_dir, list(folders.iterdir())):
            remove_folder(folder)
    store.delete(record_path(name))
    with suppress(OSError):
        folders.rmdir()


def require_name(name: str) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise RefusedError(
            f"{name!r:.100} cannot name a snapshot. Use up to 80 letters and digits, with any of "
            ". _ - between them."
        )


def _patiently(store: Store, steps: Steps, work: Callable[[bool], T]) -> T:
    """Do `work` under the catalog's lock only if commits keep getting in its way, and tell it."""
    for _ in range(TRIES_WITHOUT_LOCK):
        with suppress(*FILES_MOVED, TransientError):
            return work(False)
    with changing(store, JOB, steps):
        return work(True)


def _require_spared(store: Store, scene: Scene, steps: Steps, locked: bool) -> None:
    """Check that a vacuum which began before the record was written has freed none of its files.

    Such a vacuum can free only files that had been retired by then.
    """
    entries = list(set(scene.files.values()))
    listings = ordered_map(store.files, {entry.directory for entry in entries}, store.concurrency)
    if retired := set(entries).difference(*listings):
        with nullcontext() if locked else changing(store, JOB, steps):
            matches = ((IN_TRASH.fullmatch(e.path), e.size) for e in store.files(TRASH))
            trash = {(match[1], size) for match, size in matches if match}
        for entry in (it for it in retired if (it.path, it.size) not in trash):
            raise MissingError(f"{entry.path} was changed or removed just now. Run again.")


def _fill(
    store: Store, choice: Choice, root: Path, name: str | None, steps: Steps
) -> tuple[Folder, Scene]:
    remove_folder(root)
    with through_cache(store) as source:
        folder, scene = Folder(source, root), choice.scene(source)
        steps.expect(len(scene.files), "files")
        for _ in folder.fill(scene.files):
            steps.advance(1)
    folder.mark(name)
    if folder.copied_bytes and store.on_disk:
        size = format_size(folder.copied_bytes)
        scene.notices.append(f"{size} were copied, as they cannot be linked into {root.parent}.")
    return folder, scene


def _install(built: Path, target: Path) -> None:
    with explaining_storage(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            built.rename(target)
        except OSError:
            if not target.is_dir():
                raise
            set_writable(target, True)
            for entry in LocalStore(built).files():
                (target / entry.directory).mkdir(parents=True, exist_ok=True)
                (built / entry.path).replace(target / entry.path)
    set_writable(target, False)


def _taken(store: Store, name: str) -> RefusedError:
    return RefusedError(
        f"{store.uri} has a snapshot {name!r} already. Choose another name, or first run: "
        f"drydock snapshot remove {shlex.quote(store.uri)} {name}"
    )


def _lost(store: Store, record: SnapshotRecord, file: PinnedFile) -> DataError:
    return DataError(
        f"{store.uri}/{file.path}: the snapshot {record.name!r} needs it, but another writer has "
        "changed or removed it. Restore it from a backup, or from the snapshot's folder on the "
        "machine that took it."
    )
