"""Every failure that Drydock explains. A message gives the file, the cause and the next step."""

import errno
from typing import Any


class DrydockError(Exception):
    """The base of all of Drydock's errors. `report` is the job's `Report`, once it has one."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class RefusedError(DrydockError):
    """The job was refused before anything changed."""


class LockedError(RefusedError):
    """Another run holds the catalog's lock."""


class JobFailedError(DrydockError):
    """Part of the job failed. The rest was done."""


class DataError(DrydockError):
    """A file or table holds something that cannot be read or stored."""


class FileError(DataError):
    """A fault in one file, which the message names first."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path


class VerificationError(DrydockError):
    """What was written differs from what it was made from."""

    cause = ""
    """The difference alone, without the next step."""


class ConflictError(DrydockError):
    """Another writer changed the files that a plan rests on."""


class StorageError(DrydockError):
    """A disk or object store failed."""


class TransientError(StorageError):
    """A store failed in a way that may pass. Only these are retried."""


class MissingError(StorageError):
    """No such file."""


class AlreadyExistsError(StorageError):
    """A create-only write found its name taken."""


class LockLostError(StorageError):
    """This run no longer holds the catalog's lock."""


def storage_error(path: object, error: OSError) -> StorageError:
    """Explain an operating-system error on `path`."""
    cause = f"{path}: {error.strerror or error}"
    match error.errno:
        case errno.ENOENT:
            return MissingError(f"{cause}. Check the path, and that nothing else is moving files.")
        case errno.EEXIST:
            return AlreadyExistsError(f"{cause}. Check that nothing else is writing there.")
        case errno.ENOSPC | errno.EDQUOT | errno.EFBIG:
            return StorageError(f"{path}: the disk is full. Free some space, then run again.")
        case errno.EACCES | errno.EPERM | errno.EROFS:
            return StorageError(f"{cause}. Give this user access, then run again.")
        case _:
            return StorageError(f"{cause}. Check the path and the disk, then run again.")


class explaining_storage:  # noqa: N801 - a generator would cost more than most calls inside it
    """Raises `storage_error` for an operating-system error that is met inside."""

    def __init__(self, path: object) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise storage_error(self._path, error) from error
