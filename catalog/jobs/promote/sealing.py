"""Whether a staged file's writer has finished with it."""

import signal
import sys
from pathlib import Path

from drydock.catalog.errors import MissingError, explaining_storage
from drydock.catalog.jobs.promote.ipc.messages import END_MARKER
from drydock.catalog.jobs.promote.layout import StagedFile, local_root
from drydock.catalog.storage import mounts
from drydock.catalog.storage.store import Store

SALVAGE = "If its writer is dead, add --salvage."
BEING_WRITTEN = "it is still being written"


class NotSealedError(Exception):
    """Says why a file must wait. That is no failure."""


def sealed(staging: Store, file: StagedFile, salvage: bool) -> tuple[StagedFile, bool]:
    """The file as it is now, and whether its writer left it unfinished."""
    if not file.is_partial:
        if (file.sealed_by_name and file.entry.size) or _has_end_marker(staging, file):
            return file, False
        if salvage:
            return file, True
        state = "has no end marker" if file.entry.size else "is empty"
        raise NotSealedError(f"it {state}, so it may still be being written. {SALVAGE}")
    if not file.entry.size:
        # A writer makes the file and then locks it, so even a test of the lock could fail it.
        raise NotSealedError("no row has reached the disk. If its writer is dead, they are lost.")
    root = local_root(staging)
    try:
        held = _is_locked(root / file.entry.path) if root else None
    except MissingError:
        held = True
    if held is None and not salvage:
        raise NotSealedError(f"it is partial, and its lock cannot be tested here. {SALVAGE}")
    # It may have grown between the listing and its writer's death.
    if held or (entry := staging.stat(file.entry.path)) is None:
        raise NotSealedError(BEING_WRITTEN)
    return file._replace(entry=entry), True


def _has_end_marker(staging: Store, file: StagedFile) -> bool:
    start = file.entry.size - len(END_MARKER)
    return start >= 0 and staging.read(file.entry.path, start, file.entry.size) == END_MARKER


def _is_locked(path: Path) -> bool | None:
    """None where the system or the file system has no locks that reach every writer."""
    if sys.platform == "win32":
        return None
    import fcntl

    with explaining_storage(path), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        return _is_served(file.fileno()) if mounts.is_on_own_disk(path) else None


def _is_served(descriptor: int) -> bool:
    """Whether a file server holds it for a writer on another machine, whose `flock` stays there."""
    if sys.platform == "linux":
        import fcntl

        try:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # How NFS passes a lock on.
            # A read lease is refused while the file is open for writing. One that is granted ends
            # on closing, and its signal must be harmless until then.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
