"""Validating a bundle: its files against their checksums, and the quality of each series."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import partial
from typing import Annotated

from drydock.catalog.bundles.options import BundleOptions
from drydock.catalog.bundles.quality import stretches
from drydock.catalog.bundles.quality.checksums import compare_checksums
from drydock.catalog.bundles.quality.counting import FaultCounts
from drydock.catalog.bundles.quality.series import (
    FAILED,
    NOT_CHECKED,
    PARTLY_CHECKED,
    SeriesQuality,
    bundle_fields,
    overall,
    quality_section,
)
from drydock.catalog.bundles.quality.stretches import Stretch
from drydock.catalog.database import names
from drydock.catalog.database.connection import rows, transaction
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.dataset.selection import select
from drydock.catalog.engine.options import (
    CatalogCredentials,
    Option,
    verb,
)
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import DataError, MissingError, StorageError
from drydock.catalog.formats.calendars import ROUND_THE_CLOCK, calendar_named, venue_calendar
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


@dataclass(kw_only=True)
class ValidationReport(Report):
    job = "validate"

    bundle: str
    verdict: str = NOT_CHECKED
    files: int = 0
    files_read: int = 0
    """The market-data files whose rows were read this time."""

    series: list[SeriesQuality] = field(default_factory=list)

    def title(self) -> str:
        return f"{self.job} {self.bundle}"

    def figures(self) -> dict[str, str | int]:
        return {
            "Verdict": self.verdict,
            "Files": self.files,
            "Files whose rows were read": self.files_read,
            "Rows": sum(one.rows for one in self.series),
        }

    def sections(self) -> list[Section]:
        return [quality_section(self.series)]


@dataclass(frozen=True)
class ValidateOptions(BundleOptions):
    options: CatalogCredentials = field(default=None, repr=False)
    _: KW_ONLY
    only_new: Annotated[bool, Option("Read only files not read before.", flag="--new")] = False


@verb("validate", ValidateOptions)
def validate(given: ValidateOptions) -> ValidationReport:
    """Check a bundle's checksums and the quality of its rows. A fault fails it."""
    store = names.store_of(given.name, given.options)
    report = assess(given.name, store, only_new=given.only_new, steps=given.steps)
    report.failures += quality_faults(report.series)
    return report.checked()


def validate_new_files(store: Store, steps: Steps = DIRECT) -> ValidationReport:
    """For a schedule. A series fails only if its faults are not those that were reported before."""
    name = names.named(store)
    known = {(one.data_type, one.identifier): one.faults for one in stored_quality(name)}
    report = assess(name, store, only_new=True, steps=steps)
    report.failures += quality_faults(
        [one for one in report.series if one.faults != known.get((one.data_type, one.identifier))]
    )
    return report


def quality_of(store: Store) -> list[Section]:
    """The last validation of a catalog that is a bundle, to show beside its inventory."""
    name = names.name_of(store)
    if name is None or not (series := stored_quality(name)):
        return []
    return [quality_section(series, stale=not BundleMetadata.require(name)["validation_timestamp"])]


def quality_faults(series: Sequence[SeriesQuality]) -> list[Failure]:
    return [
        Failure(f"{one.data_type} {one.identifier}", "; ".join(one.faults) + ".")
        for one in series
        if one.faults
    ]


def stored_quality(name: str) -> list[SeriesQuality]:
    """What the last validation found."""
    sql = "SELECT metrics FROM bundle_quality WHERE bundle_name = ? ORDER BY data_type, identifier"
    return [SeriesQuality(**json.loads(row["metrics"])) for row in rows(sql, [name])]


