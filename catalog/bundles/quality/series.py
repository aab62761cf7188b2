"""What a check found in one instrument's or bar type's rows, as a bundle's counts and verdict."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drydock.catalog.database.connection import Row
from drydock.catalog.engine.findings import Finding
from drydock.catalog.engine.report import Section
from drydock.catalog.formats.calendars import date_of
from drydock.catalog.formats.instants import DAY, SECOND, format_instant, parse_instant
from drydock.catalog.quality.judging import MISSING_DAYS, missing_days
from drydock.catalog.quality.pace import SILENCE
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import RowCounts

PASSED, FAILED, PARTLY_CHECKED, NOT_CHECKED = "passed", "failed", "partly checked", "not checked"
DATES_SHOWN = 5

# Where a finding has been accepted, its rows leave these counts.
COUNTED_AS = {
    "crossed quote": "crossed",
    "impossible bar": "violations",
    **dict.fromkeys(("repeated bar", "conflicting bars", "doubled tick"), "repeats"),
}
TOTALS = ("violations", "nulls", "repeats", "out_of_order", "crossed", "outliers", "gaps")


@dataclass(frozen=True)
class SeriesQuality:
    """A count is None where its check did not run, or does not apply."""

    data_type: str
    identifier: str
    rows: int
    start: str
    end: str
    calendar: str | None
    missing_days: list[str] | None
    violations: int | None
    violations_by_rule: dict[str, int]
    nulls: int | None
    repeats: int | None
    out_of_order: int | None
    crossed: int | None
    outliers: int | None
    gaps: int | None
    faults: list[str]
    verdict: str

    findings: int | None = None
    """The findings in its rows that have not been accepted."""

    @classmethod
    def of(
        cls,
        series: JudgedSeries,
        parts: Sequence[RowCounts],
        findings: Sequence[Finding] | None = None,
    ) -> SeriesQuality:
        counts: Counter[str] = Counter()
        for part in parts:
            counts.update(part.counts)
        calendar, data_type = series.calendar, series.family.directory
        daily = series.steady and (series.step or 0) <= DAY
        days = missing_days(series, parts)
        for it in findings or ():
            if not (it.accepted and (span := it.span)):
                continue
            if name := COUNTED_AS.get(it.kind):
                counts[name] -= it.count
            elif it.kind == "bad price" and counts["zero price"]:
                zeros = min(it.count, counts["zero price"])
                counts.subtract({"violations": zeros, "zero price": zeros})
            elif it.kind in (SILENCE, MISSING_DAYS) and calendar and days:
                closes = zip(days, calendar.close_of(np.array(days)).tolist(), strict=True)
                days = [day for day, close in closes if not span.start <= close <= span.end]
        missing = None if days is None else list(map(date_of, days))
        rules = {rule: count for rule, count in counts.items() if count and rule not in TOTALS}
        faults = _faults(counts, rules, missing or [], series.step is not None)
        return cls(
            data_type=data_type,
            identifier=series.identifier,
            rows=sum(part.rows for part in parts),
            start=format_instant(min(part.start for part in parts)),
            end=format_instant(max(part.end for part in parts)),
            calendar=calendar.name if calendar else None,
            missing_days=missing,
            violations_by_rule=rules,
            faults=faults,
            verdict=FAILED if faults else PARTLY_CHECKED if daily and missing is None else PASSED,
            findings=None if findings is None else sum(not it.accepted for it in findings),
            **{name: counts.get(name) for name in TOTALS},
        )


def _faults(
    counts: Counter[str], rules: dict[str, int], missing: list[str], time_bars: bool
) -> list[str]:
    """Outliers, gaps within a day and repeated ticks are left out: sound data has them too."""
    by_rule = ", ".join(f"{rule} {count:,}" for rule, count in rules.items())
    dates = ", ".join(missing[:DATES_SHOWN]) + (", ..." if missing[DATES_SHOWN:] else "")
    found = (
        ("missing trading days", len(missing), f" ({dates})"),
        ("rows that break OHLCV rules", counts["violations"], f" ({by_rule})"),
        ("rows without a value", counts["nulls"], ""),
        ("repeated bars", counts["repeats"] if time_bars else 0, ""),
        ("rows out of order", counts["out_of_order"], ""),
        ("crossed quotes", counts["crossed"], ""),
    )
    return [f"{fault}: {count:,}{detail}" for fault, count, detail in found if count]


def overall(series: Sequence[SeriesQuality]) -> str:
    verdicts = {one.verdict for one in series}
    return next((it for it in (FAILED, PARTLY_CHECKED, PASSED) if it in verdicts), NOT_CHECKED)


def bundle_fields(series: Sequence[SeriesQuality], verdict: str) -> Row:
    """The quality fields of the bundle that holds these series."""

    def total(counts: Sequence[int | None]) -> int | None:
        known = [count for count in counts if count is not None]
        return sum(known) if known else None

    missing = [one.missing_days for one in series if one.missing_days is not None]
    return {
        "row_count": sum(one.rows for one in series),
        "start_date": min((parse_instant(one.start) // SECOND for one in series), default=None),
        "end_date": max((parse_instant(one.end) // SECOND for one in series), default=None),
        "missing_days_count": total([len(days) for days in missing]),
        "missing_days_list": sorted({day for days in missing for day in days}) if missing else None,
        "outlier_count": total([one.outliers for one in series]),
        "ohlcv_violations": total([one.violations for one in series]),
        "validation_passed": {PASSED: True, FAILED: False}.get(verdict),
        "validation_timestamp": time.time(),
    }


def quality_section(series: Sequence[SeriesQuality], stale: bool = False) -> Section:
    """Failures first, since a long table is cut short in an artifact."""

    def row(one: SeriesQuality) -> list[str | int]:
        missing = None if one.missing_days is None else len(one.missing_days)
        counts = (missing, *(getattr(one, name) for name in (*TOTALS, "findings")))
        head = (one.data_type, one.identifier, one.verdict, one.rows, one.start[:10], one.end[:10])
        return [*head, *("-" if count is None else count for count in counts)]

    columns = ["Type", "Identifier", "Verdict", "Rows", "First", "Last", "Missing days"]
    columns += [name.replace("_", " ").capitalize() for name in (*TOTALS, "findings")]
    ordered = sorted(series, key=lambda one: one.verdict != FAILED)
    title = "Quality before the latest changes" if stale else "Quality"
    return Section(f"{title} (a dash is not checked)", columns, [row(one) for one in ordered])
