"""A catalog on a local or mounted disk."""

import errno
import os
import secrets
import shutil
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import pyarrow as pa

from drydock.catalog.errors import explaining_storage
from drydock.catalog.home import expanded
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage import links
from drydock.catalog.storage.locks import try_disk_lock
from drydock.catalog.storage.store import STATE, Content, Dated, Entry, Lock, Store

TEMPORARY_SUFFIX = ".drydock-tmp"
# Another device, or a file system without hard links.
CANNOT_LINK = {errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EINVAL, errno.ENOSYS}
# Flushes that wait together share the file system's journal commits.
FLUSHES_AT_ONCE = 8
CANNOT_FLUSH = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS}
STALE_CLAIM_SECONDS = 60

_unflushed = threading.local()


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = expanded(root).absolute()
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
            for ours, theirs in product(self._real_roots(), other._real_roots())
        )

    def _real_roots(self) -> list[Path]:
        inside = (self.root / "data", *self.root.glob("data/*"), *self.root.glob("data/*/*/"))
        return [self.root.resolve(), *(path.resolve() for path in inside if path.is_symlink())]

    def linked_directories(self) -> list[list[str]]:
        with explaining_storage(self.root):
            return links.linked_directories(self.root)

    def files(self, directory: str = "") -> list[Entry]:
        with explaining_storage(self.root / directory):
            return sorted(self._walk(directory, ()), key=lambda entry: entry.path)

    def _walk(self, directory: str, parents: tuple[tuple[int, int], ...]) -> Iterator[Entry]:
        if not (children := self._children(directory)):
            return
        try:
            status = os.stat(self._plain(directory))
        except FileNotFoundError:
            links.refuse_broken(self.root / directory)
            return
        identity = (status.st_dev, status.st_ino)
        if identity in parents:  # A link back to one of its own parents.
            return
        for child in children:
            path = f"{directory}/{child.name}" if directory else child.name
            retired = links.retired_target(self.root, path) if child.is_symlink() else None
            if child.is_dir() and not retired:
                yield from self._walk(path, (*parents, identity))
            elif retired:  # Vacuum frees it even if its target has gone.
                yield _entry(path, retired.stat() if retired.is_file() else os.lstat(child))
            else:
                try:
                    yield _entry(path, child.stat())
                except FileNotFoundError:  # A file that has just gone is not listed.
                    if not child.name.startswith(".#"):  # An editor's lock is a link to nothing.
                        links.refuse_broken(Path(child))

    def directories(self, directory: str = "") -> list[str]:
        """A link that leads nowhere is among them, and stops whoever looks inside."""
        with explaining_storage(self.root / directory):
            return sorted(
                child.name
                for child in self._children(directory)
                if child.is_dir() or (child.is_symlink() and not Path(child).exists())
            )

    def _children(self, directory: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self._plain(directory)))
        except (FileNotFoundError, NotADirectoryError):
            links.refuse_broken(self.root / directory)
            return []

    def stat(self, path: str) -> Entry | None:
        with explaining_storage(path):
            try:
                status = os.stat(self._content(path))
            except (FileNotFoundError, NotADirectoryError):
                links.refuse_broken(self.root / path)
                return None
            return None if stat.S_ISDIR(status.st_mode) else _entry(path, status)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with self._reaching(path), open(self._content(path), "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def open(self, entry: Entry) -> pa.NativeFile:
        with self._reaching(entry.path):
            return pa.OSFile(os.fsencode(self._content(entry.path)))

    def _plain(self, path: str) -> str:
        return f"{self.uri}/{path}" if path else self.uri

    def _content(self, path: str) -> str:
        return str(links.retired_target(self.root, path) or self._plain(path))

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        with explaining_storage(path):
            try:
                yield
            except FileNotFoundError:
                links.refuse_broken(self.root / path)
                raise

    def create(self, path: str, content: Content) -> None:
        self.create_all([(path, content)])

    def create_all(self, files: Sequence[tuple[str, Content]]) -> None:
        directories = self._make_parents(path for path, _ in files)
        staged: list[str] = []
        try:
            for path, content in files:
                staged.append(_beside(self._plain(path)))
                with explaining_storage(path):
                    _stage(content, staged[-1])
            _flush(staged)
            for (path, _), finished in zip(files, staged, strict=True):
                with explaining_storage(path):
                    _name(finished, self._plain(path))
        finally:
            for temporary in staged:
                with suppress(FileNotFoundError):
                    os.unlink(temporary)
        _flush_directories(directories)

    def replace(self, path: str, content: bytes) -> None:
        directories = self._make_parents([path])
        with explaining_storage(path):
            _stage(content, temporary := _beside(self._plain(path)))
            _flush([temporary])
            os.replace(temporary, self._plain(path))
        _flush_directories(directories)

    @contextmanager
    def flushing_once(self) -> Iterator[None]:
        directories: set[Path] = set()
        _unflushed.directories = directories
        try:
            yield
        finally:
            del _unflushed.directories
            _flush_directories(directories)

    def copy(self, source: str, target: str) -> None:
        # A second name for a plain file has no bytes of its own to flush.
        if (waiting := getattr(_unflushed, "directories", None)) is not None:
            old, new = f"{self.uri}/{source}", self.root / target
            with suppress(OSError):  # The longer way explains it, or finds another.
                if stat.S_ISREG(os.lstat(old).st_mode):
                    os.link(old, new)
                    waiting.add(new.parent)
                    return
        with self._reaching(source):
            content, new = Path(self._content(source)).resolve(strict=True), self.root / target
            text = (self.root / source).readlink() if (self.root / source).is_symlink() else None
            same = text and os.path.realpath(new.parent / text) == str(content)
        if text and same:
            self._create_link(target, text)
        else:
            self.create(target, content)

    def _create_link(self, path: str, text: Path) -> None:
        directories = self._make_parents([path])
        with explaining_storage(path):
            (self.root / path).symlink_to(text)
        _flush_directories(directories)

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        directories = self._make_parents(target for _, target in moves)
        for source, target in moves:
            with self._reaching(source):
                old, new = self.root / source, self.root / target
                if os.path.lexists(new):
                    raise FileExistsError(errno.EEXIST, f"{target} already exists")
                try:
                    old.rename(new)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    if old.is_symlink():
                        self._create_link(target, old.readlink())
                    else:
                        self.copy(source, target)
                    old.unlink()
            directories.add(old.parent)
        _flush_directories(directories)

    def delete(self, path: str) -> None:
        with explaining_storage(path):
            try:
                os.unlink(self._plain(path))
            except FileNotFoundError:
                links.refuse_broken(self.root / path)

    def prune(self, directory: str) -> None:
        for parent, _, files in os.walk(self.root / directory, topdown=False):
            if not files and (directory.startswith(STATE) or not self._is_linked(Path(parent))):
                with suppress(OSError):
                    Path(parent).rmdir()

    def _is_linked(self, directory: Path) -> bool:
        """Without it, a link would lead nowhere."""
        path = directory.relative_to(self.root).as_posix()
        return any(path in paths and len(paths) > 1 for paths in self.linked_directories())

    def try_lock(self, directory: str = STATE) -> Lock | None:
        _flush_directories(self._make_parents([f"{directory}/lock"]))
        with explaining_storage(self.root / directory):
            # A trash that is out of reach must stop a run before it publishes, not after.
            for child in self._children(directory):
                links.refuse_broken(Path(child))
        return try_disk_lock(self, self.root, directory)

    def scratch(self) -> Path:
        # On the catalog's own disk, publishing a finished file is only a link.
        return self.root / STATE / "work"

    def _make_parents(self, paths: Iterable[str]) -> set[Path]:
        """Make these files' directories. Returns every directory that will need flushing."""
        changed = {self.root / name for name in {path.rpartition("/")[0] for path in paths}}
        for directory in list(changed):
            with explaining_storage(directory):
                if directory.is_dir():
                    continue
                with suppress(OSError):  # The longer way explains it, or makes the parents.
                    directory.mkdir()
                    changed.add(directory.parent)
                    continue
                links.refuse_broken(directory)
                missing = directory
                while not missing.exists():
                    changed.add(missing := missing.parent)
                directory.mkdir(parents=True, exist_ok=True)
        return changed


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns), status.st_mtime)


