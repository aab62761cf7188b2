"""The health of catalogs, as one table. Instants are UNIX nanoseconds."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from drydock.catalog.engine.outcomes import ROUTINE_JOBS
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, format_instant

COLUMNS = (
    *("Catalog", "Health", "Nightly", "Promotion", "Check", "Sync", "Newest row"),
    *("Stalest series", "Staged", "Gaps", "Findings", "Data", "Trash"),
)
UNKNOWN = "-"


@dataclass(frozen=True)
class Problem:
    """Something that makes a catalog unhealthy. The message gives the cause and the next step."""

    kind: str
    message: str
    since: int | None = None
    job: str | None = None

    flow_run: str | None = None
    """The flow run that first failed of it."""


@dataclass
class JobHealth:
    job: str

    place: str | None
    """The staging root or the backup."""

    schedule: str | None
    """None if it is off."""

    last_good: int | None = None
    failing_since: int | None = None


@dataclass(frozen=True)
class SeriesAge:
    series: str
    newest_row: int

    silent_for: int
    """The open-market time since its next row could have come."""


@dataclass
class CatalogHealth:
    """A figure is None if it could not be read, or does not apply."""

    name: str
    path: str
    at: int
    problems: list[Problem] = field(default_factory=list)
    jobs: list[JobHealth] = field(default_factory=list)
    newest_row: int | None = None
    stalest: SeriesAge | None = None
    staged_files: int | None = None
    staged_since: int | None = None
    gaps: int | None = None
    open_findings: int | None = None
    data_bytes: int | None = None
    trash_bytes: int | None = None

    @property
    def healthy(self) -> bool:
        return not self.problems


@dataclass(kw_only=True)
class StatusReport(Report):
    job = "status"

    catalog: str = ""
    at: int
    catalogs: list[CatalogHealth]

    @property
    def healthy(self) -> bool:
        return all(catalog.healthy for catalog in self.catalogs)

    def title(self) -> str:
        return f"status at {to_minute(self.at)}"

    def figures(self) -> dict[str, str | int]:
        unhealthy = [catalog.name for catalog in self.catalogs if not catalog.healthy]
        return {"Unhealthy": ", ".join(unhealthy) or "none"}

    def sections(self) -> list[Section]:
        problems = [
            (catalog.name, it.kind, to_minute(it.since) if it.since else UNKNOWN, it.message)
            for catalog in self.catalogs
            for it in catalog.problems
        ]
        rows = map(_row, sorted(self.catalogs, key=lambda catalog: catalog.healthy))
        return [
            Section("Catalogs", COLUMNS, list(rows)),
            Section("Problems", ["Catalog", "Kind", "Since", "Cause and next step"], problems),
        ]

    def to_dict(self) -> dict[str, Any]:
        catalogs = [{"name": it.name, "healthy": it.healthy, **asdict(it)} for it in self.catalogs]
        return {"job": self.job, "at": self.at, "healthy": self.healthy, "catalogs": catalogs}


def to_minute(instant: int) -> str:
    return f"{format_instant(instant)[:16]}Z"


def rough_duration(length: int) -> str:
    if length >= 2 * DAY:
        return f"{length // DAY:,}d"
    return f"{length // HOUR}h" if length >= 2 * HOUR else f"{max(length, 0) // MINUTE}m"


def _row(health: CatalogHealth) -> list[str | int]:
    def age(instant: int | None) -> str:
        return UNKNOWN if instant is None else rough_duration(health.at - instant)

    def last_good(job: str) -> str:
        """Of several staging roots, the worst."""
        if not (runs := [it for it in health.jobs if it.job == job]):
            return UNKNOWN
        worst = min(runs, key=lambda it: (not it.failing_since, it.last_good or 0))
        text = f"{age(worst.last_good)} ago" if worst.last_good else "never"
        if worst.failing_since:
            return f"{text}, failing"
        return text if worst.schedule else f"{text}, off".removeprefix("never, ")

    stalest, staged = health.stalest, health.staged_files
    return [
        health.name,
        "ok" if health.healthy else "UNHEALTHY",
        *map(last_good, ROUTINE_JOBS),
        age(health.newest_row),
        f"{age(stalest.newest_row)}, {stalest.series}" if stalest else UNKNOWN,
        f"{staged:,} for {age(health.staged_since)}" if staged else _count(staged),
        *map(_count, (health.gaps, health.open_findings)),
        *map(_size, (health.data_bytes, health.trash_bytes)),
    ]


def _count(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def _size(size: int | None) -> str:
    return UNKNOWN if size is None else format_size(size)
