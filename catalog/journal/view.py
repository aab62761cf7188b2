"""What a reader should see of a catalog while a commit is under way, or was cut short."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from drydock.catalog.errors import MissingError, TransientError
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    is_data_file,
    overlapping,
)
from drydock.catalog.formats.litter import left_by
from drydock.catalog.journal.recent import latest_run
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    Commit,
    DamagedStateError,
    require_migrated,
    trash_of,
)
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

LISTING_ATTEMPTS = 50
_watches: dict[object, tuple[Store, set[str]]] = {}


@contextmanager
def litter_met(store: Store) -> Iterator[set[str]]:
    """Gathers the paths of the litter that listings pass over meanwhile, in any thread."""
    _watches[key := object()] = store, set()
    try:
        yield _watches[key][1]
    finally:
        del _watches[key]


def visible_files(store: Store, directory: str, *, locked: bool = False) -> list[Entry]:
    """The Parquet files below a directory, each commit seen either whole or not at all.

    It takes no lock, so a file may be retired before it is read: list again on `MissingError`.
    A run that has `locked` the catalog, and has no commit open, needs only one listing.
    """
    require_migrated(store)
    listed = _parquet_files(store, everything := store.files(directory))
    if locked:
        return listed
    journal = None
    for attempt in range(LISTING_ATTEMPTS):
        hidden: set[str] = set()
        pending = _pending(store, directory, listed)
        for commit in pending:
            whole = all(store.stat(added.path) for added in commit.added)
            hidden.update(file.path for file in (commit.retired if whole else commit.added))
        # A commit that began or ended since the first listing shows as a difference. So does a
        # busy writer's new file, and then the journal tells the two apart.
        earlier, journal = journal, _latest_records(store) if attempt else None
        quiet = not pending and earlier is not None and earlier == journal
        before = listed
        if (now := store.files(directory)) != everything:
            listed = _parquet_files(store, everything := now)
        if before == listed or (quiet and set(before) <= set(listed)):
            return [entry for entry in before if entry.path not in hidden]
    raise TransientError(f"{store.uri}/{directory} keeps changing. Try again in a moment.")


def _pending(store: Store, directory: str, listed: Sequence[Entry]) -> list[Commit]:
    """A damaged record stops only the reads of files that its commit may have left in doubt."""

    def read(record: Entry) -> Commit | None:
        try:
            return Commit.read(store, record.path)
        except MissingError:  # It has just finished.
            return None
        except DamagedStateError:
            if store.files(f"{trash_of(record.path)}/{directory}") or _any_overlap(listed):
                raise
            return None

    records = (entry for entry in store.files(PENDING) if entry.name.endswith(".json"))
    return list(filter(None, ordered_map(read, records, store.concurrency)))


def _any_overlap(files: Sequence[Entry]) -> bool:
    spans: dict[str, list[Interval]] = {}
    for entry in files:
        spans.setdefault(entry.directory, []).append(coverage_of(entry.path) or ALL_TIME)
    groups = (overlapping(sorted(found), lambda span: span) for found in spans.values())
    return any(len(group) > 1 for found in groups for group in found)


def _parquet_files(store: Store, listed: Sequence[Entry]) -> list[Entry]:
    files = []
    for entry in listed:
        if is_data_file(entry.path):
            files.append(entry)
        elif left_by(entry.path):
            for watched, paths in list(_watches.values()):
                if watched is store:
                    paths.add(entry.path)
    return files


def _latest_records(store: Store) -> tuple[str, list[Entry]]:
    run = latest_run(store)
    return run, store.files(f"{JOURNAL}/{run}") if run else []
