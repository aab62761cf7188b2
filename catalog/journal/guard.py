"""The guard: an unreadable Parquet file, by which Nautilus gets an error instead of wrong rows.

Nautilus takes no lock, and fails on such a file in any directory that it queries. The name holds no
interval, so every query meets it and no append is blocked. It sorts before the data, so it is on
the first page of a listing.

A commit's guards stand only while its record is pending, so recovery finds all that a kill leaves.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from drydock.catalog.errors import AlreadyExistsError, RefusedError, StorageError, TransientError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import GUARD_PREFIX, is_data_file, is_guard
from drydock.catalog.journal.claims import claimant, claimed_by
from drydock.catalog.journal.records import PENDING, UNFINISHED_MIGRATION, Commit
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Lock, Store

MIGRATION, MIGRATING_JOB = "migration", "migrate"
CONTENT = (
    b"Drydock is changing this directory, or was cut short while doing so. This file makes "
    b"Nautilus fail rather than read wrong rows. If it stays, run drydock check.\n"
)

# What a reader is allowed for listing a small directory, with room for a busy machine.
DISK_SECONDS, REMOTE_SECONDS = 0.25, 1.0
# For each file, in round trips to the store: to list it, and for a backtest to plan its reading.
TRIPS_TO_LIST, TRIPS_TO_PLAN = 0.05, 3
SHORTEST_TRIP_SECONDS = 0.0005
LONGEST_WAIT_SECONDS = 10


class Guard:
    """One commit's guards. A commit of one data file is a single step, and needs none.

    Where a directory changes in several steps, a listing may overlap them and still miss the guard:
    it began before the guard was there, or it passes over the guard as a file that has since gone.
    So the first step waits until such readers are done, and so does the lifting.
    """

    def __init__(self, store: Store, lock: Lock, commit: Commit) -> None:
        self._store, self._lock, self._commit = store, lock, commit
        steps = _steps(commit.paths)
        # An unfinished migration has guards of its own.
        needed = steps.total() > 1 and commit.job != MIGRATING_JOB
        needed = needed and not store.stat(UNFINISHED_MIGRATION)
        self._paths = _guard_paths(steps if needed else (), commit.id)
        self._gradual = [directory for directory, count in steps.items() if needed and count > 1]
        self._standing = False
        self._afterwards: float | None = None

    def place(self) -> None:
        """Returns once the commit's files may move."""
        if self._paths and not self._standing:
            self._lock.confirm()
            _create(self._store, self._paths)
            self._standing, since = True, time.monotonic()
            before, self._afterwards = self._waits()
            _sleep(since + before - time.monotonic())

    def resume(self, *, moved: bool) -> None:
        """`place`, for recovery. If files have `moved` behind these guards, the wait is over."""
        store = self._store
        if moved and all(ordered_map(store.stat, self._paths, store.concurrency)):
            self._standing = True
        try:
            self.place()
        except TransientError:
            raise
        except StorageError:  # On a full disk, settling the commit is what makes room.
            pass

    def lift(self) -> None:
        if self._paths:
            _sleep(self._waits()[1] if self._afterwards is None else self._afterwards)
            self._lock.confirm()
            self._standing = False
            _delete(self._store, self._paths)

    def _waits(self) -> tuple[float, float]:
        """The seconds to let pass before the first step, and after the last."""
        store, fixed = self._store, fixed_wait()
        if not self._gradual:
            return 0, 0
        if fixed is not None:
            return fixed, fixed
        files = max(map(len, ordered_map(store.files, self._gradual, store.concurrency)))
        trip = max(min(map(self._timed_stat, self._paths[:1] * 3)), SHORTEST_TRIP_SECONDS)
        listing = files * trip * TRIPS_TO_LIST
        # A backtest passes over a file that goes between the two looks that it takes at it.
        planning = files * trip * TRIPS_TO_PLAN if self._commit.retired else 0
        least = DISK_SECONDS if store.on_disk else REMOTE_SECONDS
        # A bucket's listing drops no name that it has once given, so little is needed afterwards.
        after = DISK_SECONDS if store.in_bucket else least
        return (
            min(least + listing + planning, LONGEST_WAIT_SECONDS),
            min(after + listing, LONGEST_WAIT_SECONDS),
        )

    def _timed_stat(self, path: str) -> float:
        started = time.monotonic()
        self._store.stat(path)
        return time.monotonic() - started


