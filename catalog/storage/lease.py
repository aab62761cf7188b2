"""The catalog's lock on a remote store or a mount, built from create-only writes alone.

The lease is the highest-numbered file in `_drydock/lease/`. Taking, renewing and releasing it all
create the next number, so of two runs that start from the same file exactly one succeeds. An empty
file means released. Expiry compares two of the server's timestamps, never this machine's with it.
"""

import json
import math
import os
import secrets
import socket
import threading
import time
from contextlib import suppress

from drydock.catalog.errors import (
    AlreadyExistsError,
    LockLostError,
    MissingError,
    RefusedError,
    StorageError,
)
from drydock.catalog.storage.store import STATE, Entry, Lock, Store

LEASES = f"{STATE}/lease"
FORMAT_VERSION = 1
# Short enough for `serve` to settle a dead run's commit, and lift its guards, within a minute.
DEFAULT_TERM_SECONDS = 45
# Servers round their timestamps to whole seconds.
ROUNDING_SECONDS = 1
LEFTOVER_SECONDS = 3600


class Lease(Lock):
    """Renewed in the background every quarter of its term, and trusted for half of it."""

    def __init__(self, store: Store, term: float, directory: str = LEASES) -> None:
        self._store = store
        self._directory = directory
        self._term = term
        holder = {"id": secrets.token_hex(16), "host": socket.gethostname(), "pid": os.getpid()}
        self._body = json.dumps({"version": FORMAT_VERSION, "seconds": term, **holder}).encode()
        self._renewed = (-math.inf, -math.inf)
        self._ended = threading.Event()
        self._writing = threading.Lock()

    def take_after(self, latest: Entry | None) -> bool:
        if not self._append(latest, self._body):
            return False
        threading.Thread(target=self._keep_renewed, name="drydock-lease", daemon=True).start()
        return True

    def end(self, latest: Entry) -> bool:
        """Release another's lease."""
        return self._append(latest, b"")

    def confirm(self) -> None:
        if self._age() >= self._term / 2:
            try:
                self._renew()
            except StorageError as error:
                if self._age() < self._term:
                    raise
                # This ends the run, where a transient error would fail each file in turn.
                raise LockLostError(f"This run's lease could not be renewed. {error}") from error
        if self._ended.is_set():
            raise LockLostError(
                f"{self._store.uri}: this run's lease lapsed or was removed, and another run may "
                "hold it. Run the command again once that has finished."
            )

    def release(self) -> None:
        with self._writing:
            if not self._ended.is_set():
                self._ended.set()
                with suppress(StorageError):  # Then it expires.
                    self._succeed_own(b"")

    def _age(self) -> float:
        # The monotonic clock stops while a machine sleeps, and the wall clock can be set back.
        return max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])

    def _keep_renewed(self) -> None:
        while not self._ended.wait(self._term / 4):
            with suppress(StorageError):  # `confirm` reports an outage that lasts.
                self._renew()

    def _renew(self) -> None:
        with self._writing:
            due = not self._ended.is_set() and self._age() >= self._term / 8
            if due and not self._succeed_own(self._body):
                self._ended.set()

    def _succeed_own(self, body: bytes) -> bool:
        latest = _latest(self._store.files(self._directory))
        with suppress(MissingError):
            if latest and self._store.read(latest.path) == self._body:
                return self._append(latest, body)
        return False

    def _append(self, latest: Entry | None, body: bytes) -> bool:
        started = (time.monotonic(), time.time())
        path = f"{self._directory}/{int(latest.name) + 1 if latest else 1:012}"
        try:
            self._store.create(path, body)
        except AlreadyExistsError:
            return False
        # Old numbers are deleted, so a run that has stalled can create one of them again.
        files = self._store.files(self._directory)
        newest = _latest(files)
        if newest is None or newest.path != path:
            return False
        self._renewed = started
        with suppress(StorageError):
            for file in files:
                abandoned = newest.modified - file.modified > LEFTOVER_SECONDS
                if file != newest and (file.name.isdecimal() or abandoned):
                    self._store.delete(file.path)
        return True


def try_lease(store: Store, directory: str = LEASES) -> Lease | None:
    lease = Lease(store, lease_term(), directory)
    now = _probe(store)
    latest = _latest(store.files(directory))
    return lease if not _is_live(store, latest, now) and lease.take_after(latest) else None


def end_lapsed_lease(store: Store, directory: str, now: float) -> bool:
    """False if the lease is held. `now` is by the clock that dates the store's files."""
    latest = _latest(store.files(directory))
    if not (latest and latest.size):
        return True
    # Its holder may only have stalled, and must find it gone rather than renew it.
    return not _is_live(store, latest, now) and Lease(store, 0, directory).end(latest)


def _is_live(store: Store, lease: Entry | None, now: float) -> bool:
    if not (lease and lease.size):
        return False
    try:
        return now - lease.modified < _term_of(store, lease) + ROUNDING_SECONDS
    except MissingError:  # Renewed since it was listed.
        return True


def probe_path() -> str:
    return f"{LEASES}/probe-{secrets.token_hex(8)}"


def _probe(store: Store) -> float:
    """Refuse a server that ignores create-only. Returns the time on the server's clock."""
    path = probe_path()
    store.create(path, b"first")
    try:
        store.create(path, b"second")
    except AlreadyExistsError:
        if (entry := store.stat(path)) and entry.size == len(b"first"):
            return entry.modified
    finally:
        store.delete(path)
    raise RefusedError(
        f"{store.uri}: the server let a create-only write replace a file, so two writers could "
        "overwrite each other's data. Upgrade the server, or write to another store."
    )


def _latest(files: list[Entry]) -> Entry | None:
    numbered = (file for file in files if file.name.isdecimal())
    return max(numbered, key=lambda file: int(file.name), default=None)


def lease_term() -> float:
    text = os.environ.get("DRYDOCK_LEASE_SECONDS") or str(DEFAULT_TERM_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise RefusedError(f"DRYDOCK_LEASE_SECONDS is {text!r}. Set it to a positive number.")


def _term_of(store: Store, lease: Entry) -> float:
    try:
        return float(json.loads(store.read(lease.path))["seconds"])
    except json.JSONDecodeError:  # Cut short. Its holder cannot renew it, so it will lapse.
        return lease_term()
    except (ValueError, KeyError, TypeError):
        raise RefusedError(
            f"{store.uri}/{lease.path} is not a lease that this version can read. "
            "If no other run is changing the catalog, delete that file."
        ) from None
