"""Holding one directory's listing against the manifest. No file is hashed for this."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.heirs import replacements, rewritten
from drydock.catalog.dataset.manifest.known import KnownFile, Note, is_data
from drydock.catalog.dataset.manifest.strays import find_strays
from drydock.catalog.formats.families import family_at
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

Listings = dict[str, list[Entry]]


@dataclass(frozen=True)
class Damage:
    """A known file that has gone, or has other bytes."""

    known: KnownFile
    found: Entry | None

    unlike: str | None = None
    """If it has gone and other rows have taken its place, how those differ from its own."""

    def explained(self, store: Store, *, copies: bool = True) -> str:
        """Without `copies`, the catalog is known to have no good one."""
        rows = f", with its {self.known.rows:,} rows" if self.known.rows else ""
        cause = "its checksum has changed" if self.found else f"it is recorded, and gone{rows}"
        repair = f"drydock repair {shlex.quote(store.uri)}"
        if self.unlike:
            return (
                f"{cause}. Another writer has put other rows in its place: {self.unlike}. If that "
                f"was meant, accept it with: {repair} --accept. If not, first move that writer's "
                "file away and restore the old ones."
            )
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
            if not known[path].size:  # It was first seen as a copy of it began.
                note.forgotten.append(known.pop(path).path)
            elif same := rewritten(store, known[path], entry):
                note.forgotten.append(path)
                note.files.append(same)
                known[path] = same
                found.notices.append(
                    f"{path}: another writer has written it again. It is adopted, since it has "
                    "the recorded labels and values."
                )
            else:
                found.damage.append(Damage(known[path], entry))
    unknown = [KnownFile(path, entry.size) for path, entry in present.items() if path not in known]
    described = ordered_map(lambda file: file.described(store), unknown, store.concurrency)
    # One that cannot be read may be half written. If it stays so, `check` reports it.
    new = {file.path: file for file in described if file.labels is not None}
    absent = [f for path, f in known.items() if path not in present and path not in passed]
    gone = _follow_renames([f for f in absent if not store.stat(f.path)], new, note)
    staying = [file for path, file in known.items() if path in present]
    replaced = replacements(store, gone, new.values(), staying)
    merged = {path for path, heir in replaced.items() if not heir.unlike}
    unlike = {path: heir.unlike for path, heir in replaced.items()}
    found.damage += (Damage(f, None, unlike.get(f.path)) for f in gone if f.path not in merged)
    if merged:
        unproved = sum(not replaced[path].compared for path in merged)
        values = f"For {unproved:,} of the old files, values were not compared."
        found.notices.append(
            f"{directory}: another writer has replaced {len(merged):,} files, as Nautilus's own "
            "consolidation does. The new files are adopted, since they agree with the recorded "
            "labels, numbers of rows, and first and last ts_init. "
            f"{values if unproved else 'So do their values.'}"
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
            new[twin.path] = twin._replace(
                digest=old.digest, origin=old.origin, checksum=old.checksum
            )
            note.forgotten.append(old.path)
        else:
            left.append(old)
    return left


def _resembles(old: KnownFile, new: KnownFile) -> bool:
    if old.labels is not None and old.rows:
        return (old.rows, old.span, old.labels) == (new.rows, new.span, new.labels)
    return old.rows in (0, new.rows) and old.extent.intersects(new.extent)
