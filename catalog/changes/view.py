"""What a reader should see of a catalog while a commit is under way, or was cut short."""

from drydock.catalog.changes.journal import PENDING, commits, require_migrated
from drydock.catalog.errors import TransientError
from drydock.catalog.storage.store import Entry, Store

LISTING_ATTEMPTS = 50


def visible_files(store: Store, directory: str) -> list[Entry]:
    """The Parquet files below a directory, each commit seen either whole or not at all.

    It takes no lock, so a file may be retired before it is read: list again on `MissingError`.
    """
    require_migrated(store)
    listed = _parquet_files(store, directory)
    for _ in range(LISTING_ATTEMPTS):
        hidden: set[str] = set()
        for commit in commits(store, PENDING):
            whole = all(store.stat(added.path) for added in commit.added)
            hidden.update(file.path for file in (commit.retired if whole else commit.added))
        # A commit that began or ended since the first listing shows as a difference.
        before, listed = listed, _parquet_files(store, directory)
        if before == listed:
            return [entry for entry in listed if entry.path not in hidden]
    raise TransientError(f"{store.uri}/{directory} keeps changing. Try again in a moment.")


def _parquet_files(store: Store, directory: str) -> list[Entry]:
    return [entry for entry in store.files(directory) if entry.path.endswith(".parquet")]
