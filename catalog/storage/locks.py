"""The catalog's lock on a disk, which one run may reach directly and another through a mount.

Runs on the disk itself exclude each other by `flock`, which ends with its process. Runs that come
through a mount cannot rely on that, and take the lease. Between the two kinds, each first shows
itself and then looks for the other, so at least one gives way. A run on the disk shows itself by a
beacon: an empty file beside the leases, which it keeps touching.
"""

import errno
import os
import re
import secrets
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock

from drydock.catalog.errors import LockLostError, StorageError, explaining_storage
from drydock.catalog.storage import mounts
from drydock.catalog.storage.lease import ROUNDING_SECONDS, end_lapsed_lease, lease_term, try_lease
from drydock.catalog.storage.store import Lock, Store

BEACON = re.compile(r"disk-[0-9a-f]+-(\d+)ms")
NO_FLOCK = {errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL}


class Beacon(Lock):
    """Only for the holder of the `flock`. It takes no space, so a full disk can be vacuumed."""

    def __init__(self, store: Store, root: Path, leases: str) -> None:
        self._store, self._leases, self._term = store, leases, lease_term()
        self._path = root / leases / f"disk-{secrets.token_hex(8)}-{self._term * 1000:.0f}ms"
        self._shown: float | None = None
        self._lost = False
        self._ended = threading.Event()
        self._touching = threading.Lock()

    def take(self) -> bool:
        for left in self._path.parent.glob("disk-*"):
            left.unlink(missing_ok=True)
        threading.Thread(target=self._keep_shown, name="drydock-beacon", daemon=True).start()
        return self._show()

    def confirm(self) -> None:
        if not self._show():
            raise LockLostError(
                f"{self._store.uri}: this run's lock lapsed or was removed, and another run may "
                "hold it. Run the command again once that has finished."
            )

    def release(self) -> None:
        with self._touching, suppress(OSError):  # Then it expires.
            self._ended.set()
            self._path.unlink()

    def _keep_shown(self) -> None:
        while not self._ended.wait(self._term / 4):
            with suppress(StorageError):  # `confirm` reports a fault that lasts.
                self._show()

    def _show(self) -> bool:
        with self._touching, explaining_storage(self._path):
            if self._lost or self._ended.is_set():
                return False
            now = time.time()
            lapsed = self._shown is None or not 0 <= now - self._shown < self._term / 2
            try:
                self._touch()
                self._shown = now
            except FileNotFoundError:
                self._lost = True
            except OSError as error:
                # With no room for the beacon there is none for a rival's lease.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
            self._lost |= lapsed and not end_lapsed_lease(self._store, self._leases, now)
            return not self._lost

    def _touch(self) -> None:
        if self._shown is None:
            self._path.parent.mkdir(exist_ok=True)
            self._path.touch()
        else:
            os.utime(self._path)


class DiskLock(Lock):
    """An `flock`, with the beacon or the lease that goes with it."""

    def __init__(self, path: Path, companion: Lock, held: ExitStack) -> None:
        self._path, self._companion, self._held = path, companion, held
        # Until some run has come through a mount, only death has parted one from its lock.
        self.lapses = any(path.parent.glob("lease/[0-9]*"))

    def confirm(self) -> None:
        if not self._path.exists():
            raise LockLostError(f"{self._path} was removed during this run. Run the command again.")
        self._companion.confirm()

    def release(self) -> None:
        self._held.close()


def try_disk_lock(store: Store, root: Path, directory: str) -> Lock | None:
    path, leases = root / directory / "lock", f"{directory}/lease"
    direct = mounts.is_on_own_disk(path)
    with ExitStack() as held, explaining_storage(path):
        flock = filelock.FileLock(path, thread_local=False)
        try:
            flock.acquire(blocking=False)
        except filelock.Timeout:
            return None
        except OSError as error:
            if direct or error.errno not in NO_FLOCK:
                raise
        held.callback(flock.release)
        if direct:
            beacon = Beacon(store, root, leases)
            held.callback(beacon.release)
            return DiskLock(path, beacon, held.pop_all()) if beacon.take() else None
        if (lease := try_lease(store, leases)) is None:
            return None
        held.callback(lease.release)
        return DiskLock(path, lease, held.pop_all()) if _put_out_beacons(store, leases) else None


def _put_out_beacons(store: Store, leases: str) -> bool:
    """False if one is live. The lease that has just been written tells the disk's own time."""
    files = store.files(leases)
    now = max((file.modified for file in files), default=0)
    for file in files:
        if match := BEACON.fullmatch(file.name):
            if now - file.modified < int(match[1]) / 1000 + ROUNDING_SECONDS:
                return False
            store.delete(file.path)
    return True
