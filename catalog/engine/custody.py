"""A run's dealings with the manifest: adopting, clearing strays, verifying and checkpointing."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.manifest.comparison import Damage, compare, listings
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import (
    FormerFile,
    KnownFile,
    Note,
    digest_of,
    is_data,
    origin_of,
)
from drydock.catalog.dataset.manifest.pages import MANIFEST
from drydock.catalog.dataset.manifest.strays import watched_outputs
from drydock.catalog.errors import DataError, LockLostError, StorageError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.claims import release_dead_claims
from drydock.catalog.journal.records import (
    PENDING,
    TRASH,
    WITHDRAWN,
    Commit,
    DamagedStateError,
    clashing,
    commits,
    new_commit_id,
)
from drydock.catalog.journal.run import Run
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Store

FREQUENT_JOBS = {"promote", "write", "extend-coverage", "migrate", "update"}
"""These look only at the directories that they work in. Others first look at them all."""


class Custody:
    """Without a `run`, as in a dry run, it writes nothing. Threads may share it."""

    def __init__(self, store: Store, run: Run | None = None) -> None:
        self._store, self._run = store, run
        self._visiting = threading.RLock()
        self._visited: set[str] = set()
        self._swept = False
        self._hidden: set[Entry] = set()
        self._damage: dict[str, list[Damage]] = {}
        self._adopted: list[Note] = []
        self._hashed: dict[Entry, str] = {}

    def files(self, directory: str) -> tuple[Entry, ...]:
        """What is directly in a directory, once it has been visited."""
        listed = self.visit(directory)
        listed = self._listing(directory) if listed is None else listed
        return tuple(entry for entry in listed if entry not in self._hidden)

    def visit(self, directory: str) -> list[Entry] | None:
        """Adopt other writers' work and clear strays away, before the run's first commit there.

        Returns its files, if it has listed them and left them as they were.
        """
        with self._visiting:
            if self._swept or directory in self._visited:
                return None
            listed = self._listing(directory)
            strays = self._settle({directory: [entry for entry in listed if is_data(entry.path)]})
            self._visited.add(directory)
            return None if strays else listed

    def sweep(self) -> None:
        """Visit every directory."""
        try:
            entries = self._store.files(DATA)
            if self._run:
                _clear_after_kills(self._store, entries)
            self._settle(listings(self._manifest, entries, [DATA]))
        except LockLostError:
            raise
        except StorageError:  # A broken link or a full disk stops only the work that meets it.
            self.refresh()
        else:
            self._swept = True

    def verify(self, entry: Entry, digest: str) -> None:
        """Raise `DataError` if a file that is to be rewritten does not have its recorded hash."""

        def differing(manifest: Manifest) -> KnownFile | None:
            known = manifest.directory(entry.directory).files.get(entry.path)
            if known and (known.size != entry.size or known.digest not in (None, digest)):
                return None if entry.path in manifest.busy else known
            return None

        # This run may itself have given the path to another file.
        if differing(self._manifest) and (known := differing(Manifest(self._store))):
            raise DataError(Damage(known, entry).explained(self._store))
        if not self._manifest.digest(entry):
            self._hashed[entry] = digest

    def spans(self, listed: Iterable[Entry]) -> list[Interval]:
        """From each file's first row to its last, even if this run has since retired it."""
        return self._manifest.spans(listed)

    def damaged(self) -> list[str]:
        """The paths that the directories visited have lost, or hold at another size."""
        return [damage.known.path for found in self._damage.values() for damage in found]

    def require_no_loss_under(self, directory: str, paths: Iterable[str]) -> None:
        """A name that covered a lost file's time would say that there were never any rows."""
        lost = {it.known.path: it for it in self._damage.get(directory, ()) if not it.found}
        for path in sorted(clashing(lost, paths)) if lost else ():
            raise DataError(f"{path}: {lost[path].explained(self._store)}")

    def refresh(self) -> None:
        """Look at each directory again, as after damage has been mended."""
        self._damage.clear()
        self._hidden.clear()
        self._visited.clear()
        self._swept = False
        vars(self).pop("_manifest", None)

    def conclude(self, run: Run) -> None:
        """Record what the run has learnt, and fold the journal if enough has gathered."""
        store = self._store
        if run.untidy:
            if store.files(PENDING):
                return
            with suppress(DamagedStateError):
                note_withdrawn(store, commits(store, WITHDRAWN, run.id))
        manifest = Manifest(store, run.committed)
        if manifest.busy:  # A stalled run's record has arrived.
            return
        manifest.learn(self._adopted)
        manifest.learn(self._hashes(manifest, [*run.recovered, *run.committed]))
        if manifest.needs_checkpoint():
            manifest.checkpoint(run.lock)
        run.notices += manifest.notices

    @cached_property
    def _manifest(self) -> Manifest:
        return Manifest(self._store)

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self._store)

    def _listing(self, directory: str) -> list[Entry]:
        return [entry for entry in self._store.files(directory) if entry.directory == directory]

    def _settle(self, listed: dict[str, list[Entry]]) -> list[Entry]:
        """Returns the strays."""
        store, run, manifest, aliases = self._store, self._run, self._manifest, self._aliases
        strays: list[Entry] = []
        compared = ordered_map(
            lambda path: compare(manifest, aliases, path, listed[path]), listed, store.concurrency
        )
        for directory, found in zip(listed, compared, strict=True):
            manifest.learn(found.notes)
            self._damage[directory] = found.damage
            strays += found.strays
            if not run:
                self._hidden.update(found.strays)
                continue
            if any(note.forgotten for note in found.notes):
                # After a commit there, nothing would show where those files' rows had gone.
                run.lock.confirm()
                manifest.record(found.notes)
            else:
                self._adopted += found.notes
            run.notices += found.notices
            if found.damage and run.job != "repair":
                first, more = found.damage[0], len(found.damage) - 1
                others = f" (and {more:,} more there)" if more else ""
                run.notices.append(f"{first.known.path}{others}: {first.explained(store)}")
            if found.strays:
                self._trash(run, found.strays, listed[directory])
        return strays

    def _trash(self, run: Run, strays: Sequence[Entry], listed: Sequence[Entry]) -> None:
        """Not by a commit, since undoing the run must not bring them back."""
        store, paths = self._store, {entry.path for entry in strays}
        heirs = clashing({entry.path for entry in listed} - paths, paths)
        hashed = [(e, self._manifest.digest(e)) for e in listed if e.path in heirs]
        rotten = [entry.path for entry, it in hashed if it and it != digest_of(store, entry)]
        needed = clashing(paths, rotten)
        self._hidden.update(entry for entry in strays if entry.path in needed)
        # A watch knows whether a run has relied on a late upload.
        paths -= needed | watched_outputs(store).keys()
        if paths:
            trash = f"{TRASH}/{run.id}/{new_commit_id()}"
            run.lock.confirm()
            store.move_all([(path, f"{trash}/{path}") for path in sorted(paths)])
            others = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            run.notices.append(
                f"Moved {min(paths)}{others} to {trash}. The journal had retired or withdrawn "
                "them, and something such as an additive backup brought them back."
            )

    def _hashes(self, manifest: Manifest, done: Sequence[Commit]) -> list[Note]:
        """Of other writers' files: those that it read, and those that it retired."""
        store, notes = self._store, dict[str, Note]()

        def note(entry: Entry) -> Note:
            return notes.setdefault(entry.directory, manifest.note(entry.directory))

        for entry, digest in self._hashed.items():
            known = manifest.directory(entry.directory).files.get(entry.path)
            if known and not known.digest and store.stat(entry.path) == entry:
                note(entry).files.append(known._replace(digest=digest))
        for commit in done:
            for entry in (entry for entry in commit.retired if is_data(entry.path)):
                former = manifest.directory(entry.directory).just_retired(entry.path, commit)
                if former and not former.digest:
                    found = self._hashed.get(entry)
                    # On an object store that would be a download, and the version serves.
                    if not found and store.on_disk:
                        copy = store.stat(commit.in_trash(entry.path))
                        found = digest_of(store, copy) if copy else None
                    if found:
                        note(entry).former.append((entry.path, former._replace(digest=found)))
        return list(notes.values())


