"""What a reader should see of a catalog while a commit is under way, or was cut short."""

from drydock.catalog.changes.journal import JOURNAL, PENDING, commits, require_migrated
from drydock.catalog.errors import TransientError
from drydock.catalog.storage.store import Entry, Store

LISTING_ATTEMPTS = 50


def visible_files(store: Store, directory: str) -> list[Entry]:
    """The Parquet files below a directory, each commit seen either whole or not at all.

    It takes no lock, so a file may be retired before it is read: list again on `MissingError`.
    """
    require_migrated(store)
    listed = _parquet_files(store, directory)
    journal = None
    for attempt in range(LISTING_ATTEMPTS):
        hidden: set[str] = set()
        pending = commits(store, PENDING)
        for commit in pending:
            whole = all(store.stat(added.path) for added in commit.added)
            hidden.update(file.path for file in (commit.retired if whole else commit.added))
        # A commit that began or ended since the first listing shows as a difference. So does a
        # busy writer's new file, and then the journal tells the two apart.
        earlier, journal = journal, _latest_records(store) if attempt else None
        quiet = not pending and earlier is not None and earlier == journal
        before, listed = listed, _parquet_files(store, directory)
        if before == listed or (quiet and set(before) <= set(listed)):
            return [entry for entry in before if entry.path not in hidden]
    raise TransientError(f"{store.uri}/{directory} keeps changing. Try again in a moment.")


def _parquet_files(store: Store, directory: str) -> list[Entry]:
    return [entry for entry in store.files(directory) if entry.path.endswith(".parquet")]


def _latest_records(store: Store) -> list[Entry]:
    runs = store.directories(JOURNAL)
    return store.files(f"{JOURNAL}/{runs[-1]}") if runs else []
