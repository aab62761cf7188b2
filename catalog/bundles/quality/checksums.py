"""Holding a catalog's files against the checksums that were recorded for them."""

from collections.abc import Collection, Sequence

from drydock.catalog.bundles.recording import catch_up, note_change, read_symbols
from drydock.catalog.database import history
from drydock.catalog.database.connection import transaction
from drydock.catalog.database.history import FileRecord
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import MissingError, StorageError
from drydock.catalog.formats.writer import digest
from drydock.catalog.journal.records import PENDING, commits, new_run_id
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


def compare_checksums(
    name: str,
    store: Store,
    listed: Sequence[Entry],
    trusted: Collection[str] = (),
    *,
    accept: bool = False,
) -> list[Failure]:
    """The files that changed or went away behind the journal's back. Unknown ones are recorded.

    `trusted` paths are not hashed without cause. With `accept`, the record follows the files.
    """
    catch_up(name, store)
    recorded, trusted = history.current_files(name), set(trusted) - history.altered_files(name)

    def hashed(entry: Entry) -> FileRecord | Failure | None:
        known = recorded.get(entry.path)
        if known and known.size == entry.size and entry.path in trusted:
            return known
        try:
            with store.open(entry) as file:
                return FileRecord(entry.path, entry.size, digest(file))
        except MissingError:
            return None
        except StorageError as error:
            return Failure.of(entry.path, error)

    results = list(ordered_map(hashed, listed, store.concurrency))
    found = {file.path: file for file in results if isinstance(file, FileRecord)}
    absent = [path for path in recorded if path not in found and not store.stat(path)]

    # A run may have been changing the catalog meanwhile, and its work is no fault.
    pending = commits(store, PENDING)
    busy = {file.path for commit in pending for file in commit.added}
    busy |= {entry.path for commit in pending for entry in commit.retired}
    catch_up(name, store)
    now = history.current_files(name)
    settled = {path for path in (*found, *absent) if now.get(path) == recorded.get(path)} - busy
    absent = [path for path in absent if path in settled]
    differing = [file for path, file in found.items() if path in settled and now.get(path) != file]
    new = [file for file in differing if accept or (file.path not in now and store.stat(file.path))]
    altered = [file.path for file in differing if not accept and file.path in now]
    with transaction():
        if new or accept:
            run_id = new_run_id()
            history.add_run(name, run_id, "add" if accept else "validate", history.DONE)
            history.change_files(name, run_id, new, absent if accept else ())
            note_change(name)
        history.set_altered_files(name, altered)
    if new or accept:
        read_symbols(name, store, None if accept else {file.path for file in new})

    advice = f"Restore it, or accept the change with: drydock bundle add {name} {store.uri}"
    return [
        *(result for result in results if isinstance(result, Failure)),
        *(Failure(path, f"its checksum has changed. {advice}") for path in altered),
        *(Failure(path, f"it is recorded, and gone. {advice}") for path in absent if not accept),
    ]
