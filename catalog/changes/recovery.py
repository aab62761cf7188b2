"""Finishing or taking back a commit that was cut short.

Once all of its outputs are published a commit goes forward, and until then it goes back.
Each step leaves a state from which the same decision follows, so recovery may be cut short too.
"""

from drydock.catalog.changes.commit import close, retire
from drydock.catalog.changes.journal import JOURNAL, PENDING, Added, Commit
from drydock.catalog.formats.writer import digest
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Lock, Store


def holds(store: Store, added: Added) -> bool:
    """Whether the file at an output's path is that output. Its name alone proves nothing."""
    entry = store.stat(added.path)
    if entry is None or entry.size != added.size:
        return False
    with store.open(entry) as file:
        return digest(file) == added.digest


def settle(
    store: Store, lock: Lock, commit: Commit, *, interrupted: bool = True
) -> tuple[bool, str]:
    """Returns whether the commit took effect, and what to tell the operator.

    A source that vanishes during a live commit was renamed or merged by another writer, so the
    commit goes back. After an interruption someone may have removed it as a duplicate of our
    output, so the commit goes forward: at worst that doubles rows, which `repair` can mend.
    """
    name = f"an interrupted {commit.job} commit of run {commit.run}"
    if store.stat(commit.record(JOURNAL)):
        store.delete(commit.record(PENDING))
        return True, f"Finished {name}."
    _sweep(store, commit)
    found = ordered_map(lambda added: holds(store, added), commit.added, store.concurrency)
    published = [added for added, held in zip(commit.added, found, strict=True) if held]
    trashed = {entry for entry in commit.retired if store.stat(commit.in_trash(entry.path))}
    in_place = {entry: store.stat(entry.path) for entry in commit.retired}
    # Only a source that is neither in the trash nor as it was shows another writer's work.
    disturbed = [e.path for e, now in in_place.items() if now != e and e not in trashed]
    stale = any(in_place[e] or not interrupted for e in commit.retired if e.path in disturbed)
    warning = f" Another writer changed {disturbed[0]}: run drydock check." if disturbed else ""

    lock.confirm()
    if not stale and (trashed or len(published) == len(commit.added)):
        for entry in trashed:
            if _is_copy(store, in_place[entry], commit.in_trash(entry.path)):
                store.delete(entry.path)
        waiting = [e for e, now in in_place.items() if now == e and e not in trashed]
        retire(store, lock, commit, waiting)
        close(store, commit)
        return True, f"Finished {name}.{warning}"

    for entry in trashed:
        if _is_copy(store, in_place[entry], commit.in_trash(entry.path)):
            store.delete(commit.in_trash(entry.path))
    store.move_all([(commit.in_trash(e.path), e.path) for e in trashed if not in_place[e]])
    for added in published:
        if disturbed and not store.stat(commit.in_trash(added.path)):
            # It may hold the only copy of what the other writer replaced.
            store.move_all([(added.path, commit.in_trash(added.path))])
        else:
            store.delete(added.path)
    store.delete(commit.record(PENDING))
    return False, f"Took back {name}.{warning}"


def _is_copy(store: Store, entry: Entry | None, original: str) -> bool:
    """Object stores move by copy and delete, so a crash can leave a file under both names."""
    other = store.stat(original) if entry else None
    if other is None or entry is None:
        return False
    with store.open(other) as file:
        return holds(store, Added(entry.path, other.size, digest(file), 0))


def _sweep(store: Store, commit: Commit) -> None:
    for directory in {added.path.rpartition("/")[0] for added in commit.added}:
        for entry in store.files(directory):
            if entry.name.endswith(TEMPORARY_SUFFIX) and entry.directory == directory:
                store.delete(entry.path)
