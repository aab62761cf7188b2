"""What is known of one directory's files, and how commits and notes change that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa
from blake3 import blake3

from drydock.catalog.dataset.facts import describe, has_times
from drydock.catalog.dataset.manifest.pages import UnusablePageError, read_page
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, is_data_file
from drydock.catalog.formats.reader import decode
from drydock.catalog.formats.writer import digest
from drydock.catalog.journal.records import Commit
from drydock.catalog.journal.runs import UNDOES, undone_by
from drydock.catalog.storage.store import Entry, Store


class KnownFile(NamedTuple):
    path: str
    size: int

    digest: str | None = None
    """Its BLAKE3 hash. None for another writer's file that nothing has read yet."""

    rows: int = 0

    span: Interval | None = None
    """Its first and last `ts_init`."""

    labels: Mapping[str, str] | None = None
    """None if its footer has not been read. Then `rows` and `span` say nothing either."""

    origin: str = ""
    """The commit that wrote it, as `<run>/<id>`. Empty for another writer's file."""

    checksum: int | None = None
    """Of its rows, by which they are known in other bytes. None until a check has read them."""

    @property
    def extent(self) -> Interval:
        """The time in which its rows lie, as closely as is known."""
        return self.span or coverage_of(self.path) or ALL_TIME

    def described(self, store: Store) -> KnownFile:
        """With what its footer says, if that is lacking and can be read."""
        if self.labels is None:
            with suppress(DataError, MissingError):
                facts = describe(store, Entry(self.path, self.size, ""))
                return self._replace(
                    rows=facts.rows, span=facts.span, labels=labels_of(facts.schema)
                )
        return self


class FormerFile(NamedTuple):
    """A file that has left the manifest. With no `origin` it was only forgotten, and may return."""

    size: int = 0
    digest: str | None = None
    version: str = ""

    origin: str = ""
    """The commit that retired it, or that wrote it and was taken back, as `<run>/<id>`."""


@dataclass
class Note:
    """What was learnt of a directory other than by a commit. Taking it in twice does no harm."""

    directory: str

    basis: str
    """The directory's last commit, as its writer saw it."""

    files: list[KnownFile] = field(default_factory=list)
    """None of these displaces a known hash, unless its path is also `forgotten`."""

    forgotten: list[str] = field(default_factory=list)
    former: list[tuple[str, FormerFile]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.files or self.forgotten or self.former)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | _packed(self.files)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        directory, former = record["directory"], record["former"]
        former = [(path, FormerFile(*file)) for path, file in former]
        files = _unpacked(directory, record)
        return cls(directory, record["basis"], files, record["forgotten"], former)


