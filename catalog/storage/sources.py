"""Any other file system that fsspec knows, such as a zip archive, for reading only."""

import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import fsspec
import pyarrow as pa

from drydock.catalog.errors import MissingError, RefusedError, StorageError, explaining_storage
from drydock.catalog.home import drydock_home, expanded
from drydock.catalog.storage import ranges
from drydock.catalog.storage.options import decoded
from drydock.catalog.storage.retries import Diagnosis, retrying
from drydock.catalog.storage.secrets import remember, scrub, scrub_client_logs
from drydock.catalog.storage.store import Entry, Store

T = TypeVar("T")

# Each file system has its own name for what changes with a file's content.
_VERSION_FIELDS = ("CRC", "ETag", "etag", "sha", "mtime", "modify", "LastModified", "created")


class SourceStore(Store):
    """The options go to the file system as they are."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        for password in re.findall(r"://[^/:@]*:([^/]+)@", url):
            remember(password)
        scrub_client_logs()
        outer, chained, inner = url.rpartition("::")
        if chained and "://" not in inner:  # A worker has another working directory.
            url = f"{outer}::{expanded(inner).absolute()}"
        self.uri = scrub(url)
        self._url = url
        self._options = {key: decoded(value) for key, value in options.items()}
        self._one_at_a_time = threading.Lock()  # Archives and FTP have one cursor.
        try:
            fsspec.get_filesystem_class(url.partition(":")[0])
        except (ImportError, ValueError) as error:
            raise RefusedError(
                f"{self.uri} is not a kind of store that is installed. {error}."
            ) from None

    @property
    def location(self) -> tuple[str, ...]:
        return ("fsspec", self.uri.rstrip("/"))

    def files(self, directory: str = "") -> list[Entry]:
        def find(fs: Any, name: str) -> list[str]:
            below = f"{name}/".lstrip("/")
            found = (it.lstrip("/") for it in fs.find(name))
            return sorted(it.removeprefix(below) for it in found if it.startswith(below))

        paths = (f"{directory}/{name}".lstrip("/") for name in self._call(directory, find))
        return [self._entry(path) for path in paths]

    def directories(self, directory: str = "") -> list[str]:
        with suppress(MissingError):
            listed = self._call(directory, lambda fs, name: fs.ls(name, detail=True))
            folders = (it["name"].rstrip("/") for it in listed if it["type"] == "directory")
            return sorted(folder.rpartition("/")[2] for folder in folders)
        return []

    def stat(self, path: str) -> Entry | None:
        return self._entry(path) if self._call(path, lambda fs, name: fs.isfile(name)) else None

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._call(path, lambda fs, name: fs.cat_file(name, start or None, stop)))

    def open(self, entry: Entry) -> pa.NativeFile:
        if entry.size <= ranges.BLOCK_BYTES:
            return pa.BufferReader(self.read(entry.path))

        def download(fs: Any, name: str) -> None:
            copy.seek(0)
            with fs.open(name, "rb") as file:
                shutil.copyfileobj(file, copy, ranges.BLOCK_BYTES)

        # In a compressed file, each step back would start again from the first byte.
        with explaining_storage(self.scratch()):
            self.scratch().mkdir(parents=True, exist_ok=True)
            copy = tempfile.TemporaryFile(dir=self.scratch())  # noqa: SIM115 - the caller's
        self._call(entry.path, download)
        copy.seek(0)
        return pa.PythonFile(copy, mode="r")

    def _read_only(self, *_: object, **__: object) -> NoReturn:
        raise StorageError(f"{self.uri} can only be read. Write to another store.")

    create = replace = copy = delete = try_lock = _read_only

    def scratch(self) -> Path:
        return drydock_home() / "work"

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        try:
            fs, root = fsspec.url_to_fs(self._url, skip_instance_cache=True, **self._options)
        except FileNotFoundError:  # A missing archive is not an empty one.
            raise StorageError(f"{self.uri} does not exist. Check the path.") from None
        return fs, root.rstrip("/")

    def _entry(self, path: str) -> Entry:
        info = self._call(path, lambda fs, name: fs.info(name))
        version = " ".join(str(info[field]) for field in _VERSION_FIELDS if field in info)
        return Entry(path, info["size"], version)

    def _call(self, path: str, attempt: Callable[[Any, str], T]) -> T:
        def call() -> T:
            with self._one_at_a_time:
                fs, root = self._opened
                return attempt(fs, "/".join(filter(None, (root, path))))

        return retrying(f"{self.uri}/{path}".removesuffix("/"), call, _diagnose)


def _diagnose(error: Exception) -> Diagnosis:
    return Diagnosis(
        f"{type(error).__name__}: {error}",
        404 if isinstance(error, FileNotFoundError) else None,
        transient=isinstance(error, (ConnectionError, TimeoutError)),
    )
