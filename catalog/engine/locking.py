"""Taking a catalog's lock for a run, and first finishing what a dead run left."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.snapshots import refuse_snapshot
from drydock.catalog.engine.custody import note_withdrawn
from drydock.catalog.errors import LockedError, StorageError
from drydock.catalog.journal.permits import SHARDS, permits
from drydock.catalog.journal.recent import RECENT, latest_run
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    RUN_ID,
    WATCHED,
    commits,
    new_run_id,
    require_migrated,
)
from drydock.catalog.journal.run import Run
from drydock.catalog.journal.salvage import salvage
from drydock.catalog.journal.watch import keep_watch
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import STATE, Lock, Store

LOCK_POLL_SECONDS = 0.25
LONGEST_LOCK_POLL_SECONDS = 5
SALVAGING_JOB = "repair"


@contextmanager
def changing(
    store: Store,
    job: str,
    steps: Steps = DIRECT,
    *,
    migrating: bool = False,
    make_room: Callable[[Run], None] | None = None,
) -> Iterator[Run]:
    """Take the catalog's lock and finish what a dead run left. Plan inside, not before.

    If the store fails during recovery, as a full disk does, `make_room` comes before a second try.
    """
    refuse_snapshot(store)
    if not migrating:
        require_migrated(store)
    lock = _wait_for_lock(store, steps)
    try:
        if not migrating:
            require_migrated(store)
        with closing(_new_run(store, lock, job, steps)) as run:
            run.notices += store.notices()
            if job == SALVAGING_JOB:
                run.notices += salvage(store, lock)
            if run.untidy:
                _recover(run, make_room)
            try:
                yield run
            finally:
                run.stop()
            if lock.lapses and run.untidy and not store.files(PENDING):
                for notice in keep_watch(store, lock, adopting=True):
                    steps.say(notice)
            store.prune(PENDING)
    finally:
        lock.release()


def _new_run(store: Store, lock: Lock, job: str, steps: Steps) -> Run:
    """Its id sorts after every recorded run, whatever the clocks have said."""
    folders = {PENDING, SHARDS, WATCHED, RECENT, JOURNAL}
    if store.in_bucket:  # One request shows which of them are worth a look.
        folders &= {f"{STATE}/{name}" for name in store.directories(STATE)}
    for permit in permits(store) if SHARDS in folders else ():  # Shards can outlive their run.
        steps.say(f"Stopping shard {permit.name}, which an interrupted run left")
        permit.close()
    shutil.rmtree(store.scratch(), ignore_errors=True)
    untidy = not folders.isdisjoint({PENDING, SHARDS, WATCHED})
    pending = [*filter(RUN_ID.fullmatch, store.directories(PENDING))] if untidy else []
    latest = latest_run(store) if folders else ""
    run = Run(store, lock, job, new_run_id(after=max([latest, *pending])))
    run.untidy, run.follows = untidy, latest if lock.lapses else None
    run.scheduled, run.before_commit = steps.scheduled, steps.proceed
    steps.begin(store, run.id)
    return run


def _recover(run: Run, make_room: Callable[[Run], None] | None) -> None:
    store, lock = run.store, run.lock
    try:
        if pending := commits(store, PENDING):
            Manifest(store).expect_late(pending)
        run.recover()
        with suppress(StorageError):  # On a full disk, the run may be here to make room.
            note_withdrawn(store, run.taken_back)
        run.notices += keep_watch(store, lock)
        if lock.lapses:
            run.follows = latest_run(store)
    except StorageError:
        if make_room is None:
            raise
        make_room(run)
        _recover(run, None)


def _wait_for_lock(store: Store, steps: Steps) -> Lock:
    steps.proceed()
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
        steps.proceed(afresh=True)
        lock = store.try_lock()
    return lock
