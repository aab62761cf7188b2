"""Carrying out a change: record the intent, publish, retire, and mark it finished."""

from collections.abc import Sequence

from drydock.catalog.errors import AlreadyExistsError, ConflictError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import coverage_of
from drydock.catalog.formats.reader import require_unchanged
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.ownership import marked
from drydock.catalog.journal.records import JOURNAL, PENDING, Commit
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Lock, Store


def require_current(store: Store, change: Change) -> None:
    """Raise `ConflictError` if the catalog is no longer as the change's plan saw it."""
    require_sources(store, change.retired)
    if change.seen is None:
        return
    seen = set(change.seen)
    by_directory: dict[str, list[str]] = {}
    for file in change.added:
        if file.added.path.startswith(f"{DATA}/"):
            by_directory.setdefault(file.added.path.rpartition("/")[0], []).append(file.added.path)
        elif store.stat(file.added.path):
            raise _appeared(file.added.path)
    for directory, paths in by_directory.items():
        spans, names = list(filter(None, map(coverage_of, paths))), set(paths)
        for entry in store.files(directory):
            span = coverage_of(entry.path) if entry not in seen else None
            intersects = span and entry.directory == directory and any(map(span.intersects, spans))
            if intersects or entry.path in names:
                raise _appeared(entry.path)


def require_sources(store: Store, sources: Sequence[Entry]) -> None:
    list(ordered_map(lambda entry: require_unchanged(store, entry), sources, store.concurrency))


def require_outputs(store: Store, commit: Commit) -> None:
    """Where a directory may be shared, another catalog's run may have removed one."""
    for added in commit.added if store.on_disk else ():
        if store.stat(added.path) is None:
            raise ConflictError(f"{added.path}: another writer has just removed it. Run again.")


def begin(store: Store, commit: Commit) -> None:
    store.create(commit.record(PENDING), marked(commit, commit.to_bytes()))


def publish(
    store: Store, lock: Lock, commit: Commit, files: Sequence[NewFile], unsent: set[str]
) -> None:
    """A copy bears no mark, so its path leaves `unsent` once the file there may be ours."""

    def copy(paths: tuple[str, str]) -> None:
        lock.confirm()
        unsent.discard(paths[1])
        try:
            store.copy(*paths)
        except AlreadyExistsError:
            if store.on_disk:  # Elsewhere it may be our own request, sent twice.
                unsent.add(paths[1])
            raise

    written = [(f.added.path, f.content.content) for f in files if not isinstance(f.content, Entry)]
    try:
        lock.confirm()
        store.create_all([(path, marked(commit, content)) for path, content in written])
        copies = [(f.content.path, f.added.path) for f in files if isinstance(f.content, Entry)]
        with store.flushing_once():
            list(ordered_map(copy, copies, store.concurrency))
    except AlreadyExistsError as error:
        raise ConflictError(str(error)) from error


def retire(store: Store, lock: Lock, commit: Commit, sources: Sequence[Entry]) -> None:
    lock.confirm()
    store.move_all([(entry.path, commit.in_trash(entry.path)) for entry in sources])


def close(store: Store, commit: Commit) -> None:
    store.move_all([(commit.record(PENDING), commit.record(JOURNAL))])


def _appeared(path: str) -> ConflictError:
    return ConflictError(f"{path}: another writer added it during this run. Run again.")
