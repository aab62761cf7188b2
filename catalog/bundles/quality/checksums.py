"""Holding a bundle's catalog against its manifest, and keeping the bundle's history in step."""

from drydock.catalog.database import history
from drydock.catalog.database.connection import transaction
from drydock.catalog.database.history import FileRecord
from drydock.catalog.database.recording import catch_up, note_change, read_symbols
from drydock.catalog.dataset.manifest.audit import Audit, audit
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import KnownFile
from drydock.catalog.journal.records import new_run_id
from drydock.catalog.storage.store import Store


def compare_checksums(name: str, store: Store, only_new: bool) -> Audit:
    """With `only_new`, a file that has been recorded is not hashed without cause.

    The manifest decides. Hashes that release 0.1 kept only in the database are handed to it.
    """
    catch_up(name, store)
    recorded = history.current_files(name)
    trusted = recorded.keys() - history.altered_files(name) if only_new else set()
    found = audit(
        store,
        hashing=lambda entry: entry.path not in trusted,
        earlier=(KnownFile(*file) for file in recorded.values()),
    )
    history.set_altered_files(name, (damage.known.path for damage in found.damage))
    _follow(name, found.manifest, recorded)
    return found


def _follow(name: str, manifest: Manifest, recorded: dict[str, FileRecord]) -> None:
    """Record what the manifest has adopted or accepted, which is in no commit."""
    store = manifest.store
    known = {
        file.path: FileRecord(file.path, file.size, file.digest)
        for directory in manifest.directories()
        for file in manifest.directory(directory).files.values()
        if file.digest
    }
    catch_up(name, store)
    now = history.current_files(name)
    # What a run has changed meanwhile is in the journal, and so already recorded.
    paths = (path for path in sorted({*known, *now}) if now.get(path) == recorded.get(path))
    differing = [path for path in paths if known.get(path) != now.get(path)]
    new = [known[path] for path in differing if path in known and store.stat(path)]
    if gone := [path for path in differing if path not in known] + [file.path for file in new]:
        with transaction():
            history.add_run(name, run_id := new_run_id(), "validate", history.DONE)
            history.change_files(name, run_id, new, gone)
            note_change(name)
        read_symbols(name, store, {file.path for file in new})
