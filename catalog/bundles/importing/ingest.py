"""Importing a source into a bundle, as one verified commit."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from drydock.catalog.bundles.importing.file_source import FileSource
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.plan import ACTIONS, AssetPlan
from drydock.catalog.bundles.importing.report import IngestDetails, IngestReport
from drydock.catalog.bundles.importing.source import ImportSource
from drydock.catalog.bundles.importing.staging import AssetRows, stage
from drydock.catalog.bundles.importing.zipline import zipline_source
from drydock.catalog.bundles.options import BundleOptions
from drydock.catalog.bundles.quality.validation import assess, quality_faults
from drydock.catalog.bundles.tracker import fingerprints
from drydock.catalog.database import history, names
from drydock.catalog.database.history import FileRecord, Provenance
from drydock.catalog.database.metadata import BundleMetadata, require_name
from drydock.catalog.database.recording import never_failing, record_run
from drydock.catalog.dataset.hours import keep_calendar
from drydock.catalog.dataset.selection import refuse_legacy
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.options import Argument, CatalogCredentials, DryRun, Option, Text, verb
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.run import run
from drydock.catalog.engine.single_commit import SingleCommitJob
from drydock.catalog.errors import DataError, MissingError, RefusedError, explaining_storage
from drydock.catalog.formats.calendars import calendar_named, usual_spelling, venue_calendar
from drydock.catalog.formats.families import BY_DIRECTORY
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.spool import Workspace, temporary_workspace
from drydock.catalog.home import drydock_home, expanded
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added, require_migrated
from drydock.catalog.steps import Steps
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.store import Entry, Store

MOST_STEPS = 100


@dataclass(frozen=True)
class IngestOptions(BundleOptions):
    source: Annotated[
        str | os.PathLike[str] | None,
        Argument("A file or directory. By default, the last one.", "[SOURCE]", form=Text),
    ] = None
    catalog: Annotated[
        Location | None,
        Option("Where a new bundle is kept. By default, in DRYDOCK_HOME.", "CATALOG", form=Text),
    ] = None
    options: Annotated[
        ImportOptions | None, Option("What the source cannot say itself, such as its zone.")
    ] = None
    _: KW_ONLY
    storage_options: CatalogCredentials = field(default=None, repr=False)
    dry_run: DryRun = False


@verb("ingest", IngestOptions)
def ingest(given: IngestOptions) -> IngestReport:
    """Import bars, ticks and books from vendors' files, or from zipline's stores.

    All of the source is imported, or none of it. Rows that are there already are not added again.
    """
    store = _catalog(given.name, given.catalog, given.storage_options)
    path, options = _source(given.name, given.source, given.options or ImportOptions())
    report = IngestReport(
        catalog=store.uri, bundle=given.name, source=str(path), dry_run=given.dry_run
    )
    with temporary_workspace() as workspace:
        run(job := Ingest(store, report, given.steps, options, workspace))
    if report.run_id:
        with never_failing(report.notices):
            _record(report, job.reader, job.inputs, store, given.steps)
    return report


class Ingest(SingleCommitJob[IngestReport]):
    def __init__(
        self,
        store: Store,
        report: IngestReport,
        steps: Steps,
        options: ImportOptions,
        workspace: Workspace,
    ) -> None:
        super().__init__(store, report, steps)
        self._options, self._workspace = options, workspace
        steps.proceed()
        self._read()  # Before the lock is taken, so that a refusal leaves not even a directory.

    def _read(self) -> None:
        report, path, options = self.report, Path(self.report.source), self._options
        try:
            with explaining_storage(path):
                self.reader = reader = zipline_source(path, options) or FileSource(path, options)
            versions, self.inputs = _versions(reader), list(_fingerprints(reader))
            self._plans = _plan(report, reader, self.store, self._workspace, self.steps)
            if versions != _versions(reader):
                raise DataError(f"{path}: it changed while it was read. Run again.")
        except (DataError, MissingError) as error:
            report.failures.append(Failure.of(str(path), error))
        if report.failures:
            raise report.refusal()

    def edits(self, attempt: Attempt) -> list[Change]:
        if attempt.again:
            self._read()
        return [change for plan in self._plans for change in plan.changes]

    def details(self) -> IngestDetails:
        plans = self._plans
        details = IngestDetails(
            unmixed=[path for plan in plans for path in plan.unmixed],
            supplied={one.bar_type: [one.start, one.end] for it in plans for one in it.series},
        )
        for one in (one for plan in plans for one in plan.ticks):
            directory = BY_DIRECTORY[one.type].path(one.instrument_id)
            details.setdefault("ticks", {})[directory] = [one.start, one.end]
        return details

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: IngestDetails
    ) -> None:
        """The report is by series, and has those that added nothing too: see `conclude`."""

    def conclude(self, context: Context) -> None:
        self.report.run_id = context.run.id if context.run else None
        _describe(self.report, self.reader, self._plans)


def register(
    name: str,
    source: str | os.PathLike[str],
    catalog: Location | None = None,
    options: ImportOptions | None = None,
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Remember a bundle's source and how to read it, for `ingest(name)`. Nothing is imported."""
    store = _catalog(name, catalog, storage_options)
    path, options = _source(name, source, options or ImportOptions())
    names.give_name(name, store)
    BundleMetadata.update(name, source_options={"source": str(path), **options.given()})


def _catalog(name: str, catalog: Location | None, options: StorageOptions) -> Store:
    require_name(name)
    if catalog is None:
        bundle = BundleMetadata.get(name) or {}
        catalog = bundle.get("catalog") or drydock_home() / "bundles" / name
    store = open_store(catalog, options)
    names.require_free(name, store)
    require_migrated(store)
    refuse_legacy(store)
    return store


