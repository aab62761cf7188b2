"""Mending damage from a good copy that the catalog still has, or accepting it as it is."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from drydock.catalog.dataset.manifest.comparison import Damage
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import KnownFile, Note, digest_of, is_data
from drydock.catalog.dataset.snapshots import good_copy
from drydock.catalog.errors import MissingError, explaining_storage
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.journal.change import Change, NewFile, free_path
from drydock.catalog.journal.records import (
    JOURNAL,
    SPARES,
    TRASH,
    Added,
    Commit,
    DamagedStateError,
    clashing,
)
from drydock.catalog.storage.store import STATE, Entry, Store

KEEPING_COPIES = (TRASH, SPARES, f"{STATE}/snapshots")


class Copies:
    """The files in the trash and in snapshots. Only its hash makes one a good copy."""

    def __init__(self, manifest: Manifest, workspace: Workspace) -> None:
        self._manifest, self._store, self._workspace = manifest, manifest.store, workspace

    def of(self, damage: Damage) -> list[NewFile]:
        """The file itself, or else the files that it was made from, if they hold just its rows."""
        if damage.unlike:  # Beside the rows that took its place, its own would be doubled.
            return []
        known = damage.known
        name = known.path.rpartition("/")[2]
        alike = sorted(self._by_size[known.size], key=lambda entry: entry.name != name)
        for entry in alike if known.digest else ():
            if digest_of(self._store, entry) == known.digest:
                return [NewFile(Added(known.path, known.size, known.digest, known.rows), entry)]
        if known.digest and (found := good_copy(self._store, known.digest)):
            path = self._workspace.new_path()
            with explaining_storage(path):
                shutil.copyfile(Path(found[0].uri, found[1].path), path)
            return [NewFile.of(known.path, Encoded(path), known.rows)]
        return self._sources(known) if known.origin and known.rows else []

    @cached_property
    def _by_size(self) -> dict[int, list[Entry]]:
        found = defaultdict(list)
        for entry in (entry for place in KEEPING_COPIES for entry in self._store.files(place)):
            found[entry.size].append(entry)
        return found

    def _sources(self, known: KnownFile) -> list[NewFile]:
        store, trash = self._store, f"{TRASH}/{known.origin}/"
        directory = self._manifest.directory(known.path.rpartition("/")[0])
        if not _only_moves_rows(self._manifest, known.origin):
            return []
        retired = {e.path.removeprefix(trash): e for e in store.files(trash + directory.path)}
        paths = sorted(clashing(filter(is_data, retired), [known.path]))
        if clashing(paths, directory.files.keys() - {known.path}):
            return []
        files = []
        for path in paths:
            entry, digest = retired[path], digest_of(store, retired[path])
            if not any(
                f.origin == known.origin and f.digest == digest for f in directory.former(path)
            ):
                return []
            rows = KnownFile(entry.path, entry.size).described(store).rows
            files.append(NewFile(Added(path, entry.size, digest, rows), entry))
        return files if sum(file.added.rows for file in files) == known.rows else []


def _only_moves_rows(manifest: Manifest, origin: str) -> bool:
    """Other jobs' sources may be as many rows, and yet other rows."""
    try:
        return Commit.read(manifest.store, f"{JOURNAL}/{origin}.json").job == "consolidate"
    except (MissingError, DamagedStateError):
        return False


def restore(
    store: Store, damage: Damage, files: Sequence[NewFile], commit: Callable[[Change], None]
) -> None:
    """Whenever this is cut short, either the damage is still known or the rows are back."""
    path = damage.known.path
    directory, _, name = path.rpartition("/")
    seen, first = store.files(directory), files[0].added
    if not damage.found:
        commit(Change(files, [], seen))
    elif first.path != path:
        commit(Change(files, [damage.found], seen))
    else:  # Writes are create-only, so the good bytes wait under another name.
        waiting = free_path(directory, name, first.digest, {entry.path for entry in seen})
        commit(
            Change([NewFile(first._replace(path=waiting), files[0].content)], [damage.found], seen)
        )
        if entry := store.stat(waiting):
            commit(Change([NewFile(first, entry)], [entry], store.files(directory)))


def accept(manifest: Manifest, damage: Sequence[Damage]) -> None:
    """Make the manifest say what is there. The caller holds the lock."""
    store, notes = manifest.store, dict[str, Note]()
    for it in damage:
        directory = it.known.path.rpartition("/")[0]
        note = notes.setdefault(directory, manifest.note(directory))
        note.forgotten.append(it.known.path)
        if entry := it.found:
            file = KnownFile(entry.path, entry.size, digest_of(store, entry))
            note.files.append(file.described(store))
    manifest.record(notes.values())
