"""Telling a commit's own files from a rival's, and finding where a missing file's rows went.

Two catalogs can share a directory through a link, each with its own lock, and write the same bytes
under the same name. So on a disk a commit marks what it writes, by a modification time of its own.
"""

import os
import secrets
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from drydock.catalog.errors import ConflictError, explaining_storage
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.intervals import coverage_of, is_data_file, union
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.writer import digest
from drydock.catalog.journal.records import Added, Commit, clashing, commit_time
from drydock.catalog.storage.store import Content, Dated, Entry, Store

# FAT and exFAT round a file's time to a multiple of the first, by as much as the second.
COARSE_STEP, COARSE_ERROR = SECOND // 100, 2 * SECOND
MARK_SPREAD = SECOND // 10  # How far back a mark may lie, so that two commits' marks differ.
MOST_DIRECTORIES_HELD = 64  # Each takes a file descriptor.
RIVAL_POLLS, RIVAL_POLL_SECONDS = 5, 0.02


def real_root(store: Store) -> Path:
    """Where on its disk a catalog is, with every link followed."""
    return Path(*store.location[1:])


def real_directories(store: Store, paths: Iterable[str]) -> list[Path]:
    """Where on the disk the data files among these are, in the order to lock them."""
    names = {path.rpartition("/")[0] for path in paths if path.startswith(f"{DATA}/")}
    root = real_root(store)
    return sorted({Path(os.path.realpath(f"{root}/{name}")) for name in names})


@contextmanager
def excluding_rivals(store: Store, paths: Iterable[str]) -> Iterator[None]:
    """Keep other catalogs' commits out of these files' real directories, where `flock` can."""
    with ExitStack() as stack:
        if store.on_disk:
            for directory in real_directories(store, paths)[:MOST_DIRECTORIES_HELD]:
                with suppress(OSError):  # It is new, or the disk has no such locks.
                    descriptor = os.open(directory, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    _hold(descriptor, directory)
        yield


def _hold(descriptor: int, directory: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        for _ in range(RIVAL_POLLS):
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(RIVAL_POLL_SECONDS)
        raise ConflictError(
            f"{directory}: a run of another catalog is changing it. Run again when that has ended."
        )
    return None


def new_mark(store: Store, workspace: Workspace) -> int:
    """About now by the disk's clock, in whole microseconds, since not all disks keep less."""
    if not store.on_disk:
        return 0
    with explaining_storage(probe := workspace.new_path()):
        probe.touch()
        now = probe.stat().st_mtime_ns
        probe.unlink()
    return (now // 1000 - secrets.randbelow(MARK_SPREAD // 1000)) * 1000


def marked(commit: Commit, content: Content) -> Content:
    """The same content, ready to be created with the commit's mark, if it has one."""
    if commit.mark and isinstance(content, bytes):
        content = Dated(content)
        content.modified_ns = commit.mark
    elif commit.mark:
        with suppress(OSError):  # Then the record has no mark either, and none is looked for.
            os.utime(content, ns=(commit.mark, commit.mark))
    return content


def bears_a_mark(store: Store, entry: Entry) -> bool:
    """A commit dates its files in whole microseconds, where a copy's time is finer or coarser."""
    modified = int(entry.version) if store.on_disk else 0
    return modified % 1000 == 0 and modified % COARSE_STEP != 0


def stored_at(store: Store, record: Entry) -> float:
    """When a commit's record was stored, in seconds. Its mark lies a little before that."""
    if not bears_a_mark(store, record):
        return record.modified
    began = commit_time(record.name) / SECOND
    return min(max(record.modified, began), record.modified + MARK_SPREAD / SECOND)


def is_marked(record: Entry | None, commit: Commit) -> bool:
    """Whether marks count. A copy of a catalog may have lost them, and the record's with them."""
    return record is not None and record.version == str(commit.mark)


def holds(store: Store, added: Added) -> bool:
    """Whether the file at an output's path has its bytes. Its name alone proves nothing."""
    entry = store.stat(added.path)
    return entry is not None and _matches(store, entry, added)


def owns(store: Store, commit: Commit, added: Added, marks: bool) -> bool:
    """Whether the file at an output's path has its bytes and, if `marks` count, its mark."""
    if (entry := store.stat(added.path)) is None:
        return False
    if marks and added.path not in commit.copied:
        found, mark = int(entry.version), commit.mark
        if found != mark and (found % COARSE_STEP or abs(found - mark) > COARSE_ERROR):
            return False
    return _matches(store, entry, added)


def same_bytes(store: Store, one: Entry, other: Entry) -> bool:
    return one.size == other.size and _digest(store, one) == _digest(store, other)


def succeeded(
    store: Store, gone: Collection[str], known: Collection[str], *, wholly: bool = False
) -> set[str]:
    """The `gone` files whose time a file that is not `known` now covers, in part or `wholly`."""
    found: set[str] = set()
    for directory in {path.rpartition("/")[0] for path in gone}:
        heirs = {e.path for e in store.files(directory) if e.directory == directory}
        heirs = {path for path in heirs.difference(known) if is_data_file(path)}
        covered = union(filter(None, map(coverage_of, heirs)))
        for path in clashing(gone, heirs):
            span = coverage_of(path)
            if not wholly or (span and any(part.covers(span) for part in covered)):
                found.add(path)
    return found


def _matches(store: Store, entry: Entry, added: Added) -> bool:
    return entry.size == added.size and _digest(store, entry) == added.digest


def _digest(store: Store, entry: Entry) -> str:
    with store.open(entry) as file:
        return digest(file)
