"""A local store that fails on demand, to show that a job survives a fault at any point.

    for store in every_fault(template, tmp_path, "crash", renames=False):
        with suppress(Crash, DrydockError):
            job(store)
        job(store.root)                 # the rerun
        assert ...

"crash" stands for a killed process: the operation and every later one raise `Crash`.
"error" fails one operation. "lost reply" carries one out and then reports a passing failure.
"outage" fails three in a row, so that the first attempt to clear up fails too.
"""

import itertools
import shutil
import threading
from pathlib import Path
from unittest import mock

from drydock.catalog.errors import StorageError, TransientError
from drydock.catalog.storage import local
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import Store

FAULTS = ("crash", "error", "lost reply", "outage")
READS = ("files", "directories", "stat", "read", "open")
WRITES = ("create", "replace", "copy", "rename", "delete")
OUTAGE_OPERATIONS = 3


class Crash(BaseException):
    """Nothing in the product may catch it."""


class FaultyStore(Store):
    """Operation number `at`, counting from 0 among those named in `on`, meets `fault`.

    With `renames=False` it moves by copy and delete, as object stores do. `log` lists the
    operations as (name, path), and `before(name, path)` is called ahead of each, to play another
    writer or to raise.
    """

    def __init__(
        self, root, fault="crash", at=None, *, renames=True, on=READS + WRITES, before=None
    ):
        self.root = Path(root)
        self.disk = LocalStore(self.root)
        self.uri = self.disk.uri
        self.fault, self.at, self.renames, self.on, self.before = fault, at, renames, on, before
        self.log = []
        self.fired = False
        self._numbers = itertools.count()
        self._counting = threading.Lock()

    def _do(self, name, path, operation):
        if self.before:
            self.before(name, path)
        with self._counting:
            self.log.append((name, path))
            number = next(self._numbers) if name in self.on else -1
            length = OUTAGE_OPERATIONS if self.fault == "outage" else 1
            due = self.at is not None and self.at <= number < self.at + length
            self.fired |= due
        if self.fault == "crash" and self.fired:
            raise Crash(f"{name} {path}")
        if not due:
            return operation()
        if self.fault == "lost reply":
            operation()
        kind = StorageError if self.fault == "error" else TransientError
        raise kind(f"{path}: injected fault in {name}.")

    @property
    def location(self):
        return self.disk.location

    def files(self, directory=""):
        return self._do("files", directory, lambda: self.disk.files(directory))

    def directories(self, directory=""):
        return self._do("directories", directory, lambda: self.disk.directories(directory))

    def stat(self, path):
        return self._do("stat", path, lambda: self.disk.stat(path))

    def read(self, path, start=0, stop=None):
        return self._do("read", path, lambda: self.disk.read(path, start, stop))

    def open(self, entry):
        return self._do("open", entry.path, lambda: self.disk.open(entry))

    def create(self, path, content):
        self._do("create", path, lambda: self.disk.create(path, content))

    def replace(self, path, content):
        self._do("replace", path, lambda: self.disk.replace(path, content))

    def copy(self, source, target):
        # A real copy, which unlike a link has a version of its own.
        self._do("copy", target, lambda: self.disk.create(target, self.disk.read(source)))

    def move_all(self, moves):
        if not self.renames:
            return super().move_all(moves)
        for move in moves:
            self._do("rename", move[0], lambda move=move: self.disk.move_all([move]))
        return None

    def delete(self, path):
        self._do("delete", path, lambda: self.disk.delete(path))

    def linked_directories(self):
        return self.disk.linked_directories()

    def prune(self, directory):
        self.disk.prune(directory)

    def try_lock(self, *directory):
        return self.disk.try_lock(*directory)

    def scratch(self):
        return self.disk.scratch()


def every_fault(template, scratch, fault="crash", **options):
    """For each storage operation of a job in turn, a store that fails there.

    Each is a fresh copy of the catalog at `template`, in `scratch`/faulty. It ends after the
    first round in which the job finishes without meeting its fault.
    """
    root = Path(scratch, "faulty")
    for at in itertools.count():
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(template, root)
        store = FaultyStore(root, fault, at, **options)
        with without_flushing():
            yield store
        if not store.fired:
            assert at, "the job used no storage operation"
            return


def without_flushing():
    """Simulated faults do not cut the power, and flushes would be most of a test's time."""
    return mock.patch.object(local, "_flush", lambda paths: None)
