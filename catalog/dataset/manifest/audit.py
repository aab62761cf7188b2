"""Holding a catalog against its manifest, hashes included, without its lock."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.globs import Globs
from drydock.catalog.dataset.manifest.comparison import Damage, compare, listings
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import KnownFile, Note, digest_and_checksum, digest_of
from drydock.catalog.dataset.selection import families_in
from drydock.catalog.errors import MissingError, RefusedError, StorageError, TransientError
from drydock.catalog.formats.families import DATA, families_named, family_at
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


@dataclass
class Audit:
    manifest: Manifest
    """With all that the audit adopted and hashed."""

    damage: list[Damage] = field(default_factory=list)
    strays: list[Entry] = field(default_factory=list)
    unread: dict[str, StorageError] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def audit(
    store: Store,
    types: Sequence[str] | None = None,
    identifiers: Sequence[str] | None = None,
    bounds: Interval = ALL_TIME,
    *,
    hashing: Callable[[Entry], bool] = lambda entry: True,
    recording: bool = True,
    earlier: Iterable[KnownFile] = (),
) -> Audit:
    """Find damage and strays, and record other writers' files with the hashes that it takes.

    `earlier` are hashes that were kept elsewhere. They outrank one taken at first sight.
    """
    aliases = Aliases(store)
    roots = _roots(store, aliases, types, identifiers)
    entries = [e for files in ordered_map(store.files, roots, store.concurrency) for e in files]
    found = Audit(manifest := Manifest(store))
    manifest.learn(notes := _inherited(manifest, earlier))
    listed = listings(manifest, entries, roots)
    for compared in ordered_map(
        lambda path: compare(manifest, aliases, path, listed[path]), listed, store.concurrency
    ):
        manifest.learn(compared.notes)
        notes += compared.notes
        found.damage += compared.damage
        found.strays += compared.strays
        found.notices += compared.notices

    def meets(path: str) -> bool:
        return bounds.intersects(coverage_of(path) or ALL_TIME)

    wanted = [
        entry
        for directory, files in listed.items()
        for entry in files
        if aliases.home(directory) == directory and meets(entry.path) and hashing(entry)
    ]
    manifest.learn(hashes := _hash(found, wanted))
    found.damage = confirmed(manifest, [it for it in found.damage if meets(it.known.path)])
    found.strays = [entry for entry in found.strays if meets(entry.path)]
    if recording:
        try:
            manifest.record([*notes, *hashes])
        except (StorageError, RefusedError) as error:
            found.notices.append(
                f"New files and their hashes could not be recorded, so a later change to them "
                f"may go unnoticed. {error}"
            )
    found.notices += manifest.notices
    return found


def _roots(
    store: Store, aliases: Aliases, types: Sequence[str] | None, identifiers: Sequence[str] | None
) -> list[str]:
    if types is None and identifiers is None:
        return [DATA]
    if types is None:  # A type's directory may be the very thing that has gone.
        known = filter(None, map(family_at, Manifest(store).directories()))
        families = {*families_in(store), *known}
    else:
        families = {family for name in types for family in families_named(name)}
    if identifiers is None:
        return sorted({aliases.home(family.path()) for family in families})
    globs = Globs(store, identifiers)
    roots = (path for it in families for name in identifiers for path in globs.paths(it, name))
    return sorted(set(map(aliases.home, roots)))


def _inherited(manifest: Manifest, earlier: Iterable[KnownFile]) -> list[Note]:
    notes: dict[str, Note] = {}
    for file in earlier:
        known = manifest.directory(file.path.rpartition("/")[0])
        ours = known.files.get(file.path)
        if (ours and (ours.origin or ours.digest == file.digest)) or known.former(file.path):
            continue
        note = notes.setdefault(known.path, manifest.note(known.path))
        note.forgotten += [file.path] if ours and ours.digest else []
        note.files.append(ours._replace(digest=file.digest, checksum=None) if ours else file)
    return list(notes.values())


def _hash(found: Audit, wanted: Sequence[Entry]) -> list[Note]:
    manifest, store = found.manifest, found.manifest.store

    def as_found(entry: Entry) -> tuple[KnownFile, KnownFile] | None:
        known = manifest.directory(entry.directory).files.get(entry.path)
        if known and known.size == entry.size and entry.path not in manifest.busy:
            try:
                with suppress(MissingError):
                    now = _hashed(store, entry, known)
                    if now == known or store.stat(entry.path) == entry:
                        return known, now
            except TransientError:
                raise
            except StorageError as error:
                found.unread[entry.path] = error
        return None

    notes: dict[str, Note] = {}
    for entry, result in zip(wanted, ordered_map(as_found, wanted, store.concurrency), strict=True):
        if result is None:
            continue
        known, now = result
        if known.digest not in (None, now.digest):
            found.damage.append(Damage(known, entry))
        elif now != known:
            notes.setdefault(entry.directory, manifest.note(entry.directory)).files.append(now)
    return list(notes.values())


def _hashed(store: Store, entry: Entry, known: KnownFile) -> KnownFile:
    if known.checksum is None and known.rows:
        digest, checksum = digest_and_checksum(store, entry)
        return known._replace(digest=digest, checksum=checksum)
    return known._replace(digest=digest_of(store, entry))


def confirmed(manifest: Manifest, damage: Sequence[Damage]) -> list[Damage]:
    """A run may have been changing the catalog meanwhile, and its work is no damage."""
    store = manifest.store
    damage = [it for it in damage if store.stat(it.known.path) == it.found]
    now = Manifest(store) if damage else manifest

    def stands(file: KnownFile) -> bool:
        before, after = (it.directory(file.path.rpartition("/")[0]) for it in (manifest, now))
        same = after.files.get(file.path, KnownFile("", 0)).origin == file.origin
        untouched = before.last_commit == after.last_commit or (same and file.path in after.files)
        return untouched and file.path not in now.busy

    return sorted((it for it in damage if stands(it.known)), key=lambda it: it.known.path)
