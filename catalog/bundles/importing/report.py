"""What an import tells its operator, and what the journal keeps of it."""

from dataclasses import asdict, dataclass, field
from typing import NotRequired, TypedDict, cast

from drydock.catalog.bundles.quality.series import SeriesQuality, quality_section
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.journal.records import Commit, commits
from drydock.catalog.storage.store import Store


@dataclass(frozen=True)
class ImportedSeries:
    bar_type: str
    precision: str
    start: str
    end: str
    added: int
    present: int
    """Bars that the catalog held already, with the same values."""


@dataclass(frozen=True)
class ImportedTicks:
    type: str
    instrument_id: str
    precision: str
    start: str
    end: str
    added: int
    present: int


@dataclass(kw_only=True)
class IngestReport(Report):
    job = "ingest"

    bundle: str
    source: str
    source_type: str | None = None
    series: list[ImportedSeries] = field(default_factory=list)
    ticks: list[ImportedTicks] = field(default_factory=list)
    instruments_added: dict[str, str] = field(default_factory=dict)
    actions_added: int = 0
    rows_skipped: int = 0
    skipped: list[Failure] = field(default_factory=list)
    """The first of them."""

    quality: list[SeriesQuality] = field(default_factory=list)

    @property
    def bars_added(self) -> int:
        return sum(one.added for one in self.series)

    @property
    def ticks_added(self) -> int:
        return sum(one.added for one in self.ticks)

    def title(self) -> str:
        return f"{self.job} {self.source} into {self.bundle}"

    def figures(self) -> dict[str, str | int]:
        bars = {
            "Bars added": self.bars_added,
            "Bars already present": sum(one.present for one in self.series),
        }
        ticks = {
            "Ticks added": self.ticks_added,
            "Ticks already present": sum(one.present for one in self.ticks),
        }
        return {
            "Catalog": self.catalog,
            **(bars if self.series or not self.ticks else {}),
            **(ticks if self.ticks else {}),
            "Bad rows skipped": self.rows_skipped,
            "Instruments added": len(self.instruments_added),
            "Splits and dividends added": self.actions_added,
        }

    def sections(self) -> list[Section]:
        columns = ["Bar type", "Precision", "First close", "Last close", "Added", "Present"]
        return [
            Section("Bars", columns, [list(asdict(one).values()) for one in self.series]),
            Section(
                "Ticks",
                ["Type", "ID", "Precision", "First", "Last", "Added", "Present"],
                [list(asdict(one).values()) for one in self.ticks],
            ),
            Section("New instruments", ["ID", "Class"], list(self.instruments_added.items())),
            Section("Skipped", ["Row", "Cause"], [(it.path, it.message) for it in self.skipped]),
            quality_section(self.quality),
        ]


class IngestDetails(TypedDict):
    """What the journal keeps with an import, for `clean` and for later imports."""

    unmixed: list[str]
    """The added files of market data that hold nothing but this import's."""

    supplied: dict[str, list[str]]
    """By bar type, the first and last close in the source."""

    ticks: NotRequired[dict[str, list[str]]]
    """The same for ticks, by directory."""


def imports_into(store: Store) -> list[Commit]:
    """Oldest first."""
    return [commit for commit in commits(store) if commit.job == IngestReport.job]


def details_of(commit: Commit) -> IngestDetails:
    return cast(IngestDetails, commit.details)
