"""Deleting the rows of a range of time. Files that cross a bound are split there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from drydock.catalog.dataset.selection import Directory, Names, chosen
from drydock.catalog.engine.directories import Scope, maintaining
from drydock.catalog.engine.edit import Rewrite, renamed
from drydock.catalog.engine.edit_report import FileChange, MaintenanceReport
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import Kind, families_named
from drydock.catalog.formats.instants import Instant, format_instant
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, hull, missing
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry

DELETABLE = (Kind.MARKET_DATA, Kind.CUSTOM)
# `parse_instant` takes a year, or a UNIX time of the last century, for nanoseconds in early 1970.
OTHER_UNITS = Interval(1970, 10**16)


@dataclass(kw_only=True)
class DeletionReport(MaintenanceReport):
    job = "delete"


def delete_range(
    catalog: Location,
    options: StorageOptions = None,
    *,
    types: Names = None,
    identifiers: Names = None,
    start: Instant | None = None,
    end: Instant | None = None,
    dry_run: bool = False,
    steps: Steps = DIRECT,
) -> DeletionReport:
    """Delete market and custom data from `start` to `end`, inclusive. That span becomes missing."""
    scope = Scope(chosen(types), chosen(identifiers), Interval.between(start, end))
    if all(given is None for given in (types, identifiers, start, end)):
        raise RefusedError("Say what to delete: give a type, an identifier, a start or an end.")
    for name in scope.types or ():
        if any(family.kind not in DELETABLE for family in families_named(name)):
            raise RefusedError(
                f"Ranges of {name} cannot be deleted: other data rests on instruments and "
                "records. Give a type of market data or custom data."
            )
    store = open_store(catalog, options)
    report = DeletionReport(catalog=store.uri, dry_run=dry_run)
    with maintaining(store, scope, report, steps) as job:
        directories = steps.run("plan", store.uri, job.select)
        due = [d for d in directories if d.selected and d.family.kind in DELETABLE]
        if str(start).strip().isdigit():
            _require_nanoseconds(scope.bounds.start, due)
        job.each(due, partial(_delete, scope.bounds))
    return report.checked()


def _require_nanoseconds(start: int, directories: Sequence[Directory]) -> None:
    """A start in the wrong unit would delete everything before the time that was meant."""
    if not OTHER_UNITS.start <= start <= OTHER_UNITS.end:
        return
    spans = (coverage_of(entry.path) for directory in directories for entry in directory.files)
    earliest = min((span.start for span in spans if span), default=0)
    if earliest > OTHER_UNITS.end:
        raise RefusedError(
            f"As UNIX nanoseconds, the start {start} is {format_instant(start)}, long before this "
            "data. Give it in ISO 8601, or leave it out to delete from the beginning."
        )


def _delete(bounds: Interval, site: Site) -> None:
    def cut(entry: Entry) -> tuple[Work, list[Interval]] | None:
        return site.attempt(partial(_cut, site, entry, bounds))

    cuts = list(filter(None, ordered_map(cut, site.directory.selected, site.store.concurrency)))
    retired = {entry for work, _ in cuts for entry in work.retired}
    staying = {e: coverage_of(e.path) for e in site.directory.files if e not in retired}
    remnants = [file.added for work, _ in cuts for file in work.added]
    if any(entry.size for entry in retired) and not (
        any(entry.size for entry in staying) or any(file.size or file.rows for file in remnants)
    ):
        # A directory of nothing but zero-byte files fails Nautilus's every query of that type.
        works = [_removal(e, 0) for e in staying] + [replace(work, added=[]) for work, _ in cuts]
        cuts = [(work, []) for work in works]
    for work, spans in cuts:
        for span in spans:
            _fold(site, span, staying, work)
        site.submit(work)
    site.flush()
    if not site.dry_run:
        site.store.prune(site.directory.path)


def _cut(site: Site, entry: Entry, bounds: Interval) -> tuple[Work, list[Interval]] | None:
    """The work on one file, and the parts of its name that are left without rows."""
    named = coverage_of(entry.path)
    if named and not named.intersects(bounds):
        return None
    rows, span, _ = read_contents(site.store, entry)
    coverage = named or span
    if coverage is None or not coverage.intersects(bounds):
        return None
    if bounds.covers(coverage) and bounds.covers(span or coverage):
        return _removal(entry, rows), []
    rewrite = Rewrite(site)
    (draft,) = rewrite.read({entry: coverage})
    rewrite.drop(draft.rows.between(bounds))
    parts = missing(coverage, [bounds])
    remnants = [replace(draft, rows=draft.rows.between(part), coverage=part) for part in parts]
    # As in Nautilus, a remnant without rows gets no file of its own.
    work = rewrite.finish(remnant for remnant in remnants if remnant.rows.rows or not entry.size)
    action = f"split, keeping {rows - work.rows_removed:,} rows"
    work.files.append(FileChange(entry.path, action, work.rows_removed))
    return work, [remnant.coverage for remnant in remnants if entry.size and not remnant.rows.rows]


def _fold(site: Site, span: Interval, staying: dict[Entry, Interval | None], work: Work) -> None:
    """Keep a span without rows covered, in the name of a contiguous file if there is one."""
    for entry, named in staying.items():
        if named and named.adjoins(span):
            del staying[entry]
            work.added.append(renamed(site, entry, wider := hull([named, span])))
            work.retired.append(entry)
            work.files.append(FileChange(entry.path, f"rename to {file_name(wider)}", 0))
            return


def _removal(entry: Entry, rows: int) -> Work:
    return Work([], [entry], rows, [FileChange(entry.path, "delete", rows)])
