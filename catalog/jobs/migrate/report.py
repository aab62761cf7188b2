"""What a migration did, or would do."""

from __future__ import annotations

from dataclasses import dataclass, field

from drydock.catalog.engine.report import Omitted, Report, Section
from drydock.catalog.legacy.alterations import Alteration, Tally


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
    skipped: list[Omitted] = field(default_factory=list)
    unmigrated: list[Omitted] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        return {"Skipped files": len(self.skipped), "Unmigrated files": len(self.unmigrated)}

    def sections(self) -> list[Section]:
        return [
            Section(
                "Changes",
                ("Directory", "Count", "Change", "Detail"),
                [(a.directory, a.count, a.what, a.detail) for a in self.alterations],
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
            *super().sections(),
        ]


@dataclass(kw_only=True)
class VerificationReport(SourceReport):
    job = "verify"

    source_files: int = 0
    source_rows: int = 0
    checksummed_rows: int = 0
    """Rows no longer in the file they were migrated to."""

    later_rows: int = 0
    """Rows that later runs added outside the source's coverage. They are not compared."""

    def title(self) -> str:
        return f"verify {self.catalog} against {self.source}"

    def figures(self) -> dict[str, str | int]:
        return {
            "Source files": self.source_files,
            "Source rows": self.source_rows,
            "Rows compared by checksum only": self.checksummed_rows,
            "Rows added since, not compared": self.later_rows,
            "Differences": len(self.failures),
            **super().figures(),
        }