def _source(
    name: str, source: str | os.PathLike[str] | None, options: ImportOptions
) -> tuple[Path, ImportOptions]:
    if source is None:
        if (last := BundleMetadata.require(name)["source_options"]) is None:
            raise RefusedError(f"Nothing has been imported into {name!r} yet. Give a source.")
        source = str(last.pop("source"))
        options = ImportOptions(**last | options.given())
    path = expanded(os.fspath(source)).absolute()
    if not (path.is_file() or path.is_dir()):
        raise RefusedError(scrub(f"There is no file or directory at {source}. Give a local one."))
    if options.calendar:
        options = replace(options, calendar=usual_spelling(options.calendar))
    return path, options


def _versions(reader: ImportSource) -> list[object]:
    return [
        LocalStore(path).files() if path.is_dir() else LocalStore(path.parent).stat(path.name)
        for path in reader.inputs()
    ]


def _fingerprints(reader: ImportSource) -> Iterator[FileRecord]:
    root = reader.path if reader.path.is_dir() else reader.path.parent
    found = {
        os.path.relpath(path / file.path if path.is_dir() else path, root): file
        for path in reader.inputs()
        for file in fingerprints(path)
    }
    return (file._replace(path=Path(name).as_posix()) for name, file in found.items())


def _plan(
    report: IngestReport, reader: ImportSource, store: Store, workspace: Workspace, steps: Steps
) -> list[AssetPlan]:
    custody = Custody(store)

    def encode(assets: Sequence[AssetRows]) -> list[AssetPlan]:
        return [AssetPlan(store, workspace, custody).include(it, reader.options) for it in assets]

    parts, plans = reader.parts(), []
    steps.expect(len(parts), "symbols")
    size = len(parts) // MOST_STEPS + 1
    for start in range(0, len(parts), size):
        titles, pieces = zip(*parts[start : start + size], strict=True)
        subject = titles[0] if len(titles) == 1 else f"{titles[0]} to {titles[-1]}"
        assets = steps.run("read", subject, partial(stage, reader, chain(*pieces), workspace))
        if not reader.bad_rows or reader.options.skip_bad_rows:
            plans += steps.run("encode", subject, partial(encode, assets))
        steps.advance(len(titles))

    bad = [Failure(reader.describe(place), f"{cause}.") for place, cause in reader.listed_bad_rows]
    if bad and not (plans and reader.options.skip_bad_rows):
        advice = "Correct them in a copy, or pass --skip-bad-rows to import the others."
        report.failures += [
            Failure(report.source, f"bad rows: {reader.bad_rows:,}. {advice}"),
            *bad,
        ]
    elif not plans:
        cause = "it holds no bars or ticks. Check that it is the right source."
        raise DataError(" ".join([cause, *_told(reader)]))
    else:
        report.rows_skipped, report.skipped = reader.bad_rows, bad
    directories = Counter(
        it.details["directory"] for plan in plans for it in plan.changes if it.added
    )
    if shared := [directory for directory, count in directories.items() if count > 1]:
        raise DataError(f"two of its symbols would share {shared[0]}. Rename one in a copy.")
    return plans


def _told(reader: ImportSource) -> list[str]:
    return reader.notices + [f"{what}: {n:,}." for what, n in reader.tallies.items() if n]


def _describe(report: IngestReport, reader: ImportSource, plans: Sequence[AssetPlan]) -> None:
    report.source_type = reader.kind
    for plan in plans:
        report.series += plan.series
        report.ticks += plan.ticks
        report.notices += plan.notices
        report.instruments_added |= plan.new_instruments
        report.actions_added += plan.new_actions
    report.notices += _told(reader)
    if not report.series:
        return
    report.notices.append(
        "Prices are as the source holds them, adjusted or not: Drydock adjusts none. "
        f"Any splits and dividends that it lists are kept as {ACTIONS.directory}."
    )


def _record(
    report: IngestReport,
    reader: ImportSource,
    files: Sequence[FileRecord],
    store: Store,
    steps: Steps,
) -> None:
    assert report.run_id
    name = report.bundle
    names.give_name(name, store)
    libraries = [*reader.libraries, "exchange_calendars"]
    version = reader.data_version or history.combined_checksum(files)[:16]
    provenance = Provenance(reader.kind, report.source, None, version, files, libraries)
    record_run(store, report.run_id, report.job, history.DONE, provenance)
    BundleMetadata.update(name, source_options={"source": report.source, **reader.options.given()})
    imported = {one.bar_type for one in report.series}
    instruments = {BarType.parse(it).instrument_id for it in imported}
    instruments |= (ticked := {one.instrument_id for one in report.ticks})
    _adopt_calendar(name, store, reader.calendar, instruments)
    validation = assess(name, store, only_new=True, steps=steps)
    report.quality = [one for one in validation.series if one.identifier in imported | ticked]
    if faults := quality_faults(report.quality):
        report.notices.append(
            f"{len(faults):,} of the series have quality faults, such as {faults[0]} "
            f"See them all with: drydock bundle validate {name}"
        )


def _adopt_calendar(name: str, store: Store, calendar: str | None, instruments: set[str]) -> None:
    """Only where the venues do not imply it, and the bundle has nothing that it may not fit."""
    symbols = BundleMetadata.get_symbols(name)
    if calendar and {it["symbol"] for it in symbols} <= instruments:
        implied = (venue_calendar(venue) for venue in {it["exchange"] for it in symbols})
        if any(it is None or calendar_named(it).name != calendar for it in implied):
            BundleMetadata.update(name, calendar=calendar)
            keep_calendar(store, calendar)