def fixed_wait() -> float | None:
    """The operator's choice of wait, if there is one."""
    if not (text := os.environ.get("DRYDOCK_GUARD_SECONDS")):
        return None
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    raise RefusedError(f"DRYDOCK_GUARD_SECONDS is {text!r}. Set it to a number of seconds.")


def waits_for_readers(paths: Iterable[str]) -> bool:
    """Whether a commit of these paths spends time waiting."""
    return fixed_wait() != 0 and any(count > 1 for count in _steps(paths).values())


def guard_migration(store: Store, directories: Iterable[str]) -> list[str]:
    """Guard every directory that a migration will write, before it writes to any."""
    _create(store, paths := _guard_paths(directories, MIGRATION))
    return paths


def lift_migration_guards(store: Store, written: float, placed: Sequence[str] | None) -> None:
    """`written` is the monotonic time of its last commit. Give the guards that were `placed` if
    no earlier run can have left others."""
    paths = placed
    if paths is None:
        names = (_guard_name(MIGRATION), TEMPORARY_SUFFIX)  # A kill may have left one half placed.
        paths = [entry.path for entry in store.files(DATA) if entry.name.endswith(names)]
    if paths:
        fixed = fixed_wait()
        _sleep(written + (DISK_SECONDS if fixed is None else fixed) - time.monotonic())
        _delete(store, paths)
        if placed is None:
            store.prune(DATA)  # A directory whose sources were left out on resuming.


def lift_late_guards(store: Store, commit: Commit) -> None:
    """Remove any that a settled commit's run placed after it had lost its lease."""
    paths = _guard_paths(_steps(commit.paths), commit.id)
    found = ordered_map(store.stat, paths, store.concurrency)
    _delete(store, [entry.path for entry in found if entry])


def stray_guards(store: Store, listed: Iterable[Entry]) -> list[Entry]:
    """The guards that no open commit will lift, as in a copy that was made during a commit."""
    guards = [entry for entry in listed if is_guard(entry.path)]
    pending = store.files(PENDING) if guards else ()
    ours = {_guard_name(record.name.removesuffix(".json")) for record in pending}
    return [
        guard
        for guard in guards
        if guard.name not in ours
        and not claimant(store, guard.directory)
        and store.stat(guard.path)
    ]


def require_no_rival(store: Store, directory: str) -> None:
    """Raise `ConflictError` if another catalog, which shares the directory, has it guarded."""
    owner = claimant(store, directory)
    if owner and any(is_guard(entry.path) for entry in store.files(directory)):
        raise claimed_by(owner, f"{store.uri}/{directory}")


def _steps(paths: Iterable[str]) -> Counter[str]:
    data = (path for path in paths if path.startswith(f"{DATA}/") and is_data_file(path))
    return Counter(path.rpartition("/")[0] for path in data)


def _guard_name(owner: str) -> str:
    return f"{GUARD_PREFIX}{owner}.parquet"


def _guard_paths(directories: Iterable[str], owner: str) -> list[str]:
    return [f"{directory}/{_guard_name(owner)}" for directory in sorted(set(directories))]


def _create(store: Store, paths: Collection[str]) -> None:
    try:
        store.create_all([(path, CONTENT) for path in paths])
    except AlreadyExistsError:  # An earlier try left some, or two names lead to one directory.
        for path in paths:
            if not store.stat(path):
                store.create(path, CONTENT)


def _delete(store: Store, paths: Collection[str]) -> None:
    list(ordered_map(store.delete, paths, min(len(paths), store.concurrency)))


def _sleep(seconds: float) -> None:
    if seconds > 0:
        time.sleep(seconds)
