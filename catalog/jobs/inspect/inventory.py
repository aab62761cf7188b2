"""What a catalog holds: files, rows, coverage, gaps and overlaps for each identifier."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.globs import Globs
from drydock.catalog.dataset.hours import MarketHours, own_calendar
from drydock.catalog.dataset.outages import outages
from drydock.catalog.dataset.selection import Directory, chosen, select
from drydock.catalog.engine.findings import Examined, Finding, survey
from drydock.catalog.engine.options import End, SelectionOptions, Start, verb
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import Family, families_named
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, hull, missing, union
from drydock.catalog.parallel import ordered_map
from drydock.catalog.quality.judging import MISSING_DAYS
from drydock.catalog.quality.pace import SILENCE
from drydock.catalog.quality.record import last_check
from drydock.catalog.query.coverage import overlaps
from drydock.catalog.query.scan import named_by
from drydock.catalog.storage.store import Store

GAP = "gap"
FILES_BESIDE = 4
"""Enough to show the pace of a series, and its nights."""

_Wanted = Callable[[Family, str | None], bool]
"""Whether the selection takes in the identifier that a file or a finding states."""


@dataclass(frozen=True)
class Outage:
    """A real gap, or a time without rows that the last check found inside the files."""

    kind: str
    span: Interval

    open_time: int
    """For how many nanoseconds of it the market was open."""

    accepted: str | None
    """The operator's reason for accepting a finding that covers it."""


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

    real_gaps: list[Interval]
    """The gaps that are neither closed-market time nor too short for the series."""

    overlaps: list[Interval]

    outages: list[Outage]
    """The worst first, and the accepted last."""

    findings: list[Finding]

    lacks_calendar: bool
    """Whether it has real gaps that a calendar, if one were known, might explain."""


@dataclass(kw_only=True)
class Inventory(Report):
    job = "inspect"

    series: list[Series] = field(default_factory=list)
    bounds: Interval = ALL_TIME

    checked_at: int | None = None
    """When the check that made the findings ended."""

    other_findings: list[Finding] = field(default_factory=list)
    """Those of none of the series, as when all the files of one have gone."""

    def figures(self) -> dict[str, str | int]:
        return {
            "Types": len({series.type for series in self.series}),
            "Identifiers": len({series.identifier for series in self.series} - {None}),
            "Files": sum(series.files for series in self.series),
            "Rows": sum(series.rows for series in self.series),
            "Size": format_size(sum(series.bytes for series in self.series)),
            "Real gaps": sum(len(series.real_gaps) for series in self.series),
            "Overlaps": sum(len(series.overlaps) for series in self.series),
        }

    def sections(self) -> list[Section]:
        columns = ["Type", "Identifier", "Files", "Rows", "Precision", "First", "Last"]
        rows: list[list[str | int]] = [
            [
                *(s.type, s.identifier or "", s.files, s.rows, ", ".join(s.precisions)),
                *(to_second(s.first), to_second(s.last), len(s.real_gaps), len(s.overlaps)),
            ]
            for s in self.series
        ]
        return [Section("Contents", [*columns, "Real gaps", "Overlaps"], rows)]


@dataclass(frozen=True)
class InspectOptions(SelectionOptions):
    start: Start = None
    end: End = None


@verb("inspect", InspectOptions)
def inspect(options: InspectOptions) -> Inventory:
    """List what a catalog holds: files, rows, coverage, gaps and overlaps for each identifier.

    It reads names and footers alone. A file or a gap that meets the bounds counts whole.
    """
    store, steps = options.store, options.steps
    bounds = Interval.between(options.start, options.end)
    report = Inventory(catalog=store.uri, bounds=bounds)
    directories = select(store, options.types, options.identifiers, bounds)
    files = [(directory.family, entry) for directory in directories for entry in directory.selected]
    calendar, findings = own_calendar(store), _kept_findings(options, report)
    steps.expect(len(files), "files")
    surveyed = ordered_map(lambda file: survey(store, *file), files, store.concurrency)
    sound = {}
    for directory in directories:
        found = list(filter(None, [next(surveyed) for _ in directory.selected]))
        report.failures += (facts.fault for facts in found if facts.fault)
        sound[directory.path] = [facts for facts in found if not facts.fault]
        steps.advance(len(directory.selected))
    wanted = _wanted(store, chosen(options.identifiers))
    beside = ordered_map(
        lambda it: _beside(store, it, bounds, sound[it.path], wanted),
        directories,
        store.concurrency,
    )
    for directory, outside in zip(directories, beside, strict=True):
        here = findings[directory.path]
        for identifier, ours in _by_identifier(directory, sound[directory.path] + outside).items():
            hours = MarketHours(directory.family, identifier, calendar)
            its = [it for it in here if (it.identifier or identifier) == identifier]
            series = _series(directory, identifier, ours, hours, bounds, its)
            if series.files or series.real_gaps:
                report.series.append(series)
                here[:] = [it for it in here if (it.identifier or identifier) != identifier]
    if options.identifiers is not None:
        findings = {
            it.path: [one for one in findings[it.path] if wanted(it.family, one.identifier)]
            for it in directories
        }
    report.other_findings = [finding for rest in findings.values() for finding in rest]
    return report.checked()


def extent_of(finding: Finding) -> Interval | None:
    """Of its rows, or else of its file."""
    return finding.span or coverage_of(finding.path)


