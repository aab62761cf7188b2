"""A run: one job's hold on a catalog, from taking its lock to letting go."""

from __future__ import annotations

import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from drydock.catalog.changes import commit as protocol
from drydock.catalog.changes.change import Change
from drydock.catalog.changes.journal import (
    JOURNAL,
    PENDING,
    SCHEDULED,
    Commit,
    clashing,
    commit_time,
    commits,
    new_commit_id,
    new_run_id,
    require_migrated,
)
from drydock.catalog.changes.permits import permits
from drydock.catalog.changes.recovery import settle, sweep
from drydock.catalog.errors import DrydockError, LockedError, LockLostError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Lock, Store

LOCK_POLL_SECONDS = 0.25
LONGEST_LOCK_POLL_SECONDS = 5


class Run:
    """Commits changes under a lock. Threads may share it, each working on its own directories.

    A shard makes one with its parent's id, a lock that confirms the parent's, and its own `shard`.
    """

    def __init__(self, store: Store, lock: Lock, job: str, run_id: str, shard: str = "") -> None:
        self.store = store
        self.lock = lock
        self.job = job
        self.id = run_id
        self.workspace = Workspace(store.scratch() / secrets.token_hex(4))
        self.notices: list[str] = []
        self.committed: list[Commit] = []
        """Its commits that took effect, including any that did so only after raising."""
        self.recovered: list[Commit] = []
        """Those of earlier runs that it finished."""
        self.taken_back: list[Commit] = []
        """Those of earlier runs that it took back."""
        self.scheduled = False
        self._latest = 0
        self._shard: Mapping[str, Any] = {"shard": shard} if shard else {}
        self._open: list[Commit] = []
        self._settling = threading.Lock()

    def commit(self, change: Change) -> Commit:
        """Raises `ConflictError`, with nothing changed, if the plan is stale: plan again.

        If the store fails too often for the outcome to be known, the commit is left open.
        Call `settle` before planning again.
        """
        self.settle()
        self.lock.confirm()
        protocol.require_current(self.store, change)
        commit = self._describe(change)
        try:
            self.store.create(commit.record(PENDING), commit.to_bytes())
            protocol.publish(self.store, self.lock, change.added)
            if commit.retired:
                protocol.require_sources(self.store, commit.retired)
                protocol.retire(self.store, self.lock, commit, commit.retired)
            protocol.close(self.store, commit)
        except LockLostError:
            raise
        except (DrydockError, KeyboardInterrupt) as error:
            # Even on Ctrl-C: until it is settled, Nautilus may read its rows twice.
            with self._settling, suppress(DrydockError):
                self._open.append(commit)
                if self._settle_last() and isinstance(error, DrydockError):
                    return commit
            raise
        self.committed.append(commit)
        return commit

    def settle(self) -> None:
        """Finish or take back this run's open commits. Nothing may build on one."""
        with self._settling:
            while self._open:
                job = self._open[-1].job
                if self._settle_last():
                    self.notices.append(f"A {job} commit that had failed was finished after all.")

    def recover(self) -> None:
        """Settle what dead runs left; in a shard, only what its own earlier attempts left."""
        listed = self.store.files(PENDING)
        for commit in commits(self.store, PENDING) if listed else ():
            if not self._shard or commit.details.get("shard") == self._shard["shard"]:
                finished, notice = settle(self.store, self.lock, commit)
                self.notices.append(notice)
                (self.recovered if finished else self.taken_back).append(commit)
        if not self._shard:
            sweep(self.store, [entry.path for entry in listed])

    def catch_up(self) -> None:
        """Make its next commits sort after those that other processes have made for this run."""
        names = (entry.name for entry in self.store.files(f"{JOURNAL}/{self.id}"))
        times = (commit_time(name) for name in names if name.partition("-")[0].isdecimal())
        self._latest = max(self._latest, max(times, default=0))

    def close(self) -> None:
        shutil.rmtree(self.workspace.directory, ignore_errors=True)

    def _describe(self, change: Change) -> Commit:
        retired = {entry.path for entry in change.retired}
        staying = (entry.path for entry in change.seen or () if entry.path not in retired)
        commit = Commit(
            self.id,
            new_commit_id(self._latest),
            self.job,
            tuple(file.added for file in change.added),
            tuple(change.retired),
            {**change.details, **self._shard, **({SCHEDULED: True} if self.scheduled else {})},
            tuple(sorted(clashing(staying, retired))) if retired else (),
        )
        self._latest = commit.time
        return commit

    def _settle_last(self) -> bool:
        commit = self._open[-1]
        if self.store.stat(commit.record(PENDING)):
            finished = settle(self.store, self.lock, commit, interrupted=False)[0]
        else:
            finished = self.store.stat(commit.record(JOURNAL)) is not None
        self._open.pop()
        self.committed += [commit] if finished else []
        return finished


@contextmanager
def changing(
    store: Store, job: str, steps: Steps = DIRECT, *, migrating: bool = False
) -> Iterator[Run]:
    """Take the catalog's lock and finish what a dead run left. Plan inside, not before."""
    if not migrating:
        require_migrated(store)
    lock = _wait_for_lock(store, steps)
    try:
        if not migrating:
            require_migrated(store)
        for permit in permits(store):  # Shards can outlive their run.
            steps.say(f"Stopping shard {permit.name}, which an interrupted run left")
            permit.close()
        shutil.rmtree(store.scratch(), ignore_errors=True)
        run = Run(store, lock, job, new_run_id(store))
        run.scheduled = steps.scheduled
        steps.begin(store, run.id)
        try:
            run.recover()
            yield run
            with suppress(DrydockError):  # Its failure is reported, and the next run settles it.
                run.settle()
            store.prune(PENDING)
        finally:
            run.close()
    finally:
        lock.release()


def _wait_for_lock(store: Store, steps: Steps) -> Lock:
    deadline = time.monotonic() + steps.lock_wait
    if (lock := store.try_lock()) is None and steps.lock_wait:
        steps.say(f"Waiting for another run to finish with {store.uri}")
    pause = LOCK_POLL_SECONDS
    while lock is None:
        if time.monotonic() >= deadline:
            raise LockedError(
                f"Another run is changing {store.uri}. Run again when it has finished."
            )
        time.sleep(min(pause, max(deadline - time.monotonic(), 0)))
        pause = min(pause * 1.5, LONGEST_LOCK_POLL_SECONDS)  # Object stores bill each request.
        lock = store.try_lock()
    return lock
