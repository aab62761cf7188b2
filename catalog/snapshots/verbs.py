"""Creating, listing, finding and removing named snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import (
    SnapshotRecord,
    folders_of,
    free_dead_pins,
    snapshot_names,
)
from drydock.catalog.engine.options import (
    Argument,
    CatalogOptions,
    End,
    Identifiers,
    Start,
    Types,
    verb,
)
from drydock.catalog.engine.report import Failure, Report, Section, format_size
from drydock.catalog.errors import MissingError, RefusedError
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.journal.records import DamagedStateError
from drydock.catalog.snapshots import taking
from drydock.catalog.snapshots.listing import Choice
from drydock.catalog.storage.store import Store


@dataclass(kw_only=True)
class Snapshot(Report):
    job = "snapshot"

    name: str
    path: str
    """Its folder on this machine, which `snapshot_path` fills if it was taken on another."""

    time: str
    selection: str
    files: int
    bytes: int

    @classmethod
    def of(cls, store: Store, record: SnapshotRecord, notices: Sequence[str] = ()) -> Snapshot:
        return cls(
            catalog=store.uri,
            notices=list(notices),
            name=record.name,
            path=str(record.folder(store)),
            time=f"{format_instant(record.time)[:19]}Z",
            selection=record.selection,
            files=len(record.files),
            bytes=sum(file.size for file in record.files),
        )

    def title(self) -> str:
        return f"snapshot {self.name} of {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        size = format_size(self.bytes)
        return {"Selection": self.selection, "Files": self.files, "Size": size, "Path": self.path}


@dataclass(kw_only=True)
class SnapshotList(Report):
    job = "snapshot list"

    snapshots: list[Snapshot] = field(default_factory=list)
    """Oldest first."""

    def figures(self) -> dict[str, str | int]:
        return {"Snapshots": len(self.snapshots)}

    def sections(self) -> list[Section]:
        rows = [
            (it.name, it.time, it.files, format_size(it.bytes), it.selection)
            for it in self.snapshots
        ]
        return [Section("Snapshots", ["Name", "Taken", "Files", "Size", "Selection"], rows)]


@dataclass(kw_only=True)
class SnapshotRemoval(Report):
    job = "snapshot remove"

    name: str

    def figures(self) -> dict[str, str | int]:
        return {"Removed": self.name}


@dataclass(frozen=True)
class NamedOptions(CatalogOptions):
    name: Annotated[str, Argument("The snapshot's name.", "NAME")]


@dataclass(frozen=True)
class SnapshotOptions(NamedOptions):
    types: Types = None
    identifiers: Identifiers = None
    start: Start = None
    end: End = None


@verb("create", SnapshotOptions)
def create_snapshot(given: SnapshotOptions) -> Snapshot:
    """Keep the catalog's files as they are now, or a selection with its instruments.

    Its path is a read-only local catalog. A file that meets the bounds is kept whole.
    """
    choice = Choice.of(given.types, given.identifiers, given.start, given.end)
    record, scene = taking.create(given.store, given.name, choice, given.steps)
    return Snapshot.of(given.store, record, scene.notices)


@verb("list", CatalogOptions)
def list_snapshots(given: CatalogOptions) -> SnapshotList:
    """List the named snapshots, oldest first."""
    store, records = given.store, []
    require_catalog(store)
    free_dead_pins(store)
    report = SnapshotList(catalog=store.uri)
    for name in snapshot_names(store):
        try:
            with suppress(MissingError):
                records.append(SnapshotRecord.read(store, name))
        except DamagedStateError as error:
            report.failures.append(Failure(name, str(error)))
    report.snapshots = [Snapshot.of(store, it) for it in sorted(records, key=lambda it: it.time)]
    return report.checked()


@verb("path", NamedOptions)
def locate_snapshot(given: NamedOptions) -> Snapshot:
    """Give a snapshot's folder, after fetching any of its files that this machine lacks."""
    _require_known(store := given.store, given.name)
    taking.folder_of(store, record := SnapshotRecord.read(store, given.name))
    return Snapshot.of(store, record)


@verb("remove", NamedOptions)
def remove_snapshot(given: NamedOptions) -> SnapshotRemoval:
    """Remove a snapshot and its folder. Vacuum then frees the files that only it kept."""
    taking.require_name(given.name)
    if not (folders_of(given.store) / given.name).is_dir():  # It may outlive its record.
        _require_known(given.store, given.name)
    taking.remove(given.store, given.name)
    return SnapshotRemoval(catalog=given.store.uri, name=given.name)


def _require_known(store: Store, name: str) -> None:
    taking.require_name(name)
    require_catalog(store)
    if name not in (names := snapshot_names(store)):
        advice = f"It has: {', '.join(names)}." if names else "Take one: drydock snapshot create"
        raise RefusedError(f"{store.uri} has no snapshot {name!r}. {advice}")
