"""Judging one series' rows, a batch at a time."""

import numpy as np
import pyarrow as pa

from drydock.catalog.formats.calendars import Calendar, Integers
from drydock.catalog.formats.instants import DAY, MINUTE
from drydock.catalog.quality.books import judge_deltas, judge_depths
from drydock.catalog.quality.pace import YEAR_1971, note_frozen, note_silences
from drydock.catalog.quality.prices import judge_prices
from drydock.catalog.quality.repeats import Earlier, Repeats
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import Batch, RowCounts

IN_1970 = f"ts_event < {YEAR_1971} OR ts_init < {YEAR_1971}"


class Scanner:
    """Feed it rows in `ts_init` order, with the tally of the file that they are in."""

    def __init__(self, series: JudgedSeries, earlier: Earlier | None = None) -> None:
        self._series, self._repeats = series, Repeats(series, earlier)

    def add(self, tally: RowCounts, table: pa.Table, tick: float = 0.0) -> None:
        series, batch = self._series, Batch(table)
        times, events = batch.times, batch.events
        tally.start, tally.end = tally.start if tally.rows else int(times[0]), int(times[-1])
        early = np.minimum(times, events) < YEAR_1971
        tally.mark("date in 1970", batch, early, IN_1970)
        tally.mark("future event", batch, (events - times > series.thresholds.clock_skew) & ~early)
        if series.steady:
            # History that was requested in one go has a single ts_init, long after its events.
            late = (times - events > (series.step or 0) + DAY) & ~early
            instants = np.where(late, events, times) if late.any() else times
            if series.calendar and (series.step or 0) <= DAY:
                dated = instants if series.step else np.where(early, times, events)
                self._count_days(tally, series.calendar, dated)
            note_silences(series, tally, batch, instants)
        self._repeats.judge(tally, batch)
        judge_prices(series, tally, batch, tick)
        match series.family.name:
            case "QuoteTick":
                note_frozen(series, tally, batch)
            case "OrderBookDelta":
                judge_deltas(tally, batch)
            case "OrderBookDepth":
                judge_depths(tally, batch)
        tally.rows += len(times)

    def _count_days(self, tally: RowCounts, calendar: Calendar, instants: Integers) -> None:
        step = self._series.step
        if step == DAY:
            days = calendar.day_closed_by(instants)
        elif step:
            # A bar that closes at midnight belongs to the day before.
            instants = np.append(tally.carry.get("instant", instants[0]), instants) - step // 2
            days, parts = calendar.day_during(instants), calendar.breaks.searchsorted(instants)
            apart = np.diff(instants) > step + step // 2
            tally.count("gaps", apart & (np.diff(days) == 0) & (np.diff(parts) == 0))
            days = days[1:]
        else:
            days = calendar.day_during(_changes(instants // MINUTE) * MINUTE)
        tally.days = sorted({*tally.days, *_changes(days).tolist()})


def _changes(values: Integers) -> Integers:
    changed: Integers = values[np.append(True, values[1:] != values[:-1])]
    return changed
