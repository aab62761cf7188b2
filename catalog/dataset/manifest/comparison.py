"""Holding one directory's listing against the manifest. No file is hashed for this."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import KnownFile, Note, is_data
from drydock.catalog.dataset.manifest.strays import find_strays
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.intervals import ALL_TIME, coverage_of
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Damage:
    """A known file that has gone, or has other bytes."""

    known: KnownFile
    found: Entry | None

    def explained(self, store: Store, *, copies: bool = True) -> str:
        """Without `copies`, the catalog is known to have no good one."""
        rows = f", with its {self.known.rows:,} rows" if self.known.rows else ""
        cause = "its checksum has changed" if self.found else f"it is recorded, and gone{rows}"
        repair = f"drydock repair {shlex.quote(store.uri)}"
        within = f", or from the trash or a snapshot with: {repair}" if copies else ""
        return (
            f"{cause}. Restore it from a backup{within}. "
            f"If the change was meant, accept it with: {repair} --accept"
        )


@dataclass
class Discrepancies:
    notes: list[Note] = field(default_factory=list)
    """What there is to adopt. The caller has the manifest take them in."""

    damage: list[Damage] = field(default_factory=list)
    strays: list[Entry] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def listings(manifest: Manifest, entries: Iterable[Entry], roots: Sequence[str]) -> Listings:
    """By directory, the data files listed below `roots`. One that has lost all is there too."""
    below = tuple(f"{root}/" for root in roots)
    found: Listings = {it: [] for it in manifest.directories() if f"{it}/".startswith(below)}
    for entry in entries:
        if is_data(entry.path):
            found.setdefault(entry.directory, []).append(entry)
    return {path: files for path, files in sorted(found.items()) if family_at(path)}


Listings = dict[str, list[Entry]]


def compare(
    manifest: Manifest, aliases: Aliases, directory: str, listed: Sequence[Entry]
) -> Discrepancies:
    """A linked directory is known by its home, to which what was known under other names moves."""
    store, found = manifest.store, Discrepancies()
    others = [path for path in aliases.of(directory) if aliases.home(path) == directory != path]
    if aliases.home(directory) != directory or (not others and manifest.agrees(directory, listed)):
        return found
    known, note = dict(manifest.directory(directory).files), manifest.note(directory)
    for other in others:
        found.notes.append(moved := manifest.note(other))
        for path, file in manifest.directory(other).files.items():
            moved.forgotten.append(path)
            if (home := directory + path.removeprefix(other)) not in known:
                known[home] = file._replace(path=home)
                note.files.append(known[home])
    found.strays = find_strays(manifest, directory, listed)
    passed = manifest.busy | {entry.path for entry in found.strays}
    present = {entry.path: entry for entry in listed if entry.path not in passed}
    for path, entry in present.items():
        if path in known and known[path].size != entry.size:
            if known[path].size:
                found.damage.append(Damage(known[path], entry))
            else:  # It was first seen as a copy of it began.
                note.forgotten.append(known.pop(path).path)
    unknown = [KnownFile(path, entry.size) for path, entry in present.items() if path not in known]
    described = ordered_map(lambda file: file.described(store), unknown, store.concurrency)
    # One that cannot be read may be half written. If it stays so, `check` reports it.
    new = {file.path: file for file in described if file.labels is not None}
    absent = [f for path, f in known.items() if path not in present and path not in passed]
    gone = _follow_renames([f for f in absent if not store.stat(f.path)], new, note)
    foreign = [file for path, file in known.items() if path in present and not file.origin]
    merged = _merged(store, gone, list(new.values()), foreign)
    found.damage += (Damage(file, None) for file in gone if file.path not in merged)
    if merged:
        found.notices.append(
            f"{directory}: another writer has replaced {len(merged):,} files, as Nautilus's own "
            "consolidation does. As many rows are there, so the new files are adopted."
        )
    if manifest.has_former(directory):
        former = manifest.directory(directory).former
        if back := [path for path in new if any(file.origin for file in former(path))]:
            found.notices.append(
                f"{directory}: another writer has added {len(back):,} files under the names of "
                f"retired ones, such as {back[0].rpartition('/')[2]}. They are adopted."
            )
    note.forgotten += sorted(merged)
    note.files += new.values()
    found.notes = list(filter(None, [note, *found.notes]))
    return found


def _follow_renames(
    gone: Sequence[KnownFile], new: dict[str, KnownFile], note: Note
) -> list[KnownFile]:
    """Those that were not renamed. A hash follows its file, so a rename hides no damage."""
    by_size: dict[int, list[KnownFile]] = defaultdict(list)
    for file in new.values():
        by_size[file.size].append(file)
    left = []
    for old in gone:
        if twin := next((file for file in by_size[old.size] if _resembles(old, file)), None):
            by_size[old.size].remove(twin)
            new[twin.path] = twin._replace(digest=old.digest, origin=old.origin)
            note.forgotten.append(old.path)
        else:
            left.append(old)
    return left


def _resembles(old: KnownFile, new: KnownFile) -> bool:
    if old.labels is not None and old.rows:
        return (old.rows, old.span, old.labels) == (new.rows, new.span, new.labels)
    return old.rows in (0, new.rows) and old.extent.intersects(new.extent)


def _merged(
    store: Store, gone: Sequence[KnownFile], new: Sequence[KnownFile], foreign: Sequence[KnownFile]
) -> set[str]:
    """The files that have gone, and in whose time other writers' files hold as many rows.

    A `foreign` one was adopted earlier, which may have been before its sources were removed.
    """
    starts, ends = np.array([file.extent for file in gone], np.int64).reshape(-1, 2).T
    rows, covered = np.zeros(len(gone), np.int64), np.zeros(len(gone), bool)
    for heir, adopted in [*((f, False) for f in new), *((f, True) for f in foreign if gone)]:
        start, end = coverage_of(heir.path) or heir.span or ALL_TIME
        meets = (start <= starts) & (ends <= end) if adopted else (start <= ends) & (starts <= end)
        if meets.any():
            covered |= meets
            with suppress(DataError, MissingError):
                for table in read_tables(store, Entry(heir.path, heir.size, ""), ["ts_init"]):
                    times = np.sort(ts_init(table)) if table.num_columns else starts[:0]
                    rows += meets * (times.searchsorted(ends, "right") - times.searchsorted(starts))
    return {f.path for f, n, met in zip(gone, rows, covered, strict=True) if met and n >= f.rows}
