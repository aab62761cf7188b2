"""The manifest: the journal, folded from its latest checkpoint one directory at a time."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from drydock.catalog.dataset.manifest.known import (
    KnownDirectory,
    KnownFile,
    Note,
    fingerprint,
    is_data,
)
from drydock.catalog.dataset.manifest.pages import (
    CHECKPOINTS,
    LATE,
    MANIFEST,
    NOTES,
    PAGES,
    UnusablePageError,
    new_page,
    read_page,
)
from drydock.catalog.dataset.snapshots import refuse_snapshot
from drydock.catalog.errors import MissingError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.recent import runs_after
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    Added,
    Commit,
    DamagedStateError,
    commit_time,
    new_commit_id,
)
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Lock, Store

# Every reader folds the commits since the checkpoint, and every checkpoint costs a few writes.
CHECKPOINT_COMMITS = 8
CHECKPOINT_FILES = 200


class _Indexed(NamedTuple):
    page: str
    fingerprint: str
    has_former: bool


class Manifest:
    """What a catalog should hold. It takes no lock, and does not follow later commits.

    It never stands in for a listing, since Nautilus writes without telling us. To hold a listing
    against it, list first.
    """

    def __init__(self, store: Store, at_hand: Iterable[Commit] = ()) -> None:
        """Finished commits that are `at_hand` need not be read."""
        self.store = store
        self._at_hand = {commit.record(JOURNAL): commit for commit in at_hand}
        self.notices: list[str] = []
        self._opening = threading.RLock()
        self._open()

    def directories(self) -> list[str]:
        """Those that hold known files, or once did."""
        return sorted({*self._index, *self._tail, *self._notes})

    def files(self, directory: str) -> dict[str, KnownFile]:
        """A directory's files by path, with all their facts. Reads only footers not read before."""
        known = self.directory(directory).files
        lacking = [file for file in known.values() if file.labels is None]
        found = ordered_map(lambda f: f.described(self.store), lacking, self.store.concurrency)
        known.update((file.path, file) for file in found)
        return known

    def spans(self, listed: Iterable[Entry]) -> list[Interval]:
        """From each file's first row to its last. Reads only the footers that it does not know."""

        def span(entry: Entry) -> Interval | None:
            known = self.directory(entry.directory).files.get(entry.path)
            file = (
                known if known and known.size == entry.size else KnownFile(entry.path, entry.size)
            )
            return file.described(self.store).span

        return list(filter(None, ordered_map(span, listed, self.store.concurrency)))

    def digest(self, entry: Entry) -> str | None:
        """The hash that a listed file should have, if one is known for a file of its size."""
        known = self.directory(entry.directory).files.get(entry.path)
        return known.digest if known and known.size == entry.size else None

    def directory(self, path: str) -> KnownDirectory:
        """As it is recorded, so the newest files may lack what their footers say."""
        while (known := self._directories.get(path)) is None:
            opened = self._directories
            with suppress(UnusablePageError):
                opened.setdefault(path, self._folded(path, rebuilding=False))
                continue
            with self._opening:
                if opened is self._directories and self._listed == self._listing():
                    self._rebuilt.add(path)
                    self._directories[path] = self._folded(path, rebuilding=True)
                    self._say_rebuilt(f"The manifest of {path}")
                elif opened is self._directories:  # A new checkpoint has replaced the page.
                    self._open()
        return known

    def agrees(self, directory: str, listed: Collection[Entry]) -> bool:
        """Whether these are just the known names and sizes. It seldom needs to load them."""
        if (
            directory in self._index
            and directory not in self._tail
            and directory not in self._notes
        ):
            return self._index[directory].fingerprint == fingerprint(listed)
        return fingerprint(self.directory(directory).files.values()) == fingerprint(listed)

    def has_former(self, directory: str) -> bool:
        indexed = self._index.get(directory)
        retiring = any(commit.retired for commit in self._tail.get(directory, ()))
        return bool(indexed and indexed.has_former) or retiring or directory in self._notes

    def note(self, directory: str) -> Note:
        """An empty one."""
        return Note(directory, self.directory(directory).last_commit)

    def learn(self, notes: Iterable[Note]) -> None:
        """Take in notes. They last only if they are recorded, or a checkpoint follows."""
        for note in filter(None, notes):
            self.directory(note.directory).take(new_commit_id(), note)
            self._notes.setdefault(note.directory, [])

    def record(self, notes: Iterable[Note]) -> None:
        """Store notes for whoever opens the manifest next. This is safe beside a running job."""
        stored = (int(_stem(path)) for path in self._listed[0] if _stem(path).isdecimal())
        pages, latest = [], max(stored, default=0)  # Names give their order, whatever clocks say.
        for note in filter(None, notes):
            latest = commit_time(name := new_commit_id(latest))
            pages.append(new_page(f"{NOTES}/{note.directory}", note.to_dict(), name))
        if pages:
            refuse_snapshot(self.store)
            self.store.create_all(pages)

    def needs_checkpoint(self) -> bool:
        return bool(self._long or self._notes or self._late or self._rebuilt or self.notices)

    def checkpoint(self, lock: Lock) -> None:
        """Store the directories that have changed. Nothing may be pending."""
        store, index = self.store, dict(self._index)
        pages: list[tuple[str, Any]] = []
        outdated = [*chain(*self._notes.values()), *self._late]
        changed = sorted({*self._tail, *self._notes, *self._rebuilt})
        for path, files in zip(
            changed, ordered_map(self.files, changed, store.concurrency), strict=True
        ):
            known = self.directory(path)
            former = dict(known.former_pages)
            for month, names in known.changed_months().items():
                outdated += [former[month]] if month in former else []
                pages.append(new_page(PAGES, {"files": names}))
                former[month] = pages[-1][0]
            outdated += [index[path].page] if path in index else []
            pages.append(new_page(PAGES, known.to_dict(former)))
            index[path] = _Indexed(pages[-1][0], fingerprint(files.values()), bool(former))
        lock.confirm()
        store.create_all(pages)
        # By number and run, so that one which a stalled run writes late is not the latest.
        number = 1 + max((int(_stem(path)) for path in self._checkpoints), default=0)
        fields = {"through": self._last_run, "late": self._late, "directories": index}
        lock.confirm()
        store.create(*new_page(CHECKPOINTS, fields, f"{number:012}-{self._last_run}"))
        lock.confirm()
        list(ordered_map(store.delete, [*self._checkpoints, *outdated], store.concurrency))
        for directory in (NOTES, LATE):
            store.prune(directory)

    def expect_late(self, pending: Iterable[Commit]) -> None:
        """Before recovery. A stalled run's record can arrive after a checkpoint has passed it."""
        for commit in pending:
            if commit.run <= self._through:
                self.store.replace(commit.record(LATE), b"")

    def _open(self) -> None:
        # In this order, so that no commit or note slips between two of them unseen.
        pending = self._read(entry.path for entry in self.store.files(PENDING))
        self.busy = {path for commit in pending for path in commit.paths}
        """The paths of commits that are under way or were cut short, which nothing can judge."""

        while True:
            self._listed = self._listing()
            notes, self._late, self._checkpoints = self._listed
            head: dict[str, Any] = {"through": "", "late": [], "directories": {}}
            try:
                head = read_page(self.store, self._checkpoints[-1]) if self._checkpoints else head
            except UnusablePageError:
                if self._listed != self._listing():
                    continue
                self._say_rebuilt("The manifest's checkpoint")
            break
        self._through: str = head["through"]
        self._index = {path: _Indexed(*it) for path, it in head["directories"].items()}
        self._notes: dict[str, list[str]] = {}
        for path in notes:
            self._notes.setdefault(path[len(NOTES) + 1 :].rpartition("/")[0], []).append(path)
        late = (JOURNAL + it.removeprefix(LATE) for it in self._late if it not in head["late"])
        commits = self._read([*(late if self._through else ()), *self._records(self._through)])
        self._last_run = max([self._through, *(commit.run for commit in commits)])
        self._tail, files = _by_directory(commits), sum(len(commit.paths) for commit in commits)
        self._long = len(commits) >= CHECKPOINT_COMMITS or files >= CHECKPOINT_FILES
        self._rebuilt: set[str] = set()
        vars(self).pop("_history", None)
        self._directories: dict[str, KnownDirectory] = {}

    def _listing(self) -> tuple[list[str], list[str], list[str]]:
        def listed(directory: str) -> list[str]:
            return [it.path for it in self.store.files(directory) if it.path.endswith(".json")]

        there = {f"{MANIFEST}/{name}" for name in self.store.directories(MANIFEST)}
        notes, late = (listed(it) if it in there else [] for it in (NOTES, LATE))
        checkpoints = listed(CHECKPOINTS) if there else []
        return notes, late, [path for path in checkpoints if _stem(path).isdecimal()]

    def _records(self, after: str) -> list[str]:
        """The paths of the finished commits of later runs, in order."""
        if not after:
            return [entry.path for entry in self.store.files(JOURNAL)]
        runs = [f"{JOURNAL}/{run}" for run in runs_after(self.store, after)]
        listings = ordered_map(self.store.files, runs, self.store.concurrency)
        return [entry.path for listing in listings for entry in listing]

    def _read(self, records: Iterable[str]) -> list[Commit]:
        def read(path: str) -> Commit | None:
            # The files of a damaged record pass for another writer's.
            with suppress(MissingError, DamagedStateError):
                return self._at_hand.get(path) or Commit.read(self.store, path)
            return None

        paths = (path for path in records if path.endswith(".json"))
        return list(filter(None, ordered_map(read, paths, self.store.concurrency)))

    @cached_property
    def _history(self) -> dict[str, list[Commit]]:
        return _by_directory(self._read(self._records("")))

    def _folded(self, path: str, *, rebuilding: bool) -> KnownDirectory:
        indexed = None if rebuilding else self._index.get(path)
        known = KnownDirectory(self.store, path, indexed and read_page(self.store, indexed.page))
        notes: dict[str, Note] = {}
        for note in self._notes.get(path, ()):
            try:
                notes[note.rpartition("/")[2]] = Note.from_dict(read_page(self.store, note))
            except UnusablePageError:
                if not rebuilding and self._listed != self._listing():
                    raise
                self.notices.append(f"{note} is damaged. The next check takes its hashes again.")
        for commit in (self._history if rebuilding else self._tail).get(path, ()):
            for name in [name for name, note in notes.items() if note.basis == known.last_commit]:
                known.take(name, notes.pop(name))
            known.follow(commit)
        for name, left in notes.items():
            known.take(name, left)
        return known

    def _say_rebuilt(self, what: str) -> None:
        self.notices.append(
            f"{what}, in {MANIFEST}, is damaged or missing, so it is rebuilt from the journal. "
            "That lacks the hashes of other writers' files, which the next check takes again."
        )


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition("-")[0]


def _by_directory(commits: Sequence[Commit]) -> dict[str, list[Commit]]:
    """For each directory, the commits that changed it, cut down to its own data files."""
    found: dict[str, list[Commit]] = {}
    for commit in commits:
        parts: dict[str, tuple[list[Added], list[Entry]]] = defaultdict(lambda: ([], []))
        for added in commit.added:
            if is_data(added.path):
                parts[added.path.rpartition("/")[0]][0].append(added)
        for entry in commit.retired:
            if is_data(entry.path):
                parts[entry.directory][1].append(entry)
        for path, (new, old) in parts.items():
            found.setdefault(path, []).append(replace(commit, added=(*new,), retired=(*old,)))
    return found
