"""What edits of directories changed, or in a dry run would change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from drydock.catalog.engine.report import Report, Section
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.records import Added

SPANS_SHOWN = 3


@dataclass
class DirectoryChange:
    files_retired: int = 0
    files_added: int = 0
    rows_written: int = 0
    rows_removed: int = 0

    covered: list[str] = field(default_factory=list)
    """Spans that were missing and no longer are."""

    uncovered: list[str] = field(default_factory=list)
    """Spans that are now missing."""


@dataclass(frozen=True)
class FileChange:
    path: str
    action: str
    rows: int


class EditDetails(TypedDict):
    """What the journal keeps with a commit that edits one directory."""

    directory: str
    rows_removed: int
    files: list[dict[str, Any]]
    """Each a `FileChange`."""

    notices: list[str]
    covered: list[Interval]
    uncovered: list[Interval]


@dataclass(kw_only=True)
class EditReport(Report):
    directories: dict[str, DirectoryChange] = field(default_factory=dict)
    """Those that changed, by path."""

    files: list[FileChange] = field(default_factory=list)

    def count(self, added: Sequence[Added], retired: int, details: EditDetails) -> None:
        """Take in one commit, so that the report says just what the journal does."""
        change = self.directories.setdefault(details["directory"], DirectoryChange())
        change.files_retired += retired
        change.files_added += len(added)
        change.rows_written += sum(file.rows for file in added)
        change.rows_removed += details["rows_removed"]
        change.covered += (str(Interval(*span)) for span in details["covered"])
        change.uncovered += (str(Interval(*span)) for span in details["uncovered"])
        self.files += (FileChange(**file) for file in details["files"])
        self.notices += details["notices"]

    @property
    def files_retired(self) -> int:
        return sum(change.files_retired for change in self.directories.values())

    @property
    def files_added(self) -> int:
        return sum(change.files_added for change in self.directories.values())

    @property
    def rows_written(self) -> int:
        return sum(change.rows_written for change in self.directories.values())

    @property
    def rows_removed(self) -> int:
        return sum(change.rows_removed for change in self.directories.values())

    def figures(self) -> dict[str, str | int]:
        return {
            "Directories changed": len(self.directories),
            "Files retired": self.files_retired,
            "Files added": self.files_added,
            "Rows written": self.rows_written,
            "Rows removed": self.rows_removed,
        }

    def sections(self) -> list[Section]:
        changes = sorted(self.directories.items())
        return [
            Section(
                "Directories",
                ["Directory", "Files retired", "Files added", "Rows written", "Rows removed"],
                [
                    (path, c.files_retired, c.files_added, c.rows_written, c.rows_removed)
                    for path, c in changes
                ],
            ),
            Section(
                "Files",
                ["File", "Rows", "Action"],
                [(file.path, file.rows, file.action) for file in self.files],
            ),
            _spans("No longer missing", {path: change.covered for path, change in changes}),
            _spans("Now missing", {path: change.uncovered for path, change in changes}),
        ]


def _spans(title: str, by_directory: Mapping[str, Sequence[str]]) -> Section:
    rows = []
    for path, spans in by_directory.items():
        rows += [(path, span) for span in spans[:SPANS_SHOWN]]
        if len(spans) > SPANS_SHOWN:
            rows.append((path, f"and {len(spans) - SPANS_SHOWN:,} more, which --json lists"))
    return Section(title, ["Directory", "Span"], rows)