class KnownDirectory:
    """Former files grow with history, so they are kept by month, and read only when asked for."""

    def __init__(self, store: Store, path: str, page: Mapping[str, Any] | None = None) -> None:
        self._store, self.path = store, path
        self.files = {file.path: file for file in _unpacked(path, page)} if page else {}
        self.last_commit: str = page["last_commit"] if page else ""
        self.noted: list[str] = page["noted"] if page else []
        """The notes that were taken in since its last commit."""

        self.former_pages: dict[str, str] = page["former"] if page else {}
        self._stored: dict[str, dict[str, list[FormerFile]]] = {}
        self._added: dict[str, list[FormerFile]] = defaultdict(list)

    def former(self, path: str) -> list[FormerFile]:
        """Each file that once had this path. A commit may be there twice: the later says more."""
        return [*self._month(_month_of(path)).get(_name(path), ()), *self._added.get(path, ())]

    def just_retired(self, path: str, commit: Commit) -> FormerFile | None:
        """The file that a commit since the checkpoint retired."""
        found = (it for it in self._added.get(path, ()) if it.origin == origin_of(commit))
        return next(found, None)

    def follow(self, commit: Commit) -> None:
        """Take in a commit that holds only this directory's files."""
        origin, leaving = origin_of(commit), {}
        for entry in commit.retired:
            file = self.files.pop(entry.path, None) or KnownFile(entry.path, entry.size)
            leaving[file.digest] = file
            self._added[entry.path].append(
                FormerFile(file.size, file.digest, entry.version, origin)
            )
        for added in commit.added:
            labels = None if added.labels is None else dict(added.labels)
            recorded = KnownFile("", added.size, added.digest, added.rows, added.span, labels)
            file = leaving.get(added.digest) or recorded._replace(checksum=added.checksum)
            # A file that rotted in the trash is no less damaged for having been brought back.
            for former in self.former(added.path) if UNDOES in commit.details else ():
                if former.digest and former.origin.endswith(tuple(undone_by([commit]))):
                    file = file._replace(size=former.size, digest=former.digest)
            self.files[added.path] = file._replace(path=added.path, origin=origin)
        self.last_commit, self.noted = commit.id, []

    def take(self, name: str, note: Note) -> None:
        """A commit may have overtaken the note. Then only what cannot be outdated counts."""
        current = note.basis == self.last_commit
        if name in self.noted or (note.forgotten and not current):
            return
        self.noted.append(name)
        for path in note.forgotten:
            self.files.pop(path, None)
            self._added[path].append(FormerFile())
        for file in note.files:
            if known := self.files.get(file.path):
                if known.digest is None and known.size == file.size:
                    self.files[file.path] = file
                elif known.checksum is None and known.digest == file.digest:
                    self.files[file.path] = known._replace(checksum=file.checksum)
            elif current or not self.former(file.path):
                self.files[file.path] = file
        for path, former in note.former:
            self._added[path].append(former)

    def changed_months(self) -> dict[str, dict[str, list[FormerFile]]]:
        """By month and name, the former files of each month that has gained some."""
        months: dict[str, dict[str, list[FormerFile]]] = {}
        for path in self._added:
            if (month := _month_of(path)) not in months:
                months[month] = dict(self._month(month))
            months[month][_name(path)] = list({f.origin: f for f in self.former(path)}.values())
        return months

    def to_dict(self, former_pages: Mapping[str, str]) -> dict[str, Any]:
        own = {"last_commit": self.last_commit, "noted": self.noted, "former": former_pages}
        return {"directory": self.path, **own, **_packed(self.files.values())}

    def _month(self, month: str) -> dict[str, list[FormerFile]]:
        if month not in self._stored:
            found = {}
            with suppress(UnusablePageError):  # Then its strays pass for another writer's files.
                if page := self.former_pages.get(month):
                    found = read_page(self._store, page)["files"]
            self._stored[month] = {
                name: [FormerFile(*file) for file in files] for name, files in found.items()
            }
        return self._stored[month]


def origin_of(commit: Commit) -> str:
    return f"{commit.run}/{commit.id}"


def digest_of(store: Store, entry: Entry) -> str:
    with store.open(entry) as file:
        return digest(file)


def digest_and_checksum(store: Store, entry: Entry) -> tuple[str, int | None]:
    """From one opening. There is no checksum if its rows cannot be read as those of a catalog."""
    with store.open(entry) as file:
        hashed = digest(file)
        file.seek(0)
        with suppress(DataError, pa.ArrowException):
            footer, tables = decode(file)
            if has_times(footer.schema):
                return hashed, Checksums.of(tables).total
    return hashed, None


def is_data(path: str) -> bool:
    return path.startswith(f"{DATA}/") and is_data_file(path)


def fingerprint(files: Iterable[Entry | KnownFile]) -> str:
    """Equal for a directory's listing and its known files if they agree in names and sizes."""
    listing = "\n".join(sorted(f"{file.path} {file.size}" for file in files))
    return blake3(listing.encode(errors="backslashreplace")).hexdigest(16)


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _month_of(path: str) -> str:
    """A name begins with a date."""
    return _name(path)[: len("2024-01")]


def _packed(files: Iterable[KnownFile]) -> dict[str, Any]:
    """Files share their labels, so each set of those is stored once."""
    sets: dict[tuple[tuple[str, str], ...] | None, int] = {None: 0}
    rows = [
        [
            *(_name(file.path), file.size, file.digest, file.rows, file.span),
            0 if file.labels is None else sets.setdefault(tuple(file.labels.items()), len(sets)),
            *(file.origin, file.checksum),
        ]
        for file in files
    ]
    return {"files": rows, "labels": [None if it is None else dict(it) for it in sets]}


def _unpacked(directory: str, record: Mapping[str, Any]) -> list[KnownFile]:
    labels = record["labels"]
    return [
        KnownFile(
            f"{directory}/{name}", size, digest, rows, span and Interval(*span), labels[n], *rest
        )
        for name, size, digest, rows, span, n, *rest in record["files"]
    ]
