"""Files that the journal says should not be there: retired, or written by a commit taken back.

An additive backup or a stalled run leaves them. Reading one would double rows or revive deleted
ones, but hiding another writer's file would lose its rows, so a name alone is never enough.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import FormerFile, digest_of
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.reader import read_footer
from drydock.catalog.journal.ownership import bears_a_mark, stored_at
from drydock.catalog.journal.records import (
    JOURNAL,
    TRASH,
    WATCHED,
    DamagedStateError,
    clashing,
    commit_time,
)
from drydock.catalog.journal.watch import Watch
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

# Within this time of beginning, a commit has stored its record.
COMMIT_SECONDS = 600


def without_strays(
    manifest: Manifest, listings: Mapping[str, Sequence[Entry]]
) -> dict[str, list[Entry]]:
    """Directories' listings, made before the manifest was opened, less their strays."""

    def sifted(directory: str) -> list[Entry]:
        strays = set(find_strays(manifest, directory, listings[directory]))
        return [entry for entry in listings[directory] if entry not in strays]

    found = ordered_map(sifted, listings, manifest.store.concurrency)
    return {path: files for path, files in zip(listings, found, strict=True) if files}


def find_strays(manifest: Manifest, directory: str, listed: Sequence[Entry]) -> list[Entry]:
    if not manifest.has_former(directory) or manifest.agrees(directory, listed):
        return []
    store, known = manifest.store, manifest.directory(directory)
    unknown = [e for e in listed if e.path not in known.files and e.path not in manifest.busy]
    if not (suspects := [e for e in unknown if any(f.origin for f in known.former(e.path))]):
        return []
    # Where what replaced it has been lost, it may be the only copy of those rows.
    sizes = {entry.path: entry.size for entry in listed}
    lost = [path for path, file in known.files.items() if sizes.get(path) != file.size]
    spared = clashing((entry.path for entry in suspects), lost)
    spared.update(path for path, kept in watched_outputs(store).items() if kept)
    in_gaps = {e.path for e in suspects} - clashing((e.path for e in suspects), known.files)
    strays = [
        entry
        for entry in suspects
        if entry.path not in spared
        and _is(store, entry, formers := known.former(entry.path))
        and not (entry.path in in_gaps and _was_loaded_again(store, entry, formers))
    ]
    if strays:  # It may have been retired after it was listed, and since brought back.
        now = Manifest(store)
        if now.directory(directory).last_commit != known.last_commit:
            return []
        strays = [entry for entry in strays if entry.path not in now.busy]
    return strays


def watched_outputs(store: Store) -> dict[str, bool]:
    """The files that a stalled run may yet upload, and whether its watch has kept each."""
    outputs: dict[str, bool] = {}
    for entry in store.files(WATCHED):
        with suppress(MissingError, DamagedStateError):
            watch = Watch.load(store, entry)
            for path in (added.path for added in watch.commit.added):
                outputs[path] = outputs.get(path, False) or path in watch.expected
    return outputs


def _was_loaded_again(store: Store, entry: Entry, formers: Sequence[FormerFile]) -> bool:
    """Given the rows of a deleted file again, Nautilus writes the very same bytes.

    Such a file is newer than the record of its deletion, unless that record is itself a later
    copy, and then their times show nothing.
    """
    record = store.stat(f"{JOURNAL}/{max(former.origin for former in formers)}.json")
    if record is None:
        return False
    original = abs(record.modified - commit_time(record.name) / SECOND) < COMMIT_SECONDS
    with suppress(DataError, MissingError):
        if original and entry.size and entry.modified >= stored_at(store, record):
            return str(read_footer(store, entry).metadata.created_by).startswith("parquet-rs")
    return False


def _is(store: Store, entry: Entry, formers: Sequence[FormerFile]) -> bool:
    formers = [former for former in formers if former.origin and former.size == entry.size]
    unchanged = [former for former in formers if former.version == entry.version]
    # A catalog that shares the directory may have written the same bytes for itself.
    if not formers or (bears_a_mark(store, entry) and not unchanged):
        return False
    with suppress(MissingError):
        found = digest_of(store, entry)
        for former in formers:
            if former.digest:
                expected = former.digest
            elif copy := store.stat(f"{TRASH}/{former.origin}/{entry.path}"):
                expected = digest_of(store, copy)
            else:
                expected = found if former in unchanged else ""
            if found == expected:
                return True
    return False
