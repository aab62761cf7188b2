"""A catalog on a local or mounted disk."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import pyarrow as pa

from drydock.catalog.errors import LockLostError, explaining_storage
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Content, Entry, Lock, Store

TEMPORARY_SUFFIX = ".drydock-tmp"
# Another device, or a file system without hard links.
CANNOT_LINK = {errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EINVAL, errno.ENOSYS}
# Flushes that wait together share the file system's journal commits.
FLUSHES_AT_ONCE = 8


class FileLock(Lock):
    """An `flock`, which the kernel releases if the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = filelock.FileLock(path, thread_local=False)
        self._lock.acquire(blocking=False)

    def confirm(self) -> None:
        if not self._path.exists():
            raise LockLostError(f"{self._path} was removed during this run. Run the command again.")

    def release(self) -> None:
        self._lock.release()


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self.uri = str(self.root)

    @property
    def location(self) -> tuple[str, ...]:
        return ("file", *self.root.resolve().parts)

    def overlaps(self, other: Store) -> bool:
        if not isinstance(other, LocalStore):
            return False
        # A link inside a catalog, such as data/ on another disk, makes its target part of it.
        return any(
            ours.is_relative_to(theirs) or theirs.is_relative_to(ours)
            for theirs in other._real_roots()
            for ours in self._real_roots()
        )

    def _real_roots(self) -> list[Path]:
        inside = (self.root / "data", *self.root.glob("data/*"), *self.root.glob("data/*/*/"))
        return [self.root.resolve(), *(path.resolve() for path in inside if path.is_symlink())]

    def files(self, directory: str = "") -> list[Entry]:
        with explaining_storage(self.root / directory):
            return sorted(self._walk(directory, ()), key=lambda entry: entry.path)

    def _walk(self, directory: str, parents: tuple[tuple[int, int], ...]) -> Iterator[Entry]:
        try:
            status = (self.root / directory).stat()
            children = list(os.scandir(self.root / directory))
        except (FileNotFoundError, NotADirectoryError):
            return
        identity = (status.st_dev, status.st_ino)
        if identity in parents:  # A link back to one of its own parents.
            return
        for child in children:
            path = f"{directory}/{child.name}" if directory else child.name
            if child.is_dir():
                yield from self._walk(path, (*parents, identity))
                continue
            try:
                yield _entry(path, child.stat())
            except FileNotFoundError:
                # A broken link must be seen to fail; a file that has just gone is not listed.
                if child.is_symlink():
                    yield _entry(path, child.stat(follow_symlinks=False))

    def directories(self, directory: str = "") -> list[str]:
        parent = self.root / directory
        with explaining_storage(parent):
            return (
                sorted(p.name for p in os.scandir(parent) if p.is_dir()) if parent.is_dir() else []
            )

    def stat(self, path: str) -> Entry | None:
        # Here and in `read`, building a Path would cost more than the call.
        with explaining_storage(path), suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(f"{self.uri}/{path}" if path else self.uri)  # noqa: PTH116
            return None if stat.S_ISDIR(status.st_mode) else _entry(path, status)
        return None

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with explaining_storage(path), open(f"{self.uri}/{path}", "rb") as file:  # noqa: PTH123
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def open(self, entry: Entry) -> pa.NativeFile:
        with explaining_storage(entry.path):
            return pa.OSFile(os.fsencode(f"{self.uri}/{entry.path}"))

    def create(self, path: str, content: Content) -> None:
        self.create_all([(path, content)])

    def create_all(self, files: Sequence[tuple[str, Content]]) -> None:
        targets = [self.root / path for path, _ in files]
        directories = self._make_parents(targets)
        staged: list[Path] = []
        try:
            for (path, content), target in zip(files, targets, strict=True):
                staged.append(_beside(target))
                with explaining_storage(path):
                    _stage(content, staged[-1])
            _flush(staged)
            for (path, _), finished, target in zip(files, staged, targets, strict=True):
                with explaining_storage(path):
                    _name(finished, target)
        finally:
            for temporary in staged:
                temporary.unlink(missing_ok=True)
        _flush_directories(directories)

    def replace(self, path: str, content: bytes) -> None:
        target = self.root / path
        directories = self._make_parents([target])
        with explaining_storage(path):
            temporary = _beside(target)
            temporary.write_bytes(content)
            _flush([temporary])
            temporary.replace(target)
        _flush_directories(directories)

    def copy(self, source: str, target: str) -> None:
        self.create(target, self.root / source)

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        directories = self._make_parents([self.root / target for _, target in moves])
        for source, target in moves:
            with explaining_storage(source):
                old, new = self.root / source, self.root / target
                if os.path.lexists(new):
                    raise FileExistsError(errno.EEXIST, f"{target} already exists")
                try:
                    old.rename(new)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    self.copy(source, target)
                    old.unlink()
            directories.add(old.parent)
        _flush_directories(directories)

    def delete(self, path: str) -> None:
        with explaining_storage(path):
            (self.root / path).unlink(missing_ok=True)

    def prune(self, directory: str) -> None:
        for parent, _, _ in os.walk(self.root / directory, topdown=False):
            with suppress(OSError):
                Path(parent).rmdir()

    def try_lock(self, directory: str = STATE) -> Lock | None:
        path = self.root / directory / "lock"
        _flush_directories(self._make_parents([path]))
        with explaining_storage(path), suppress(filelock.Timeout):
            return FileLock(path)
        return None

    def scratch(self) -> Path:
        # On the catalog's own disk, publishing a finished file is only a link.
        return self.root / STATE / "work"

    def _make_parents(self, targets: Iterable[Path]) -> set[Path]:
        """Make the targets' directories. Returns every directory that will need flushing."""
        changed = {target.parent for target in targets}
        for directory in list(changed):
            with explaining_storage(directory):
                changed.update(p.parent for p in (directory, *directory.parents) if not p.exists())
                directory.mkdir(parents=True, exist_ok=True)
        return changed


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns), status.st_mtime)


def _beside(target: Path) -> Path:
    """A name that Nautilus ignores, since it does not end in .parquet."""
    return target.with_name(secrets.token_hex(8) + TEMPORARY_SUFFIX)


def _stage(content: Content, temporary: Path) -> None:
    if isinstance(content, bytes):
        temporary.write_bytes(content)
    elif not _link(content.resolve(), temporary):
        shutil.copyfile(content, temporary)


def _name(finished: Path, target: Path) -> None:
    if not _link(finished, target):
        # Only the catalog's lock keeps this from racing.
        if target.exists():
            raise FileExistsError(errno.EEXIST, "File exists")
        finished.rename(target)


def _link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in CANNOT_LINK:
            raise
        return False
    return True


def _flush(paths: Sequence[Path]) -> None:
    def flush(share: Sequence[Path]) -> None:
        for path in share:
            with explaining_storage(path):
                descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    threads = min(len(paths), FLUSHES_AT_ONCE)
    list(ordered_map(flush, (paths[first::threads] for first in range(threads)), threads))


def _flush_directories(directories: set[Path]) -> None:
    if os.name != "nt":  # Windows cannot open a directory.
        _flush(sorted(directories))
