"""A shard's right to work under its parent's lock, kept in `_drydock/shards/<name>/`.

    order.json     what to do; removing it withdraws the permit
    claimed.json   written once a worker holds the permit's own lock
    result.json    what the worker has to report

The worker confirms the order and that lock before each publish and retire. So whoever removes the
order and then gets the lock knows that the shard has stopped, even if it was only thought dead.
"""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from drydock.catalog.errors import LockLostError
from drydock.catalog.journal.records import DamagedStateError, read_state, write_state
from drydock.catalog.storage.store import STATE, Lock, Store

SHARDS = f"{STATE}/shards"
POLL_SECONDS = 0.25

Record = dict[str, Any]


@dataclass(frozen=True)
class Permit:
    store: Store
    name: str

    @property
    def directory(self) -> str:
        return f"{SHARDS}/{self.name}"

    def issue(self, order: Mapping[str, Any]) -> None:
        self._write("order", order)

    def claim(self) -> tuple[Lock, Record]:
        """The lock to commit under, and the order. A permit serves one worker, once."""
        if self.stands() and (lock := self.store.try_lock(self.directory)):
            with ExitStack() as unless_claimed:
                unless_claimed.callback(lock.release)
                if self.stands() and not self._has("claimed"):
                    order = self._read("order")
                    self._write("claimed", {})
                    unless_claimed.pop_all()
                    return _PermitLock(self, lock), order
        raise LockLostError(
            f"{self.store.uri}: shard {self.name} was withdrawn or has been run. "
            "Its parent run, if it is still going, starts another."
        )

    def report(self, result: Mapping[str, Any]) -> None:
        self._write("result", result)

    def stands(self) -> bool:
        return self._has("order")

    def was_let_go(self) -> bool:
        """Whether a worker claimed it and has since finished or died."""
        lock = self.store.try_lock(self.directory) if self._has("claimed") else None
        if lock:
            lock.release()
        return lock is not None

    def withdraw(self) -> None:
        self.store.delete(f"{self.directory}/order.json")

    def close(self) -> Record | None:
        """Withdraw it, wait until its worker has stopped, and clear it away. Returns its result."""
        self.withdraw()
        while (lock := self.store.try_lock(self.directory)) is None:
            time.sleep(POLL_SECONDS)
        lock.release()
        result = None
        with suppress(DamagedStateError):  # Then the shard counts as lost, and is run again.
            result = self._read("result") if self._has("result") else None
        for entry in self.store.files(self.directory):
            self.store.delete(entry.path)
        self.store.prune(self.directory)
        return result

    def _has(self, record: str) -> bool:
        return self.store.stat(f"{self.directory}/{record}.json") is not None

    def _read(self, record: str) -> Record:
        return read_state(self.store, f"{self.directory}/{record}.json")

    def _write(self, record: str, fields: Mapping[str, Any]) -> None:
        self.store.create(f"{self.directory}/{record}.json", write_state(fields))


class _PermitLock(Lock):
    def __init__(self, permit: Permit, lock: Lock) -> None:
        self._permit = permit
        self._lock = lock
        self.lapses = lock.lapses

    def confirm(self) -> None:
        if not self._permit.stands():
            raise LockLostError(
                f"{self._permit.store.uri}: shard {self._permit.name} was withdrawn, and another "
                "run will finish its work."
            )
        self._lock.confirm()

    def release(self) -> None:
        self._lock.release()


def permits(store: Store) -> list[Permit]:
    return [Permit(store, name) for name in store.directories(SHARDS)]