@contextmanager
def in_custody(run: Run) -> Iterator[Custody]:
    """For a run that holds the catalog's own lock, and has recovered."""
    custody = Custody(run.store, run)
    if run.job not in FREQUENT_JOBS:
        custody.sweep()
    for path, kept in watched_outputs(run.store).items() if run.untidy else ():
        if kept and is_data(path):  # Adopt it before its watch expires.
            custody.visit(path.rpartition("/")[0])
    yield custody
    try:
        custody.conclude(run)
    except LockLostError:
        raise
    except StorageError as error:
        run.notices.append(f"The manifest will be brought up to date by a later run. {error}")


def _clear_after_kills(store: Store, data: Sequence[Entry]) -> None:
    """What a run left on a disk outside any commit, which recovery therefore does not find."""
    if store.on_disk:
        release_dead_claims(store, data)
        for entry in store.files(MANIFEST):
            if entry.name.endswith(TEMPORARY_SUFFIX):
                store.delete(entry.path)


def note_withdrawn(store: Store, withdrawn: Sequence[Commit]) -> None:
    """Should their outputs appear again, they are strays. One that is there was left on purpose."""
    outputs = [(it, file) for it in withdrawn for file in it.added if is_data(file.path)]
    if outputs:
        manifest, notes = Manifest(store), dict[str, Note]()
        for commit, file in outputs:
            if not store.stat(file.path):
                directory = file.path.rpartition("/")[0]
                former = FormerFile(file.size, file.digest, str(commit.mark), origin_of(commit))
                note = notes.setdefault(directory, manifest.note(directory))
                note.former.append((file.path, former))
        manifest.record(notes.values())
