"""From a series' tallies to its findings, each with the command that mends it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from drydock.catalog.dataset.instruments import Instruments, skipped_by_backtests
from drydock.catalog.engine.findings import Examined, Finding, command
from drydock.catalog.formats.calendars import date_of
from drydock.catalog.formats.instants import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    format_duration,
    format_instant,
)
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.quality.pace import FROZEN, SILENCE, frozen_quotes, silences
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import RowCounts, Sample, Streak, joined
from drydock.catalog.storage.store import Store

NO_INSTRUMENT, SKIPPED, MISSING_DAYS = "no instrument", "skipped precision", "missing days"
FAULTS = {"repeated bar", "conflicting bars"}
MEANINGS = {
    "repeated bar": "a time bar is there twice, so a backtest receives it twice.",
    "conflicting bars": "two different time bars have one close.",
    "impossible bar": "the high or the low is not the bar's extreme, or the volume is negative.",
    "bad price": "a price is zero or negative, and the instrument is not known to allow that.",
    "crossed quote": "the bid is above the ask.",
    "spike": "the price leaps away and comes straight back.",
    "doubled tick": "a row is equal to an earlier one in every value.",
    "doubled trade ID": "a trade has the ID of one that was received earlier.",
    "future event": "ts_event is well after ts_init, as when one of them is in the wrong zone.",
    "date in 1970": "a time is in 1970, as when it is unset or in the wrong unit.",
    "no snapshot": "deltas come before any snapshot, so the book that they build is incomplete.",
    "crossed depth": "the best bid is above the best ask.",
    "sequence goes back": "a sequence number is less than the one before it.",
}


def missing_days(series: JudgedSeries, tallies: Sequence[RowCounts]) -> list[int] | None:
    """Trading days between the first and last row that have none. None if nothing says."""
    calendar, days = series.calendar, {day for tally in tallies for day in tally.days}
    days = {day for day in days if day >= 365} or days  # A date in 1970 is a finding of its own.
    if not (calendar and days and calendar.knows(min(days), max(days))):
        return None
    return [day for day in calendar.days_between(min(days), max(days)).tolist() if day not in days]


class Judge:
    def __init__(self, store: Store, series: JudgedSeries, directory: str) -> None:
        self._store, self._series, self._directory = store, series, directory

    def of_rows(self, tallies: Sequence[RowCounts]) -> Iterator[Finding]:
        streaks: dict[str, list[Streak]] = defaultdict(list)
        done = 0
        for tally in tallies:
            for kind, found in tally.streaks.items():
                streaks[kind] += (Streak(it[0] + done, it[1] + done, *it[2:]) for it in found)
            done += tally.rows
        for kind, found in streaks.items():
            for it in joined(found):
                span = Interval(it.first, it.last)
                mend = self._mend(kind, span, it.where)
                yield self._finding(kind, MEANINGS[kind], span, it.rows, it.sample, mend)
        if tallies:
            yield from self._spells(tallies)

    def of_instrument(self, files: Sequence[Examined], defined: Instruments) -> Iterator[Finding]:
        store, name, instrument = self._store, self._series.instrument_id, self._series.instrument

        def finding(kind: str, message: str, among: Sequence[Examined], mend: str) -> Finding:
            span = hull(facts.span or Interval(0, 0) for facts in among)
            return self._finding(kind, message, span, sum(it.rows for it in among), None, mend)

        if instrument is None:
            mend = f"Catalog({store.uri!r}).write_instruments(DEFINITION)"
            if other := defined.lookalike(name):
                mend = command("edit", store, "--id", name, "--rename", other)
            message = f"the catalog has no instrument {name}, so its rows cannot be backtested."
            yield finding(NO_INSTRUMENT, message, files, mend)
            return
        for labels in dict.fromkeys(facts.precision for facts in files):
            if cause := skipped_by_backtests(labels, instrument.precision):
                mend = command(
                    "edit", store, "--id", name, "--precision", str(instrument.precision)
                )
                yield finding(SKIPPED, cause, [f for f in files if f.precision == labels], mend)

    def _spells(self, tallies: Sequence[RowCounts]) -> Iterator[Finding]:
        series = self._series
        hours = "while its market was open" if series.calendar else "on weekdays"
        silent = silences(series, tallies) if series.steady else []
        for it in silent:
            message = f"no row came for {_rounded(it.length)} {hours}."
            mend = self._replacing(Interval(it.first + 1, it.last - 1))
            sample = it.sample or {"ts_init": format_instant(it.last)}
            yield self._finding(SILENCE, message, Interval(it.first, it.last), 1, sample, mend)
        for it in frozen_quotes(series, tallies):
            message = f"neither prices nor sizes changed for {_rounded(it.length)} {hours}."
            mend = self._deleting(Interval(it.first + 1, it.last))
            span = Interval(it.first, it.last)
            yield self._finding(FROZEN, message, span, it.rows, it.sample, mend)
        # Ticks may be rare, and so may an option's bars. Other bars are due every trading day.
        if series.step and series.calendar and "Option" not in series.instrument_class:
            calendar, days = series.calendar, missing_days(series, tallies) or []
            places = calendar.days.searchsorted(days)
            for group in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if days else ():
                span = Interval(int(calendar.opens[group[0]]) + 1, int(calendar.closes[group[-1]]))
                if not any(span.intersects(Interval(it.first, it.last)) for it in silent):
                    message = f"trading days have no bar, from {date_of(calendar.days[group[0]])}."
                    mend = self._replacing(span)
                    yield self._finding(MISSING_DAYS, message, span, len(group), None, mend)

    def _mend(self, kind: str, span: Interval, where: str | None) -> str:
        if kind == "repeated bar":
            return command("repair", self._store)
        return self._deleting(span, "--where", where) if where else self._replacing(span)

    def _deleting(self, span: Interval, *more: str) -> str:
        series, (start, end) = self._series, map(format_instant, span)
        whose = ("--type", series.family.directory, "--id", series.identifier)
        return command("delete", self._store, *whose, "--start", start, "--end", end, *more)

    def _replacing(self, span: Interval) -> str:
        """For what only the right rows can mend."""
        series, (start, end) = self._series, map(format_instant, span)
        return (
            f"Catalog({self._store.uri!r}).write({series.family.directory!r}, ROWS, "
            f"{series.identifier!r}, replace=True, start={start!r}, end={end!r})"
        )

    def _finding(
        self, kind: str, message: str, span: Interval, count: int, sample: Sample | None, mend: str
    ) -> Finding:
        return Finding(
            self._directory,
            message,
            kind,
            mend,
            data_type=self._series.family.directory,
            identifier=self._series.identifier,
            first=span.start,
            last=span.end,
            count=count,
            sample=sample,
            fault=kind in FAULTS,
        )


def _rounded(length: int) -> str:
    unit = next((it for it in (DAY, HOUR, MINUTE, SECOND) if length >= 2 * it), 1)
    return f"about {format_duration(round(length / unit) * unit)}"