def _beside(target: str) -> str:
    """A name that Nautilus ignores, since it does not end in .parquet."""
    return f"{os.path.dirname(target)}/{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"


def _stage(content: Content, temporary: str) -> None:
    modified = None
    if isinstance(content, bytes):
        with open(temporary, "xb") as file:
            file.write(content)
        modified = content.modified_ns if isinstance(content, Dated) else None
    elif not _link(content.resolve() if content.is_symlink() else content, temporary):
        shutil.copyfile(content, temporary)
        modified = content.stat().st_mtime_ns  # As a link would keep it.
    if modified:
        with suppress(OSError):  # A commit knows its files by their time, where it can set that.
            os.utime(temporary, ns=(modified, modified))


def _name(finished: str, target: str) -> None:
    if _link(finished, target):
        return
    # A rename would replace a rival's file, so the name is claimed first. The lease rests on this.
    claim = Path(target + TEMPORARY_SUFFIX)
    with suppress(FileNotFoundError):
        if os.stat(finished).st_mtime - claim.stat().st_mtime > STALE_CLAIM_SECONDS:
            claim.unlink()
    claim.touch(exist_ok=False)
    try:
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists")
        os.rename(finished, target)
    finally:
        claim.unlink(missing_ok=True)


def _link(source: str | Path, target: str) -> bool:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in CANNOT_LINK:
            raise
        return False
    return True


def _flush(paths: Sequence[str]) -> None:
    def flush(share: Sequence[str]) -> None:
        for path in share:
            with explaining_storage(path):
                descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
                try:
                    _sync(descriptor)
                finally:
                    os.close(descriptor)

    threads = min(len(paths), FLUSHES_AT_ONCE)
    list(ordered_map(flush, (paths[first::threads] for first in range(threads)), threads))


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the bytes in the drive's own cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in {*CANNOT_FLUSH, errno.ENOTTY}:
                raise
        else:
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems have no flush for directories.
        if error.errno not in CANNOT_FLUSH or not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise


def _flush_directories(directories: set[Path]) -> None:
    if os.name != "nt":  # Windows cannot open a directory.
        _flush(sorted(map(str, directories)))
