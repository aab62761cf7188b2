"""Naming a catalog, showing and opening bundles, and forgetting them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.api import Catalog
from drydock.catalog.bundles.options import BundleOptions
from drydock.catalog.bundles.quality.series import (
    FAILED,
    NOT_CHECKED,
    PARTLY_CHECKED,
    PASSED,
    SeriesQuality,
    quality_section,
)
from drydock.catalog.bundles.quality.validation import assess, quality_faults, stored_quality
from drydock.catalog.cache.reports import clean_cache
from drydock.catalog.database import history, names
from drydock.catalog.database.connection import Row, database_path, transaction
from drydock.catalog.database.fields import when
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.dataset.hours import keep_calendar
from drydock.catalog.dataset.selection import select
from drydock.catalog.engine.options import (
    CatalogArgument,
    CatalogCredentials,
    DryRun,
    End,
    JobOptions,
    Option,
    Start,
    Text,
    verb,
)
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.errors import StorageError
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.storage.locations import StorageOptions, open_store

RUNS_SHOWN = 20


@dataclass(kw_only=True)
class BundleList(Report):
    job = "bundles in"

    bundles: list[Row] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        return {"Bundles": len(self.bundles)}

    def sections(self) -> list[Section]:
        rows = [
            [
                *(it["bundle_name"], it["source_type"], _verdict(it), _rows(it)),
                *(when(it["start_date"])[:10], when(it["end_date"])[:10], it["catalog"] or ""),
            ]
            for it in self.bundles
        ]
        columns = ["Name", "Source", "Quality", "Rows", "First", "Last", "Catalog"]
        return [Section("Bundles", columns, rows)]


@dataclass(kw_only=True)
class BundleInfo(Report):
    job = "bundle"

    metadata: Row
    symbols: list[Row]
    quality: list[SeriesQuality]
    runs: list[Row]
    files: list[Row] = field(default_factory=list)

    def title(self) -> str:
        return f"{self.job} {self.metadata['bundle_name']}"

    def figures(self) -> dict[str, str | int]:
        it = self.metadata
        shown = {
            "Catalog": it["catalog"],
            "Source": " ".join(filter(None, (it["source_type"], it["source_url"]))),
            "API version": it["api_version"],
            "Data version": it["data_version"],
            "Fetched": when(it["fetch_timestamp"]),
            "Calendar": it["calendar"],
            "Size": it["file_size_bytes"] and format_size(it["file_size_bytes"]),
            "Checksum": it["file_checksum"],
            "Rows": _rows(it),
            "Quality": _verdict(it),
            "Validated": when(it["validation_timestamp"]),
        }
        return {label: value for label, value in shown.items() if value}

    def sections(self) -> list[Section]:
        symbols = [[value or "" for value in symbol.values()] for symbol in self.symbols]
        faults = [(fault.path, fault.message) for fault in quality_faults(self.quality)]
        runs = [
            [
                *(when(run["finished_at"]), run["run_id"], run["job"], run["outcome"] or ""),
                *(run["files_added"], (run["versions"] or {}).get("drydock", "")),
                run["source_url"] or "",
            ]
            for run in self.runs[-RUNS_SHOWN:]
        ]
        files = [[value or "" for value in file.values()] for file in self.files]
        run_columns = ["Finished", "Run", "Job", "Outcome", "Files added", "Drydock", "Source"]
        return [
            Section("Symbols", ["Symbol", "Class", "Venue"], symbols),
            quality_section(self.quality, stale=not self.metadata["validation_timestamp"]),
            Section("Faults", ["Series", "Found"], faults),
            Section(f"History ({len(runs):,} of {len(self.runs):,} runs)", run_columns, runs),
            Section("Files", ["Run", "Role", "Path", "Bytes", "BLAKE3", "Retired by"], files),
        ]


@dataclass(kw_only=True)
class BundleChange(Report):
    job = "bundle"

    action: str
    bundle: str

    def title(self) -> str:
        return f"{self.job} {self.action} {self.bundle}"

    def figures(self) -> dict[str, str | int]:
        return {"Catalog": self.catalog}


@dataclass(frozen=True)
class AddOptions(BundleOptions):
    catalog: CatalogArgument
    options: CatalogCredentials = field(default=None, repr=False)
    _: KW_ONLY
    calendar: Annotated[
        Text, Option("The trading calendar, such as XNYS, 24/5 or 24/7.", "NAME")
    ] = None
    source_type: Annotated[Text, Option("What kind of source it came from.", "TEXT")] = None
    source_url: Annotated[Text, Option("Where it came from.", "TEXT")] = None
    dry_run: DryRun = False


@verb("add", AddOptions)
def add(given: AddOptions) -> Report:
    """Name a catalog, and build its record from its files and their checksums."""
    name, store = given.name, open_store(given.catalog, given.options)
    select(store)
    names.require_free(name, store, rename=True)
    calendar = given.calendar and calendar_named(given.calendar).name
    former = names.name_of(store)
    notices = [f"The bundle {former!r} takes the new name."] if former not in (None, name) else []
    if given.dry_run:
        return BundleChange(
            catalog=store.uri, action="add", bundle=name, dry_run=True, notices=notices
        )
    stated = {
        "calendar": calendar,
        "source_type": given.source_type,
        "source_url": given.source_url,
    }
    if calendar:
        try:
            keep_calendar(store, calendar)
        except StorageError as error:
            notices.append(f"Only validation will use the calendar, as it cannot be kept: {error}")
    with transaction():
        names.give_name(name, store, rename=True)
        BundleMetadata.update(name, **{key: value for key, value in stated.items() if value})
    found = assess(name, store, only_new=False, steps=given.steps)
    report = info(name)
    report.notices, report.failures = notices + found.notices, found.failures
    return report.checked()


@dataclass(frozen=True)
class ListOptions(JobOptions):
    source_type: Annotated[Text, Option("Only those from this kind of source.", "TEXT")] = None
    symbol: Annotated[Text, Option("Only those that hold this instrument.", "ID")] = None
    start: Start = None
    end: End = None


@verb("list", ListOptions)
def list_bundles(given: ListOptions) -> BundleList:
    """List the bundles. With bounds, those whose rows lie wholly within them."""
    source_type, symbol, start, end = given.source_type, given.symbol, given.start, given.end
    first, last = (instant // SECOND for instant in Interval.between(start, end))
    found = BundleMetadata.list_bundles(
        source_type, None if start is None else first, None if end is None else last, symbol
    )
    return BundleList(catalog=str(database_path()), bundles=found)


@dataclass(frozen=True, kw_only=True)
class InfoOptions(BundleOptions):
    files: Annotated[bool, Option("List every file's checksum.")] = False


@verb("info", InfoOptions)
def info(given: InfoOptions) -> BundleInfo:
    """Show a bundle's source, symbols, quality and history, from the database alone."""
    name = given.name
    bundle = BundleMetadata.require(name)
    return BundleInfo(
        catalog=bundle["catalog"] or "",
        metadata=bundle,
        symbols=BundleMetadata.get_symbols(name),
        quality=stored_quality(name),
        runs=history.runs(name),
        files=history.files(name) if given.files else [],
    )


def load(name: str, options: StorageOptions = None) -> Catalog:
    return Catalog(names.store_of(name, options))


@dataclass(frozen=True, kw_only=True)
class RemoveOptions(BundleOptions):
    dry_run: DryRun = False


@verb("remove", RemoveOptions)
def remove(given: RemoveOptions) -> BundleChange:
    """Forget a bundle and its history, and evict its cached files. Its catalog is not touched."""
    name, dry_run = given.name, given.dry_run
    catalog = BundleMetadata.require(name)["catalog"] or ""
    if not dry_run:
        with transaction():
            clean_cache(name)
            BundleMetadata.delete(name)
    notices = [f"Its files stay in {catalog}."] if catalog else []
    return BundleChange(
        catalog=catalog, action="remove", bundle=name, dry_run=dry_run, notices=notices
    )


def _verdict(bundle: Row) -> str:
    if bundle["validation_passed"] is None:
        return (
            PARTLY_CHECKED
            if bundle["validation_timestamp"] and bundle["row_count"]
            else NOT_CHECKED
        )
    return PASSED if bundle["validation_passed"] else FAILED


def _rows(bundle: Row) -> str | int:
    return "" if bundle["row_count"] is None else int(bundle["row_count"])
