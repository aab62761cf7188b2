"""Holding a read to whole commits, where it lists several directories or has to list again."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from drydock.catalog.dataset.globs import Globs
from drydock.catalog.dataset.selection import bar_types_of, families_in
from drydock.catalog.errors import ConflictError
from drydock.catalog.formats.families import FAMILIES, families_named
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, is_data_file
from drydock.catalog.journal.guard import require_no_rival
from drydock.catalog.journal.records import PENDING, Commit, commits
from drydock.catalog.journal.runs import newest_first
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.scan import Query, Scan
from drydock.catalog.storage.store import Entry, Store

KEEPING_ROWS = ("consolidate", "reset-names", "extend-coverage")
"""The jobs that only move rows from file to file."""

CLOCK_ERROR = HOUR


class PlannedRead:
    """The files that one read has been planned on."""

    def __init__(self, store: Store, queries: Sequence[Query]) -> None:
        self._store, self._queries = store, queries
        self._began = time.time_ns()
        self._files: set[Entry] = set()
        self._whole: set[str] = set()
        """Commits whose files were all in place before the latest plan."""

    def plan(self, resume_at: int) -> list[Scan]:
        """The scans from an instant on. Raises `ConflictError` if they show part of a commit."""
        scans = self._scans(Interval(resume_at, ALL_TIME.end))
        self._queries = [replace(query, missing_ok=True) for query in self._queries]
        listed = _files_of(scans)
        for directory in {entry.directory for entry in listed}:
            require_no_rival(self._store, directory)
        self._require_whole({entry.path for entry in listed}, resume_at)
        self._files = self._files if resume_at else listed
        return scans

    def changed_before(self, resume_at: int, scans: Sequence[Scan]) -> Commit | None:
        """A commit that has changed rows which were already given, so that `scans` cannot follow.

        The journal is played backwards until it explains how the files of those rows differ.
        """
        given = Interval(0, resume_at - 1)
        then = {entry for entry in self._files if _meets(entry.path, given)}
        now = _files_of(self._scans(given))
        gone, new = {e.path for e in then - now}, {e.path for e in now - then}
        changers: dict[str, Commit] = {}  # By each file whose rows they went on to change.
        for commit in self._recent() if gone or new else ():
            added = {file.path for file in commit.added if _meets(file.path, given)}
            retired = {entry.path for entry in commit.retired if _meets(entry.path, given)}
            changer = commit if commit.job not in KEEPING_ROWS else None
            if changer := changer or next(filter(None, map(changers.get, added)), None):
                changers |= dict.fromkeys(retired, changer)
            if added & new or retired & gone:
                if changer:
                    return changer
                gone, new = (gone - retired) | (added - new), (new - added) | (retired - gone)
                if not (gone or new):
                    break
        self._files = now | _files_of(scans)
        return None

    def _scans(self, span: Interval) -> list[Scan]:
        return [Scan(self._store, replace(q, bounds=q.bounds.within(span))) for q in self._queries]

    def _require_whole(self, listed: set[str], start: int) -> None:
        """A commit may add files between the listings of two directories, and retire none."""
        store = self._store
        roots = {(root, query.bounds) for query in self._queries for root in self._roots(query)}
        if len(roots) < 2 or not listed:
            return

        def unlisted(root: tuple[str, Interval]) -> set[str]:
            span = root[1].within(Interval(start, ALL_TIME.end))
            paths = {e.path for e in store.files(root[0]) if e.size and is_data_file(e.path)}
            return {path for path in paths - listed if _meets(path, span)}

        if late := set().union(*ordered_map(unlisted, roots, store.concurrency)):
            for commit in self._recent():
                added = {file.path for file in commit.added}
                if added & listed and added & late and commit.id not in self._whole:
                    self._whole.add(commit.id)
                    raise ConflictError(f"{store.uri} keeps changing. Try again in a moment.")
                if not (late := late - added):
                    return

    def _roots(self, query: Query) -> list[str]:
        families, names = list(families_named(query.data_type)), query.identifiers
        if len(families) > 1:
            families = [family for family in families_in(self._store) if family in families]
        if names is None:
            return [family.path() for family in families]
        if families == [FAMILIES["Bar"]]:
            names = [bar_type for name in names for bar_type in bar_types_of(self._store, name)]
        globs = Globs(self._store, names)
        return [path for it in families for name in names for path in globs.paths(it, name)]

    def _recent(self) -> Iterator[Commit]:
        """Newest first, back to before the read began."""
        for finished, unfinished in newest_first(self._store, commits(self._store, PENDING)):
            run = sorted([*finished, *unfinished], key=lambda commit: commit.id, reverse=True)
            yield from run
            if run[0].time < self._began - CLOCK_ERROR:
                return


def _files_of(scans: Iterable[Scan]) -> set[Entry]:
    return {source.entry for scan in scans for source in scan.sources}


def _meets(path: str, span: Interval) -> bool:
    return (coverage_of(path) or ALL_TIME).intersects(span)
