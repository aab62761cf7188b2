"""One directory while a job works on it: its failures, and its commits in batches."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import pyarrow as pa

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.edit_report import FileChange
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError, VerificationError
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, hull, missing
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.journal.change import Change, NewFile, free_path
from drydock.catalog.storage.store import Entry, Store

T = TypeVar("T")

# A commit costs several flushes, and a reader can see both sides of it while it lasts.
COMMIT_FILES = 1000
COMMIT_BYTES = 128 << 20


@dataclass
class Work:
    """A part of a commit that cannot be divided."""

    added: list[NewFile] = field(default_factory=list)
    retired: list[Entry] = field(default_factory=list)
    rows_removed: int = 0
    files: list[FileChange] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Site:
    def __init__(
        self,
        store: Store,
        workspace: Workspace,
        directory: Directory,
        commit: Callable[[Change], object],
        dry_run: bool,
    ) -> None:
        self.store = store
        self.workspace = workspace
        self.directory = directory
        self.dry_run = dry_run
        self.failures: list[Failure] = []
        self.notices: list[str] = []
        self._commit = commit
        self._batch = Work()
        self._present = {entry.path: coverage_of(entry.path) for entry in directory.files}
        self._taken = set(self._present)
        self._naming = threading.Lock()

    def attempt(self, work: Callable[[], T]) -> T | None:
        """Bad data fails alone. A failing store, or a conflict, ends the directory's turn."""
        try:
            return work()
        except (DataError, VerificationError, pa.ArrowException) as error:
            self.failures.append(Failure.within(self.directory.path, error))
            return None

    def claim(self, coverage: Interval, digest: str) -> str:
        """A path that no file of the directory has, or is about to get."""
        with self._naming:
            self._taken.add(path := free_path(self.directory.path, coverage, digest, self._taken))
        return path

    def submit(self, work: Work | None) -> None:
        if work is None or not work.retired:
            return
        batch = self._batch
        batch.added += work.added
        batch.retired += work.retired
        batch.rows_removed += work.rows_removed
        batch.files += work.files
        batch.notices += work.notices
        size = sum(file.added.size for file in batch.added)
        if len(batch.added) + len(batch.retired) >= COMMIT_FILES or size >= COMMIT_BYTES:
            self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, Work()
        if not batch.retired:
            return
        gone = [self._present.pop(entry.path, None) for entry in batch.retired]
        come = {file.added.path: coverage_of(file.added.path) for file in batch.added}
        old, new = list(filter(None, gone)), list(filter(None, come.values()))
        touched = hull([*old, *new] or [ALL_TIME])
        staying = [span for span in self._present.values() if span and span.intersects(touched)]
        self._present |= come
        details = {
            "directory": self.directory.path,
            "rows_removed": batch.rows_removed,
            "covered": _beyond(new, old + staying),
            "uncovered": _beyond(old, new + staying),
            "files": list(map(asdict, batch.files)),
            "notices": [f"{self.directory.path}: {notice}" for notice in batch.notices],
        }
        self._commit(Change(batch.added, batch.retired, self.directory.files, details))


def _beyond(spans: list[Interval], others: list[Interval]) -> list[Interval]:
    """What `spans` cover and `others` do not."""
    return missing(ALL_TIME, missing(ALL_TIME, spans) + others)
