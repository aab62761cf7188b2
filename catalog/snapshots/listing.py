"""The files of a snapshot: a selection as it stood between two commits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.extract import Extract, with_instruments
from drydock.catalog.dataset.selection import Names, chosen, select
from drydock.catalog.errors import ConflictError, RefusedError
from drydock.catalog.formats.instants import Instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.journal.recent import latest_run, latest_runs
from drydock.catalog.journal.records import JOURNAL, PENDING, Commit, commits
from drydock.catalog.storage.store import Entry, Store

LISTINGS = 4


@dataclass(frozen=True)
class Scene:
    files: dict[str, Entry]
    """By path in the snapshot. A directory that links give several names is there under each."""

    notices: list[str]


@dataclass(frozen=True)
class Choice:
    types: list[str] | None
    identifiers: list[str] | None
    bounds: Interval

    @classmethod
    def of(
        cls, types: Names, identifiers: Names, start: Instant | None, end: Instant | None
    ) -> Choice:
        return cls(chosen(types), chosen(identifiers), Interval.between(start, end))

    def __str__(self) -> str:
        bounds = [] if self.bounds == ALL_TIME else [str(self.bounds)]
        return ", ".join((self.types or []) + (self.identifiers or []) + bounds) or "everything"

    def scene(self, store: Store) -> Scene:
        """A directory is listed whole, so only a commit to several can be seen in part."""
        previous = None
        for _ in range(LISTINGS):
            run = latest_run(store)
            finished = {entry.path for entry in store.files(f"{JOURNAL}/{run}")} if run else set()
            found = self._extract(store)
            paths = {directory.path for directory in found.directories}
            beside = _commits_beside(store, run, finished)
            if found == previous or not any(_spans_several(commit, paths) for commit in beside):
                return _scene(store, found)
            previous = found
        raise ConflictError(f"{store.uri} keeps changing. Try again in a moment.")

    def _extract(self, store: Store) -> Extract:
        if self != Choice(None, None, ALL_TIME):
            return with_instruments(store, self.types, self.identifiers, self.bounds)
        if not (directories := select(store)):
            raise RefusedError(f"{store.uri} holds no data yet. Write or promote some first.")
        return Extract(directories, [])


def _commits_beside(store: Store, run: str, finished: set[str]) -> Iterator[Commit]:
    """Those that are open, or have finished since `run` was the latest and had these records."""
    yield from commits(store, PENDING)
    for later in latest_runs(store):
        if later < run:
            return
        for entry in store.files(f"{JOURNAL}/{later}"):
            if entry.name.endswith(".json") and entry.path not in finished:
                yield Commit.read(store, entry.path)
        if later == run:
            return


def _spans_several(commit: Commit, selected: set[str]) -> bool:
    """A directory that it fills or empties may be among those that were not found."""
    own = {path.rpartition("/")[0] for path in commit.paths if path.endswith(".parquet")}
    return len(own) > 1 and not own.isdisjoint(selected)


def _scene(store: Store, found: Extract) -> Scene:
    aliases = Aliases(store)
    files = {
        f"{path}/{entry.name}": entry
        for directory in found.directories
        for path in aliases.of(directory.path)
        for entry in directory.selected
    }
    return Scene(files, found.notices)
