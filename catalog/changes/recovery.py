"""Finishing or taking back a commit that was cut short.

Once all of its outputs are published a commit goes forward, and until then it goes back.
Sources return from the trash before any output is withdrawn, so recovery may be cut short too.
Where another writer has been at work, it leaves rows doubled, which `repair` can mend, rather
than missing.
"""

import time
from collections.abc import Sequence

from drydock.catalog.changes.commit import close, retire
from drydock.catalog.changes.journal import (
    JOURNAL,
    PENDING,
    RECOVERED,
    Added,
    Commit,
    clashing,
    write_state,
)
from drydock.catalog.errors import LockLostError, StorageError, TransientError
from drydock.catalog.formats.writer import digest
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Lock, Store


class _Progress:
    """How far a commit got, as the store shows it."""

    def __init__(self, store: Store, commit: Commit) -> None:
        def look(source: Entry) -> tuple[Entry | None, Entry | None]:
            return store.stat(source.path), store.stat(commit.in_trash(source.path))

        held = ordered_map(lambda added: holds(store, added), commit.added, store.concurrency)
        self.published = [added for added, ours in zip(commit.added, held, strict=True) if ours]
        self.complete = len(self.published) == len(commit.added)
        self.waiting: list[Entry] = []
        self.trashed: list[Entry] = []
        self.in_both: list[Entry] = []  # Object stores move by copy and delete.
        # These three show another writer's work.
        self.changed: list[Entry] = []
        self.vanished: list[Entry] = []
        self.displaced: list[Entry] = []  # In the trash, with another file in its place.
        places = ordered_map(look, commit.retired, store.concurrency)
        for source, (in_place, in_trash) in zip(commit.retired, places, strict=True):
            if in_place is None:
                state = self.trashed if in_trash else self.vanished
            elif in_trash is None:
                state = self.waiting if in_place == source else self.changed
            else:
                state = self.in_both if _same(store, in_place, in_trash) else self.displaced
            state.append(source)

    def goes_forward(self, interrupted: bool) -> bool:
        """A source that vanishes during a live commit was renamed or merged by another writer.
        After an interruption, someone may have removed it as a duplicate of our output.
        """
        if self.changed or (self.vanished and not interrupted):
            return False
        # Once the sources have gone, outputs may be renamed or merged like any other file.
        return self.complete or bool(self.trashed and not self.waiting and not self.in_both)


def holds(store: Store, added: Added) -> bool:
    """Whether the file at an output's path is that output. Its name alone proves nothing."""
    entry = store.stat(added.path)
    return entry is not None and entry.size == added.size and _digest(store, entry) == added.digest


def settle(
    store: Store, lock: Lock, commit: Commit, *, interrupted: bool = True
) -> tuple[bool, str]:
    """Returns whether the commit took effect, and what to tell the operator."""
    name = f"an interrupted {commit.job} commit of run {commit.run}"
    lock.confirm()
    if store.stat(commit.record(JOURNAL)):
        store.delete(commit.record(PENDING))
        return True, f"Finished {name}."
    sweep(store, [added.path for added in commit.added])
    found = _Progress(store, commit)
    lock.confirm()
    if interrupted and commit.retired:
        store.replace(commit.in_trash(RECOVERED), write_state({"time": time.time_ns()}))
    if found.goes_forward(interrupted):
        try:
            for source in found.in_both:
                store.delete(source.path)
            retire(store, lock, commit, found.waiting)
            close(store, commit)
        except (TransientError, LockLostError):
            raise
        except StorageError:
            if store.stat(commit.record(JOURNAL)):
                raise
            # A file that cannot be retired must not hold up every later run.
            found = _Progress(store, commit)
        else:
            gone = [added for added in commit.added if added not in found.published]
            return True, f"Finished {name}.{_warning([*found.vanished, *found.displaced, *gone])}"
    _take_back(store, commit, found, interrupted)
    return False, f"Took back {name}.{_warning(found.changed + found.vanished + found.displaced)}"


def sweep(store: Store, paths: Sequence[str]) -> None:
    """Remove what an unfinished write of these files left beside them."""
    for directory in {path.rpartition("/")[0] for path in paths}:
        for entry in store.files(directory):
            if entry.name.endswith(TEMPORARY_SUFFIX) and entry.directory == directory:
                store.delete(entry.path)


def _take_back(store: Store, commit: Commit, found: _Progress, interrupted: bool) -> None:
    for source in found.in_both:
        store.delete(commit.in_trash(source.path))
    store.move_all([(commit.in_trash(source.path), source.path) for source in found.trashed])
    # An output stays if it may hold the catalog's only copy of a source's rows.
    lost = found.displaced + (found.vanished if interrupted else [])
    staying = clashing([added.path for added in found.published], [e.path for e in lost])
    for added in found.published:
        if added.path in staying:
            continue
        if (found.changed or found.vanished) and not store.stat(commit.in_trash(added.path)):
            store.move_all([(added.path, commit.in_trash(added.path))])
        else:
            store.delete(added.path)
    store.delete(commit.record(PENDING))


def _warning(disturbed: Sequence[Entry | Added]) -> str:
    return f" Another writer changed {disturbed[0].path}: run drydock check." if disturbed else ""


def _same(store: Store, one: Entry, other: Entry) -> bool:
    return one.size == other.size and _digest(store, one) == _digest(store, other)


def _digest(store: Store, entry: Entry) -> str:
    with store.open(entry) as file:
        return digest(file)
