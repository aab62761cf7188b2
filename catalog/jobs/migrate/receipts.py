"""What a destination has received from its source, folded from the journal.

A receipt says that the source had so many rows in a span of a directory. It stands whatever
becomes of those rows, which is how an update tells a row that was removed from one that is new.
A migration's receipts are the files that it wrote. An update's are in its commits' details.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import Interval, coverage_of, hull, overlapping
from drydock.catalog.jobs.migrate.report import MigrationReport, UpdateReport
from drydock.catalog.journal.records import Commit, commits
from drydock.catalog.journal.runs import undone_by
from drydock.catalog.legacy.kept import KEPT
from drydock.catalog.storage.store import Entry, Store

KEEP_EVERY_ROW = {UpdateReport.job, "consolidate", "reset-names", "extend-coverage", "undo"}


class Receipt(NamedTuple):
    span: Interval
    rows: int


class UpdateDetails(TypedDict):
    """What the journal keeps with an update's commit."""

    sources: list[dict[str, Any]]
    """Each with the `directory` that now has its rows, and how many `directories` it feeds."""

    receipts: list[tuple[str, int, int, int]]
    """A directory, a span's ends, and the rows that the source has gained there."""

    tally: dict[str, Any]


class Receipts:
    def __init__(self, destination: Store) -> None:
        self.migrated: set[Entry] = set()
        """The source files that the migration itself took."""

        self._keeps_columns = False
        self._updated: dict[Entry, set[str]] = defaultdict(set)
        self._whole: set[Entry] = set()
        self._receipts: dict[str, list[Receipt]] = defaultdict(list)
        self._edited: dict[str, list[Interval]] = defaultdict(list)
        journal = commits(destination)
        undone = undone_by(journal)
        updates = undone & {commit.id for commit in journal if commit.job == UpdateReport.job}
        for commit in journal:
            if commit.id not in undone:
                self._fold(commit)
            if updates & undone_by([commit]):  # Any file may have relied on that update's rows.
                self._updated.clear()
                self._whole.clear()

    @property
    def sources(self) -> set[Entry]:
        """The source files that need not be read again."""
        return self.migrated | self._whole

    def await_fees(self, definitions: Iterable[Entry]) -> None:
        """Release 0.1.0 kept no fees, so an update takes these instrument files once more."""
        if not self._keeps_columns:
            self.migrated.difference_update(definitions)

    def has(self, source: Entry, directory: str) -> bool:
        return source in self.migrated or directory in self._updated.get(source, ())

    def of(self, directory: str) -> list[Receipt]:
        """In order of time, with those that overlap added together."""
        groups = overlapping(sorted(self._receipts.get(directory, ())), lambda it: it.span)
        return [
            Receipt(hull(it.span for it in group), sum(it.rows for it in group)) for group in groups
        ]

    def edited(self, directory: str) -> list[Interval]:
        """Where a later job may have removed or changed rows."""
        return self._edited.get(directory, [])

    def _fold(self, commit: Commit) -> None:
        if commit.job == MigrationReport.job:
            self.migrated.update(Entry(**source) for source in commit.details["sources"])
            self._keeps_columns |= any(it.path.startswith(KEPT) for it in commit.added)
            for added in commit.added:
                for directory, span in _named([added.path]):
                    self._receipts[directory].append(Receipt(span, added.rows))
        elif commit.job == UpdateReport.job:
            for source in commit.details["sources"]:
                entry = Entry(source["path"], source["size"], source["version"])
                self._updated[entry].add(source["directory"])
                if len(self._updated[entry]) >= source["directories"]:
                    self._whole.add(entry)
            for directory, start, end, rows in commit.details["receipts"]:
                self._receipts[directory].append(Receipt(Interval(start, end), rows))
        if commit.job not in KEEP_EVERY_ROW:
            for directory, span in _named(entry.path for entry in commit.retired):
                self._edited[directory].append(span)


def _named(paths: Iterable[str]) -> list[tuple[str, Interval]]:
    spans = ((path, coverage_of(path)) for path in paths if path.startswith(f"{DATA}/"))
    return [(path.rpartition("/")[0], span) for path, span in spans if span]