def _wanted(store: Store, names: Sequence[str] | None) -> _Wanted:
    if names is None:
        return lambda family, stated: True
    globs, aliases = Globs(store, names), Aliases(store)
    return lambda family, stated: (
        stated is None
        or any(globs.selects(it, stated) or aliases.renames(family, it, stated) for it in names)
    )


def _kept_findings(options: InspectOptions, report: Inventory) -> dict[str, list[Finding]]:
    """Those of the last check that are within the types and bounds, by directory."""
    found: dict[str, list[Finding]] = defaultdict(list)
    try:
        check = last_check(options.store)
    except RefusedError as error:
        report.notices.append(f"The last check's findings are left out. {error}")
        return found
    if check is None:
        return found
    report.checked_at = check.at
    types = chosen(options.types)
    roots = tuple(f"{it.path()}/" for name in types or () for it in families_named(name))
    for it in check.findings:
        of_a_type = types is None or f"{it.path}/".startswith(roots)
        if of_a_type and (extent_of(it) or ALL_TIME).intersects(report.bounds):
            of_a_file = not it.data_type and it.path.endswith(".parquet")
            found[it.path.rpartition("/")[0] if of_a_file else it.path].append(it)
    return found


def _beside(
    store: Store,
    directory: Directory,
    bounds: Interval,
    inside: Sequence[Examined],
    wanted: _Wanted,
) -> list[Examined]:
    """The nearest files beyond each bound, without which a gap that crosses it has no end."""
    if bounds == ALL_TIME:
        return []
    named = [(span, entry) for entry in directory.files if (span := coverage_of(entry.path))]
    earlier = sorted((it for it in named if it[0].end < bounds.start), key=lambda it: -it[0].end)
    later = sorted((it for it in named if it[0].start > bounds.end), key=lambda it: it[0])
    ours = {facts.identifier for facts in inside if facts.rows}
    found = []
    for side in (earlier, later):
        seen: Counter[str | None] = Counter()
        for facts in map(partial(survey, store, directory.family), (entry for _, entry in side)):
            if not facts or facts.fault:
                continue
            if not wanted(directory.family, facts.identifier):
                continue
            found.append(facts)
            seen[facts.identifier] += bool(facts.rows)
            if all(seen[it] >= FILES_BESIDE for it in ours or {facts.identifier}):
                break
    return found


def _by_identifier(
    directory: Directory, files: Sequence[Examined]
) -> dict[str | None, list[Examined]]:
    # An empty coverage file does not say whose it is.
    stated = next((facts.identifier for facts in files if facts.identifier), None)
    by_identifier = defaultdict(list)
    for facts in files:
        identifier = facts.identifier or stated or named_by(directory.family, facts.entry)
        by_identifier[identifier].append(facts)
    return by_identifier


def _series(
    directory: Directory,
    identifier: str | None,
    files: Sequence[Examined],
    hours: MarketHours,
    bounds: Interval,
    findings: list[Finding],
) -> Series:
    """`files` include those beside the bounds, which count only towards the gaps."""
    names = [facts.coverage for facts in files if facts.coverage]
    contents = [(facts.span, facts.rows) for facts in files if facts.span]
    gaps = list(filter(bounds.intersects, missing(hull(names), names))) if names else []
    real = list(filter(bounds.intersects, outages(hours, names, lambda: contents))) if gaps else []
    rows = [span for span, _ in contents]
    ours = [facts for facts in files if bounds.intersects(facts.coverage or ALL_TIME)]
    spans = [facts.span for facts in ours if facts.span]
    return Series(
        directory.family.directory,
        identifier,
        files=len(ours),
        rows=sum(facts.rows for facts in ours),
        bytes=sum(facts.entry.size for facts in ours),
        precisions=sorted({str(facts.precision) for facts in ours if facts.rows} - {""}),
        first=hull(spans).start if spans else None,
        last=hull(spans).end if spans else None,
        covered=union(facts.coverage for facts in ours if facts.coverage),
        gaps=hours.real_gaps(gaps, rows) if hours.step else gaps,
        real_gaps=real,
        overlaps=union(each.shared for each in overlaps([facts.entry for facts in ours])),
        outages=_outages(hours, real, dict(_silences(findings, rows))),
        findings=findings,
        lacks_calendar=bool(real) and hours.calendar is None,
    )


def _silences(
    findings: Sequence[Finding], rows: Sequence[Interval]
) -> Iterator[tuple[Interval, Finding]]:
    """The times in which the check found no row, unless a file now begins or ends there."""
    for it in findings:
        if it.span and it.kind in (SILENCE, MISSING_DAYS):
            span = Interval(it.span.start + 1, it.span.end - 1) if it.kind == SILENCE else it.span
            if not any(span.start <= row <= span.end for ends in rows for row in ends):
                yield span, it


def _outages(
    hours: MarketHours, gaps: Sequence[Interval], silences: dict[Interval, Finding]
) -> list[Outage]:
    kinds = {span: it.kind for span, it in silences.items()} | dict.fromkeys(gaps, GAP)
    reasons = [(span, it.accepted) for span, it in silences.items() if it.accepted is not None]
    found = (
        Outage(
            kind,
            span,
            hours.open_time(span.start, span.end + 1),
            next((reason for accepted, reason in reasons if accepted.covers(span)), None),
        )
        for span, kind in kinds.items()
    )
    return sorted(found, key=lambda it: (it.accepted is not None, -it.open_time, it.span))


def to_second(instant: int | None) -> str:
    return "" if instant is None else f"{format_instant(instant)[:19]}Z"
