"""Validating a bundle: the check of its catalog, with a verdict on each series."""

from __future__ import annotations

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import partial

from drydock.catalog.bundles.options import BundleOptions
from drydock.catalog.bundles.quality.checksums import compare_checksums
from drydock.catalog.bundles.quality.series import (
    FAILED,
    NOT_CHECKED,
    PARTLY_CHECKED,
    SeriesQuality,
    bundle_fields,
    overall,
    quality_section,
)
from drydock.catalog.database import names
from drydock.catalog.database.connection import rows, transaction
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.dataset.hours import keep_calendar, own_calendar
from drydock.catalog.dataset.selection import refuse_legacy
from drydock.catalog.engine.findings import Finding
from drydock.catalog.engine.options import CatalogCredentials, verb
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.formats.calendars import ROUND_THE_CLOCK
from drydock.catalog.jobs.check.job import Checking, CheckOptions, OnlyNew, Strict
from drydock.catalog.jobs.check.report import CheckReport, findings_sections
from drydock.catalog.quality.judging import NO_INSTRUMENT, SKIPPED
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Store

DAMAGE = {"unreadable", "legacy", "changed", "lost"}


@dataclass(kw_only=True)
class ValidationReport(Report):
    job = "validate"

    bundle: str
    verdict: str = NOT_CHECKED
    files: int = 0
    files_read: int = 0
    """The files whose rows were read this time."""

    series: list[SeriesQuality] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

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
        return [quality_section(self.series), *findings_sections(self.findings)]


@dataclass(frozen=True)
class ValidateOptions(BundleOptions):
    options: CatalogCredentials = field(default=None, repr=False)
    _: KW_ONLY
    only_new: OnlyNew = False
    strict: Strict = False


@verb("validate", ValidateOptions)
def validate(given: ValidateOptions) -> ValidationReport:
    """Check a bundle's catalog, and record a verdict on each series. A fault fails it."""
    store = names.store_of(given.name, given.options)
    report = assess(given.name, store, only_new=given.only_new, steps=given.steps)
    report.failures = [it for it in report.findings if not it.identifier]
    report.failures += quality_faults(report.series)
    if given.strict:
        report.failures += (it for it in report.findings if it.identifier and not it.accepted)
    return report.checked()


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
    """Check and record. The failures are files that are not as recorded, or cannot be read."""
    refuse_legacy(store)
    checking = Checking(
        CheckOptions(store, only_new=only_new, steps=steps), calendar_of(name, store)
    )
    checked = checking.run(partial(compare_checksums, name, store, only_new))
    return record_verdicts(name, checking, checked)


def calendar_of(name: str, store: Store) -> str | None:
    """The bundle's. A catalog that has none is given it, so that every check goes by the same."""
    calendar: str | None = BundleMetadata.require(name)["calendar"]
    with suppress(StorageError, RefusedError):
        if calendar and own_calendar(store) is None:
            keep_calendar(store, calendar)
    return calendar


def record_verdicts(name: str, checking: Checking, checked: CheckReport) -> ValidationReport:
    """Of a check of the whole catalog."""
    in_rows = defaultdict(list)
    for finding in checked.findings:
        if finding.kind not in (NO_INSTRUMENT, SKIPPED):
            in_rows[finding.data_type, finding.identifier].append(finding)
    series = [
        SeriesQuality.of(one, tallies, in_rows[one.family.directory, one.identifier])
        for one, tallies in checking.judged
        if tallies
    ]
    report = ValidationReport(
        catalog=checked.catalog,
        bundle=name,
        verdict=FAILED if in_rows[None, None] else overall(series),
        files=checked.files,
        files_read=checked.files_read,
        series=sorted(series, key=lambda one: (one.data_type, one.identifier)),
        findings=checked.findings,
        failures=[it for it in checked.findings if it.kind in DAMAGE],
    )
    if unsure := [one.identifier for one in report.series if one.verdict == PARTLY_CHECKED]:
        report.notices.append(
            f"Missing days were not checked for {len(unsure):,} series, such as {unsure[0]}: no "
            f"calendar covers them. Set one with: drydock bundle add {name} "
            f"{shlex.quote(checked.catalog)} --calendar NAME "
            f"(such as XNYS, 24/5 or {ROUND_THE_CLOCK})"
        )
    report.notices += checked.notices
    with transaction() as database:
        database.execute("DELETE FROM bundle_stretches WHERE bundle_name = ?", [name])
        database.execute("DELETE FROM bundle_quality WHERE bundle_name = ?", [name])
        database.executemany(
            "INSERT OR REPLACE INTO bundle_quality VALUES (?, ?, ?, ?)",
            ((name, it.data_type, it.identifier, json.dumps(asdict(it))) for it in report.series),
        )
        BundleMetadata.update(name, **bundle_fields(report.series, report.verdict))
    return report