def assess(name: str, store: Store, *, only_new: bool, steps: Steps = DIRECT) -> ValidationReport:
    """Measure and record. The failures are files that are not as recorded, or cannot be read."""
    files = {entry: directory.family for directory in select(store) for entry in directory.files}
    report = ValidationReport(catalog=store.uri, bundle=name, files=len(files))
    earlier = stretches.remembered(name) if only_new else []
    kept = [stretch for stretch in earlier if all(entry in files for entry in stretch.files)]
    measured = {entry for stretch in kept for entry in stretch.files}
    new = [e for e, it in files.items() if it.kind is Kind.MARKET_DATA and e not in measured]
    trusted = {entry.path for entry in files.keys() - new} if only_new else set()
    compare = partial(compare_checksums, name, store, trusted)
    report.failures += steps.run("checksums", name, compare)
    found = steps.run("quality", name, lambda: _measure(report, store, files, new, kept, steps))

    report.verdict = FAILED if report.failures else overall(report.series)
    if unsure := [one.identifier for one in report.series if one.verdict == PARTLY_CHECKED]:
        report.notices.append(
            f"Missing days were not checked for {len(unsure):,} series, such as {unsure[0]}: no "
            f"calendar covers them. Set one with: drydock bundle add {name} {store.uri} "
            f"--calendar NAME (such as XNYS, 24/5 or {ROUND_THE_CLOCK})"
        )
    with transaction() as database:
        stretches.remember(name, found)
        database.execute("DELETE FROM bundle_quality WHERE bundle_name = ?", [name])
        database.executemany(
            "INSERT INTO bundle_quality VALUES (?, ?, ?, ?)",
            ((name, it.data_type, it.identifier, json.dumps(asdict(it))) for it in report.series),
        )
        BundleMetadata.update(name, **bundle_fields(report.series, report.verdict))
    return report


def _measure(
    report: ValidationReport,
    store: Store,
    families: Mapping[Entry, Family],
    new: Sequence[Entry],
    kept: Sequence[Stretch],
    steps: Steps,
) -> list[Stretch]:
    def survey(entry: Entry) -> Stretch | None:
        with _failing_alone(report, entry):
            return stretches.survey(store, families[entry], entry)
        return None

    by_series = defaultdict(list)
    for stretch in (*kept, *filter(None, ordered_map(survey, new, store.concurrency))):
        by_series[families[stretch.files[0]], stretch.identifier].append(stretch)
    chosen = BundleMetadata.require(report.bundle)["calendar"]
    kinds = {row["symbol"]: row["asset_type"] for row in BundleMetadata.get_symbols(report.bundle)}
    measured: list[Stretch] = []
    steps.expect(len(by_series), "series")
    with temporary_workspace() as workspace:
        for family, identifier in sorted(by_series, key=lambda it: (it[0].directory, it[1])):
            spelling = chosen or _usual_calendar(family, identifier, kinds)
            calendar = calendar_named(spelling) if spelling else None
            parts: list[FaultCounts] = []
            for stretch in stretches.joined(by_series[family, identifier]):
                with _failing_alone(report, stretch.files[0]):
                    if stretch.findings is None or stretch.calendar != spelling:
                        before = parts[-1] if parts else None
                        stretch.findings = stretches.measure(
                            store, family, stretch, calendar, before, workspace
                        )
                        stretch.calendar = spelling
                        report.files_read += len(stretch.files)
                    parts.append(stretch.findings)
                    measured.append(stretch)
            if parts:
                step = stretches.step_of(family, identifier)
                quality = SeriesQuality.of(family.directory, identifier, parts, step, calendar)
                report.series.append(quality)
            steps.advance(1)
    return measured


def _usual_calendar(family: Family, identifier: str, kinds: Mapping[str, str | None]) -> str | None:
    instrument = BarType.parse(identifier).instrument_id if family.name == "Bar" else identifier
    if (kinds.get(instrument) or "").startswith("crypto_"):
        return ROUND_THE_CLOCK
    return venue_calendar(instrument.rpartition(".")[2])


@contextmanager
def _failing_alone(report: ValidationReport, entry: Entry) -> Iterator[None]:
    try:
        yield
    except MissingError:
        report.failures.append(Failure(entry.path, "it went away meanwhile. Validate again."))
    except (DataError, StorageError) as error:
        report.failures.append(Failure.of(entry.path, error))
