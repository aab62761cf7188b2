"""What a migration did, or would do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from drydock.catalog.engine.report import Omitted, Report, Section
from drydock.catalog.legacy.alterations import Alteration, Altered, Tally

GRAVE = {
    *(Altered.MISLABELLED, Altered.UNREGISTERED, Altered.ROUNDED, Altered.DROPPED),
    *(Altered.ASSUMED, Altered.APPROXIMATE, Altered.CLAMPED, Altered.OPAQUE, Altered.RENAMED),
}
DETAILS_SHOWN = 8


@dataclass(frozen=True)
class Move:
    source: str
    destination: str
    files: int


@dataclass(frozen=True)
class Merge:
    destination: str
    sources: list[str]


@dataclass(kw_only=True)
class SourceReport(Report):
    """How a source's rows differ in the destination, and which of its files are not there."""

    source: str
    alterations: list[Alteration] = field(default_factory=list)
    """By kind, with the most harmful first."""

    without_instrument: list[str] = field(default_factory=list)
    skipped: list[Omitted] = field(default_factory=list)
    unmigrated: list[Omitted] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        return {"Skipped files": len(self.skipped), "Unmigrated files": len(self.unmigrated)}

    def warnings(self) -> dict[str, str | int]:
        """The figures that come before all others, where they are not zero."""
        skipped = (it.count for it in self.alterations if it.what == Altered.MISLABELLED)
        counts = {
            "Rows that backtests skip, at most": sum(skipped),
            "Series without an instrument": len(self.without_instrument),
        }
        return {label: count for label, count in counts.items() if count}

    def sections(self) -> list[Section]:
        grave = [it for it in self.alterations if it.what in GRAVE]
        return [
            Section(
                "Changes that can affect a backtest",
                ("Change", "Count", "Detail", "Directory"),
                [(it.what, it.count, it.detail, it.directory) for it in grave],
            ),
            Section(
                "Series without an instrument, which a backtest needs",
                ("Series",),
                [(series,) for series in self.without_instrument],
            ),
            Section(
                "Other changes",
                ("Change", "Count", "Detail", "Directories"),
                list(_by_kind(it for it in self.alterations if it.what not in GRAVE)),
            ),
            Section("Skipped", ("File", "Reason"), [(f.path, f.reason) for f in self.skipped]),
            Section(
                "Unmigrated", ("File", "Reason"), [(f.path, f.reason) for f in self.unmigrated]
            ),
        ]


@dataclass(kw_only=True)
class MigrationReport(SourceReport):
    """A dry run gives what the footers show: values are examined only by a real run."""

    job = "migrate"

    migrated_files: int = 0
    migrated_rows: int = 0
    transcoded_rows: int = 0
    """Rows that were not in the current format already."""

    path_derived_identifier_rows: int = 0
    written_files: int = 0
    written_rows: int = 0
    resumed_files: int = 0
    """Of the migrated files, those that an earlier run had done."""

    directories: list[Move] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)

    def count(self, tally: Tally) -> None:
        for name, count in tally.counts.items():
            setattr(self, name, count)
        self.alterations = tally.listed()

    def title(self) -> str:
        return f"migrate {self.source} to {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        figures: dict[str, str | int] = {
            **self.warnings(),
            "Files to migrate" if self.dry_run else "Migrated files": self.migrated_files,
            "Rows to migrate" if self.dry_run else "Migrated rows": self.migrated_rows,
            "Transcoded rows": self.transcoded_rows,
            "Path-derived identifier rows": self.path_derived_identifier_rows,
            **super().figures(),
        }
        if self.resumed_files:
            figures["Files done by an earlier run"] = self.resumed_files
        if not self.dry_run:
            figures["Files written and verified"] = self.written_files
            figures["Rows written and verified"] = self.written_rows
        return figures

    def sections(self) -> list[Section]:
        return [
            *super().sections(),
            Section(
                "Directories",
                ("Source", "Destination", "Files"),
                [(move.source, move.destination, move.files) for move in self.directories],
            ),
            Section(
                "Merges",
                ("Destination", "Source"),
                [(merge.destination, path) for merge in self.merges for path in merge.sources],
            ),
        ]


@dataclass(kw_only=True)
class UpdateReport(MigrationReport):
    """`migrated_rows` are those that were added. Changes are counted in every new source file."""

    job = "update"

    withheld_rows: int = 0
    """Rows of those files that were removed from the destination, or changed there."""

    waiting: list[str] = field(default_factory=list)
    """Source files that were still being written or moved. The next update takes them."""

    def title(self) -> str:
        return f"update {self.catalog} from {self.source}"

    def figures(self) -> dict[str, str | int]:
        return {
            **self.warnings(),
            "Files still being written": len(self.waiting),
            "New source files": self.migrated_files,
            "Rows to add" if self.dry_run else "Rows added and verified": self.migrated_rows,
            "Rows not brought back": self.withheld_rows,
            **SourceReport.figures(self),
        }

    def sections(self) -> list[Section]:
        waiting = Section("Still being written", ("File",), [(path,) for path in self.waiting])
        return [waiting, *super().sections()]


@dataclass(kw_only=True)
class VerificationReport(SourceReport):
    job = "verify"

    source_files: int = 0
    source_rows: int = 0
    checksummed_rows: int = 0
    """Rows no longer in the file they were migrated to."""

    later_rows: int = 0
    """Rows that later runs added outside the source's coverage. They are not compared."""

    new_files: list[str] = field(default_factory=list)
    """Those that the source has gained since it was migrated or updated, in time of their own."""

    def sections(self) -> list[Section]:
        new = Section("New in the source", ("File",), [(path,) for path in self.new_files])
        return [*super().sections(), new]

    def title(self) -> str:
        return f"verify {self.catalog} against {self.source}"

    def figures(self) -> dict[str, str | int]:
        return {
            **self.warnings(),
            "Source files": self.source_files,
            "Source rows": self.source_rows,
            "Rows compared by checksum only": self.checksummed_rows,
            "Rows added since, not compared": self.later_rows,
            "Differences": len(self.failures),
            **super().figures(),
        }


def _by_kind(alterations: Iterable[Alteration]) -> Iterator[tuple[str, int, str, str]]:
    """One row for each kind and detail, or for the whole kind if it has many details."""
    for what, group in groupby(alterations, lambda it: it.what):
        kind = sorted(group, key=lambda it: it.detail)
        details = [list(alike) for _, alike in groupby(kind, lambda it: it.detail)]
        for alike in details if len(details) <= DETAILS_SHOWN else [kind]:
            count = sum(it.count for it in alike)
            detail = _some(it.detail for it in alike)
            yield what, count, detail, _some(it.directory for it in alike)


def _some(names: Iterable[str]) -> str:
    first, *others = sorted(set(names))
    return f"{first}, and {len(others):,} more" if others else first
