"""Processes played by threads that take turns, so that any interleaving can be replayed.

An `Actor` runs one job at a time on real stores, and meets a `Fault` at a chosen operation. Under
`Clocks.running` its waits take no time, and `Clocks.outlast_leases` takes none either.
"""

import hashlib
import os
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

from drydock.catalog.errors import TransientError
from drydock.catalog.storage.lease import try_lease
from drydock.catalog.storage.store import STATE, Entry, Store
from support.faults import READS, Crash, FaultyStore

LEASE_SECONDS = 1200  # Too long for any renewal in the background.
SHORTEST_SLEEP = 31  # Two polls use up the wait for a lock.
PATIENCE_SECONDS = 120
CHANGES = ("create", "replace", "copy", "delete")
BATCHES = ("create_all", "move_all")


class Cancelled(BaseException):
    """As a signal handler raises, once. The process lives on to clear up."""


@dataclass
class Fault:
    """Strikes after `skip` operations: of "all", "changes", "removals", or changes to "rows".

    "kill" and "cancel" come before the operation, and "lost reply" after it. "pause" hands the
    turn back with the request in flight. It lands when the job is resumed.
    """

    kind: str
    among: str
    skip: int

    def strikes(self, name, paths):
        rows = any(not path.startswith("_") for path in paths)
        changes = name not in READS and not any("/lease/" in path for path in paths)
        removes = changes and name in ("delete", "move_all")
        among = {"all": True, "changes": changes, "removals": removes, "rows": changes and rows}
        if among[self.among]:
            self.skip -= 1
            return self.skip == -1
        return False


class Clocks:
    """The server's clock and the actors', ahead of the real one by the time that was skipped."""

    def __init__(self):
        self.skipped = 0
        self.skipped_when_written = {}

    def outlast_leases(self):
        self.skipped += LEASE_SECONDS + 10

    def dated(self, result):
        if isinstance(result, list):
            return list(map(self.dated, result))
        if isinstance(result, Entry):
            skipped = self.skipped_when_written.get(result.path, 0)
            return replace(result, modified=result.modified + skipped)
        return result

    @contextmanager
    def running(self):
        def read(real, unit, wall):
            if not (actor := _current_actor()):
                return real()
            return real() + unit * (self.skipped + actor.slept + wall * actor.skew)

        def sleep(seconds, real=time.sleep):
            if not (actor := _current_actor()):
                return real(seconds)
            actor.slept += max(round(seconds), SHORTEST_SLEEP)
            return None

        with ExitStack() as stack:
            for name, unit, wall in (("time", 1, 1), ("time_ns", 10**9, 1), ("monotonic", 1, 0)):
                shifted = partial(read, getattr(time, name), unit, wall)
                stack.enter_context(mock.patch.object(time, name, shifted))
            stack.enter_context(mock.patch.object(time, "sleep", sleep))
            term = {"DRYDOCK_LEASE_SECONDS": str(LEASE_SECONDS)}
            stack.enter_context(mock.patch.dict(os.environ, term))
            yield


def _current_actor():
    return getattr(threading.current_thread(), "actor", None)


class Actor:
    """After `start` or `resume` it is `paused`, or has an `outcome`: a report or an exception."""

    def __init__(self, clocks):
        self.clocks = clocks
        self.skew = self.slept = 0
        self.paused = False
        self.log = []
        """The operations of its latest turn, as (name, paths)."""
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)

    def drives(self, store):
        """Put this actor's faults in the way of the store's operations, and its lease's."""
        store.concurrency = 1
        for name in (*READS, *CHANGES):
            setattr(store, name, partial(self._operate, name, getattr(store, name)))
        for name in BATCHES:
            if getattr(type(store), name) is not getattr(Store, name):
                setattr(store, name, partial(self._one_by_one, name, getattr(store, name)))
        return store

    def start(self, job, fault=None):
        def run():
            self._go.acquire()
            try:
                self.outcome = job()
            except BaseException as error:
                self.outcome = error
            self._stopped.release()

        self.outcome, self.slept = None, 0
        self._dead = self._inside = False
        thread = threading.Thread(target=run, daemon=True)
        thread.actor = self
        thread.start()
        self.resume(fault)

    def resume(self, fault=None):
        self.fault, self.struck, self.paused, self.log = fault, None, False, []
        self._go.release()
        assert self._stopped.acquire(timeout=PATIENCE_SECONDS), "the job hangs"

    def _one_by_one(self, name, operation, items, *more, **options):
        for item in items:
            self._operate(name, operation, [item], *more, **options)

    def _operate(self, name, operation, *arguments, **options):
        if self._inside:
            return operation(*arguments, **options)
        named = arguments[0][0] if name in BATCHES else arguments
        paths = [getattr(each, "path", each) for each in named if isinstance(each, str | Entry)]
        kind = None
        if not self._dead and self.fault and self.fault.strikes(name, paths):
            kind = self.fault.kind
            self.struck = kind, name, paths
        if kind == "pause":
            self.paused = True
            self._stopped.release()
            self._go.acquire()
        self._dead |= kind == "kill"
        if self._dead:
            raise Crash
        if kind == "cancel":
            raise Cancelled
        self.log.append((name, paths))
        self._inside = True
        try:
            result = operation(*arguments, **options)
        finally:
            self._inside = False
        if name not in READS:
            self.clocks.skipped_when_written[paths[-1]] = self.clocks.skipped
        if kind == "lost reply":
            raise TransientError(f"{paths}: the reply to {name} was lost.")
        return self.clocks.dated(result)


class BucketOnDisk(FaultyStore):
    """S3's ways at a disk's speed: a lease, moves by copy and delete, and hashes for versions."""

    move_all = Store.move_all

    def __init__(self, root, scratch):
        super().__init__(root, renames=False)
        self._scratch = scratch

    @property
    def location(self):
        return ("bucket", *self.root.parts)

    def files(self, directory=""):
        return list(map(self._tagged, super().files(directory)))

    def stat(self, path):
        return (entry := super().stat(path)) and self._tagged(entry)

    def delete(self, path):
        super().delete(path)
        for folder in (self.root / path).parents:
            if folder == self.root or not folder.exists() or any(folder.iterdir()):
                break
            folder.rmdir()

    def try_lock(self, directory=STATE):
        return try_lease(self, f"{directory}/lease")

    def scratch(self):
        return self._scratch

    def _tagged(self, entry):
        return replace(entry, version=hashlib.sha256(self.disk.read(entry.path)).hexdigest())
