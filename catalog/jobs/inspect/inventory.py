"""What a catalog holds: files, rows, coverage, gaps and overlaps for each identifier."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from drydock.catalog.dataset.hours import MarketHours, own_calendar
from drydock.catalog.dataset.selection import Directory, select
from drydock.catalog.engine.findings import Examined, survey
from drydock.catalog.engine.options import End, SelectionOptions, Start, verb
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import Interval, hull, missing, union
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.coverage import overlaps
from drydock.catalog.query.scan import named_by


@dataclass
class Series:
    """The files of one type and identifier. Instants are inclusive UNIX nanoseconds."""

    type: str
    identifier: str | None
    files: int
    rows: int
    bytes: int
    precisions: list[str]

    first: int | None
    """The `ts_init` of its first row."""

    last: int | None
    covered: list[Interval]

    gaps: list[Interval]
    """What no name covers, between its first and last covered instants. Between time bars, a
    span in which none closes is not a gap."""

    overlaps: list[Interval]


@dataclass(kw_only=True)
class Inventory(Report):
    job = "inspect"

    series: list[Series] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        return {
            "Types": len({series.type for series in self.series}),
            "Identifiers": len({series.identifier for series in self.series} - {None}),
            "Files": sum(series.files for series in self.series),
            "Rows": sum(series.rows for series in self.series),
            "Size": format_size(sum(series.bytes for series in self.series)),
            "Gaps": sum(len(series.gaps) for series in self.series),
            "Overlaps": sum(len(series.overlaps) for series in self.series),
        }

    def sections(self) -> list[Section]:
        columns = ["Type", "Identifier", "Files", "Rows", "Precision", "First", "Last"]
        rows: list[list[str | int]] = [
            [
                *(s.type, s.identifier or "", s.files, s.rows, ", ".join(s.precisions)),
                *(to_second(s.first), to_second(s.last), len(s.gaps), len(s.overlaps)),
            ]
            for s in self.series
        ]
        return [Section("Contents", [*columns, "Gaps", "Overlaps"], rows)]


@dataclass(frozen=True)
class InspectOptions(SelectionOptions):
    start: Start = None
    end: End = None


@verb("inspect", InspectOptions)
def inspect(options: InspectOptions) -> Inventory:
    """List what a catalog holds: files, rows, coverage, gaps and overlaps for each identifier.

    It reads names and footers alone. A file that meets the bounds counts whole.
    """
    store, steps, bounds = (
        options.store,
        options.steps,
        Interval.between(options.start, options.end),
    )
    report = Inventory(catalog=store.uri)
    directories = select(store, options.types, options.identifiers, bounds)
    files = [(directory.family, entry) for directory in directories for entry in directory.selected]
    calendar = own_calendar(store)
    steps.expect(len(files), "files")
    surveyed = ordered_map(lambda file: survey(store, *file), files, store.concurrency)
    for directory in directories:
        found = list(filter(None, [next(surveyed) for _ in directory.selected]))
        report.failures += (facts.fault for facts in found if facts.fault)
        sound = [facts for facts in found if not facts.fault]
        report.series += _series_in(directory, sound, calendar)
        steps.advance(len(directory.selected))
    return report.checked()


def _series_in(
    directory: Directory, files: Sequence[Examined], calendar: str | None
) -> Iterator[Series]:
    # An empty coverage file does not say whose it is.
    stated = next((facts.identifier for facts in files if facts.identifier), None)
    by_identifier = defaultdict(list)
    for facts in files:
        identifier = facts.identifier or stated or named_by(directory.family, facts.entry)
        by_identifier[identifier].append(facts)
    for identifier, ours in by_identifier.items():
        spans = [facts.span for facts in ours if facts.span]
        covered = union(facts.coverage for facts in ours if facts.coverage)
        gaps = missing(hull(covered), covered) if covered else []
        hours = MarketHours(directory.family, identifier, calendar)
        yield Series(
            directory.family.directory,
            identifier,
            files=len(ours),
            rows=sum(facts.rows for facts in ours),
            bytes=sum(facts.entry.size for facts in ours),
            precisions=sorted({str(facts.precision) for facts in ours if facts.rows} - {""}),
            first=hull(spans).start if spans else None,
            last=hull(spans).end if spans else None,
            covered=covered,
            gaps=hours.real_gaps(gaps, spans) if hours.step else gaps,
            overlaps=union(each.shared for each in overlaps([facts.entry for facts in ours])),
        )


def to_second(instant: int | None) -> str:
    return "" if instant is None else f"{format_instant(instant)[:19]}Z"
