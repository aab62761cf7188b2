"""Finishing or taking back a commit that was cut short.

Once all of its outputs are published a commit goes forward, and until then it goes back.
Sources return from the trash before any output is withdrawn, so recovery may be cut short too.
Where another writer has been at work, it leaves rows doubled, which `repair` can mend, rather
than missing.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from drydock.catalog.errors import (
    ConflictError,
    LockLostError,
    MissingError,
    StorageError,
    TransientError,
)
from drydock.catalog.journal.claims import CLAIM_SUFFIX
from drydock.catalog.journal.commit import close, require_outputs, retire
from drydock.catalog.journal.guard import Guard
from drydock.catalog.journal.ownership import holds as holds
from drydock.catalog.journal.ownership import is_marked, owns, same_bytes, succeeded
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    WITHDRAWN,
    Commit,
    clashing,
    commits_since,
    note_recovery,
)
from drydock.catalog.journal.watch import Watch, spare_of_source
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Lock, Store


class _Progress:
    """How far a commit got, as the store shows it."""

    def __init__(
        self, store: Store, commit: Commit, interrupted: bool, foreign: Collection[str]
    ) -> None:
        def look(source: Entry) -> tuple[Entry | None, Entry | None]:
            return store.stat(source.path), store.stat(commit.in_trash(source.path))

        self.marks = marks = is_marked(store.stat(commit.record(PENDING)), commit)
        sent = [added for added in commit.added if added.path not in foreign]
        held = ordered_map(lambda added: owns(store, commit, added, marks), sent, store.concurrency)
        self.published = [added.path for added, ours in zip(sent, held, strict=True) if ours]
        self.absent = sorted({added.path for added in commit.added}.difference(self.published))
        self.waiting: list[Entry] = []
        self.trashed: list[Entry] = []
        self.in_both: list[Entry] = []  # Object stores move by copy and delete.
        # These three show another writer's work.
        self.changed: list[Entry] = []
        self.vanished: list[Entry] = []
        self.displaced: list[Entry] = []  # In the trash, with another file in its place.
        places = ordered_map(look, commit.retired, store.concurrency)
        for source, (in_place, in_trash) in zip(commit.retired, places, strict=True):
            if in_place is None:
                state = self.trashed if in_trash else self.vanished
            elif in_trash is None:
                state = self.waiting if in_place == source else self.changed
            else:
                state = self.in_both if same_bytes(store, in_place, in_trash) else self.displaced
            state.append(source)
        self.orphaned = _orphaned(store, commit, self.vanished, interrupted)
        self._store, self._commit, self._interrupted = store, commit, interrupted

    def pass_over_deleted(self) -> None:
        """A source that went alone, by the time our own output appeared, was meant to go."""
        own = set(self.published).difference(_doubtful(self._store, self._commit, self))
        replaceable = clashing(own, [source.path for source in self.waiting])
        self.orphaned -= clashing(self.orphaned, replaceable)

    def goes_forward(self) -> bool:
        if self.changed:
            return False
        if not self.absent:
            # If another writer renamed or merged a source, our output would double its rows.
            return len(self.orphaned) == len(self.vanished)
        if not self.trashed or self.waiting or self.in_both:
            return False
        # Once the sources have gone, outputs may be renamed or merged like any other file.
        gone = {path for path in self.absent if path.endswith(".parquet")}
        known = {*self.published, *self._commit.beside}
        moved = succeeded(self._store, gone, known) == gone
        return moved and (self._interrupted or not self.vanished)

    def warning(self, *more: str) -> str:
        paths = [*(entry.path for entry in self.changed + self.vanished + self.displaced), *more]
        return f" Another writer changed {paths[0]}: run drydock check." if paths else ""


def settle(
    store: Store,
    lock: Lock,
    commit: Commit,
    *,
    interrupted: bool = True,
    unsent: Collection[str] = (),
    stale: bool = False,
) -> tuple[bool, str]:
    """Returns whether the commit took effect, and a warning if another writer was at work.

    A live run also knows which copies are `unsent`, and whether its sources were already `stale`
    when it had published.
    """
    lock.confirm()
    if store.stat(commit.record(JOURNAL)):
        store.delete(commit.record(PENDING))
        return True, ""
    # A stalled run's record can arrive after other runs have worked on the same files.
    later = commits_since(store, commit, commit.first_rival) if interrupted else []
    overtaken = {path for other in later for path in other.paths}.intersection(commit.paths)
    foreign = {*unsent, *overtaken}
    found = _Progress(store, commit, interrupted, foreign)
    if stale:
        found.pass_over_deleted()
    withdrawing = store.stat(commit.record(WITHDRAWN)) is not None
    lock.confirm()
    if interrupted:
        sweep(store, commit.paths, sparing=commit.paths)
    if lock.lapses:
        retiring = not found.absent or found.trashed or found.in_both or withdrawing
        at_risk = [entry.path for entry in commit.retired if retiring]
        at_risk += [added.path for added in commit.added if withdrawing]
        Watch.begin(store, commit, found.marks, at_risk if interrupted else ())
    if interrupted and commit.retired:
        note_recovery(store, commit)
    guard = Guard(store, lock, commit)
    moved = bool(found.published or found.trashed or found.in_both)
    while not (withdrawing or overtaken) and found.goes_forward():
        try:
            if found.waiting or found.in_both:
                guard.resume(moved=moved)
            for source in found.in_both:
                store.delete(source.path)
            retire(store, lock, commit, found.waiting)
            if not found.absent:
                require_outputs(store, commit)
            guard.lift()
            close(store, commit)
        except (TransientError, LockLostError):
            raise
        except (StorageError, ConflictError) as error:
            if store.stat(commit.record(JOURNAL)):
                raise
            before, found = found, _Progress(store, commit, interrupted, foreign)
            # A file that cannot be retired must not hold up every later run.
            raced = isinstance(error, MissingError) and len(found.waiting) < len(before.waiting)
            withdrawing = not raced
        else:
            return True, found.warning(*found.absent)
    if found.published or found.trashed:
        guard.resume(moved=moved)
    _take_back(store, lock, commit, found, interrupted)
    guard.lift()
    store.delete(commit.record(PENDING))
    return False, found.warning(*(path for path in found.absent if _is_rival(store, path, foreign)))


def sweep(store: Store, paths: Sequence[str], sparing: Collection[str] = ()) -> None:
    """Remove what an unfinished write of these files left beside them."""
    for directory in {path.rpartition("/")[0] for path in paths}:
        for entry in store.files(directory):
            left = entry.name.endswith(TEMPORARY_SUFFIX) and not entry.name.endswith(CLAIM_SUFFIX)
            if left and entry.directory == directory and entry.path not in sparing:
                store.delete(entry.path)


def _take_back(
    store: Store, lock: Lock, commit: Commit, found: _Progress, interrupted: bool
) -> None:
    _record_withdrawal(store, commit)
    lock.confirm()
    for source in found.in_both:
        spare = spare_of_source(commit, source.path)
        if lock.lapses and not store.stat(spare):  # Its delete may still be in flight.
            store.copy(commit.in_trash(source.path), spare)
        store.delete(commit.in_trash(source.path))
    store.move_all([(commit.in_trash(source.path), source.path) for source in found.trashed])
    # An output stays if it may hold the catalog's only copy of a source's rows.
    staying = clashing(found.published, [*found.orphaned, *(e.path for e in found.displaced)])
    doubtful = _doubtful(store, commit, found)
    disturbed = found.changed or found.vanished
    lock.confirm()
    for path in found.published:
        if path in staying:
            continue
        if (disturbed or path in doubtful) and not store.stat(commit.in_trash(path)):
            store.move_all([(path, commit.in_trash(path))])
        else:
            store.delete(path)
    # A rival that counts on an output may have retired its sources while it was being withdrawn.
    gone = [source for source in commit.retired if not store.stat(source.path)]
    gone = [e for e in gone if e not in found.vanished or e.path in found.orphaned]
    outputs = [added.path for added in commit.added]
    for path in clashing(outputs, _orphaned(store, commit, gone, interrupted)):
        if store.stat(commit.in_trash(path)) and not store.stat(path):
            store.move_all([(commit.in_trash(path), path)])


def _doubtful(store: Store, commit: Commit, found: _Progress) -> set[str]:
    """The outputs that a rival replacing the same sources could take for its own."""
    if not (store.on_disk and commit.retired):
        return set()
    return set(commit.copied if found.marks else found.published)


def _record_withdrawal(store: Store, commit: Commit) -> None:
    """From now on it can only go back, and its outputs are known for strays."""
    try:
        if not store.stat(commit.record(WITHDRAWN)):
            store.create(commit.record(WITHDRAWN), commit.to_bytes())
    except TransientError:
        raise
    except StorageError:  # On a full disk, taking the commit back is what makes room.
        with suppress(StorageError):
            store.copy(commit.record(PENDING), commit.record(WITHDRAWN))


def _orphaned(store: Store, commit: Commit, gone: Sequence[Entry], interrupted: bool) -> set[str]:
    """The sources that have gone and left no other writer's file in their place.

    After an interruption there has been time for an unrelated file to appear, so it takes more.
    """
    paths = {source.path for source in gone}
    return paths - succeeded(store, paths, {*commit.paths, *commit.beside}, wholly=interrupted)


def _is_rival(store: Store, path: str, foreign: Collection[str]) -> bool:
    return path not in foreign and store.stat(path) is not None
