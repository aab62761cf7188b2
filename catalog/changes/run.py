"""A run: one job's hold on a catalog, from taking its lock to letting go."""

from __future__ import annotations

import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from drydock.catalog.changes import commit as protocol
from drydock.catalog.changes.change import Change
from drydock.catalog.changes.journal import (
    JOURNAL,
    PENDING,
    Commit,
    commits,
    new_commit_id,
    new_run_id,
    require_migrated,
)
from drydock.catalog.changes.permits import permits
from drydock.catalog.changes.recovery import settle
from drydock.catalog.errors import DrydockError, LockedError, LockLostError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Lock, Store

LOCK_POLL_SECONDS = 0.25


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
        self._shard: Mapping[str, Any] = {"shard": shard} if shard else {}
        self._unsettled: list[Commit] = []
        self._settling = threading.Lock()

    def commit(self, change: Change) -> Commit:
        """Raises `ConflictError`, with nothing changed, if the plan is stale: plan again."""
        self._settle_failed()
        self.lock.confirm()
        protocol.require_current(self.store, change)
        added = tuple(file.added for file in change.added)
        details = {**change.details, **self._shard}
        commit = Commit(self.id, new_commit_id(), self.job, added, tuple(change.retired), details)
        try:
            self.store.create(commit.record(PENDING), commit.to_bytes())
            protocol.publish(self.store, self.lock, change.added)
            if commit.retired:
                protocol.require_sources(self.store, commit.retired)
                protocol.retire(self.store, self.lock, commit, commit.retired)
            protocol.close(self.store, commit)
        except LockLostError:
            raise
        except DrydockError:
            if not self._settle(commit):
                raise
        return commit

    def recover(self) -> None:
        """Settle what dead runs left; in a shard, only what its own earlier attempts left."""
        for commit in commits(self.store, PENDING):
            if not self._shard or commit.details.get("shard") == self._shard["shard"]:
                self.notices.append(settle(self.store, self.lock, commit)[1])

    def close(self) -> None:
        shutil.rmtree(self.workspace.directory, ignore_errors=True)

    def _settle(self, commit: Commit) -> bool:
        with self._settling:
            try:
                if not self.store.stat(commit.record(PENDING)):
                    return bool(self.store.stat(commit.record(JOURNAL)))
                return settle(self.store, self.lock, commit, interrupted=False)[0]
            except DrydockError:
                self._unsettled.append(commit)
                raise

    def _settle_failed(self) -> None:
        """No commit may build on one whose outcome is open."""
        with self._settling:
            waiting, self._unsettled = self._unsettled, []
        while waiting:
            try:
                self._settle(waiting.pop())
            except DrydockError:
                self._unsettled += waiting
                raise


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
        run = Run(store, lock, job, new_run_id())
        try:
            run.recover()
            yield run
            store.prune(PENDING)
        finally:
            run.close()
    finally:
        lock.release()


def _wait_for_lock(store: Store, steps: Steps) -> Lock:
    deadline = time.monotonic() + steps.lock_wait
    if (lock := store.try_lock()) is None and steps.lock_wait:
        steps.say(f"Waiting for another run to finish with {store.uri}")
    while lock is None:
        if time.monotonic() >= deadline:
            raise LockedError(
                f"Another run is changing {store.uri}. Run again when it has finished."
            )
        time.sleep(LOCK_POLL_SECONDS)
        lock = store.try_lock()
    return lock
