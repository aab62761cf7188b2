"""Spells without a row, or without a change, that are long for their series."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from drydock.catalog.dataset.habits import FEWEST_DAYS, SHORTEST_NIGHT, habitual, later_in_day
from drydock.catalog.formats.calendars import Calendar, Integers, date_of
from drydock.catalog.formats.columns import whole, words
from drydock.catalog.formats.instants import DAY, HOUR, LAST_INSTANT, MINUTE
from drydock.catalog.quality.prices import VALUES
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import Batch, RowCounts, Spell

SILENCE, FROZEN = "silence", "frozen quote"
YEAR_1971 = 365 * DAY
MOST_SPELLS, MOST_SAMPLES = 1000, 20
FEWEST_SPELLS, LONGEST_LEFT_OUT = 8, 5
FEWEST_FROZEN = 30
LEEWAY = HOUR + 5 * MINUTE
"""Rows come at no exact time, and clocks change, so pauses that differ by this much are alike."""

EARLY_CLOSE = 4 * HOUR
WORLD_HOLIDAYS = ("12-25", "01-01")


def note_silences(series: JudgedSeries, tally: RowCounts, batch: Batch, instants: Integers) -> None:
    before = tally.carry.get("instant", int(instants[0]))
    starts = np.append(before, instants[:-1])
    least = max(series.thresholds.silence, series.step or 0)
    lengths = _measured(series, tally, SILENCE, starts, instants)
    rows = _longest(lengths, (lengths > least) & (starts >= YEAR_1971), MOST_SPELLS)
    # The sample is the row that ends the silence.
    samples = [*batch.samples(rows[:MOST_SAMPLES]), *[None] * len(rows[MOST_SAMPLES:])]
    spans = zip(lengths[rows].tolist(), starts[rows].tolist(), instants[rows].tolist(), strict=True)
    _keep(
        tally, SILENCE, [Spell(*it, 1, sample) for it, sample in zip(spans, samples, strict=True)]
    )
    tally.carry["instant"] = int(instants[-1])


def note_frozen(series: JudgedSeries, tally: RowCounts, batch: Batch) -> None:
    """The spell that the last row is in is carried on."""
    times = batch.times
    # No two values on a price's or a size's step share their low 64 bits.
    values = [words(whole(batch.table[name]), 2)[::2] for name in VALUES["QuoteTick"]]
    quote, first, last, count = tally.carry.get("quote", (None, times[0], times[0], 0))
    changed = np.zeros(len(times), bool)
    for column in values:
        changed[1:] |= column[1:] != column[:-1]
    changed[0] = quote not in (None, [int(column[0]) for column in values])
    changes = np.flatnonzero(changed)
    starts, counts = np.append(first, times[changes]), np.diff(changes, prepend=-count)
    _measured(series, tally, FROZEN, starts[:-1], starts[1:])
    if len(long := np.flatnonzero(counts >= FEWEST_FROZEN)):
        ends = np.where(changes[long] > 0, times[changes[long] - 1], last)
        lengths = _open_time(series, starts[long], ends)
        chosen = _longest(lengths, lengths > series.thresholds.frozen, MOST_SPELLS)
        rows = changes[long[chosen]] - 1
        samples = batch.samples(rows.clip(min=0))
        samples = [
            it if row >= 0 else tally.carry["held"] for row, it in zip(rows, samples, strict=True)
        ]
        found = (it[chosen].tolist() for it in (lengths, starts[long], ends, counts[long]))
        _keep(tally, FROZEN, [Spell(*it) for it in zip(*found, samples, strict=True)])
    held = len(times) - int(changes[-1] if len(changes) else -count)
    tally.carry["quote"] = [[int(it[-1]) for it in values], int(starts[-1]), int(times[-1]), held]
    tally.carry["held"] = batch.samples([len(times) - 1])[0] if held >= FEWEST_FROZEN else None


def silences(series: JudgedSeries, tallies: Sequence[RowCounts]) -> list[Spell]:
    spells = [spell for tally in tallies for spell in tally.spells.get(SILENCE, ())]
    nights: list[Spell] = []
    if _hours(series) is not series.calendar:
        nights = _habits([it for it in spells if it.last - it.first > SHORTEST_NIGHT], tallies, 2)
        shut = {it.first for it in nights}
        spells = [it for it in spells if not (it.first in shut or _is_holiday(it))]
    hourly = series.step and series.step >= HOUR
    if (usual := series.step if hourly else _usual(tallies, SILENCE, nights)) is None:
        return []
    least = series.thresholds.times_usual * usual
    return _unusual([it for it in spells if it.length > least], tallies)


def frozen_quotes(series: JudgedSeries, tallies: Sequence[RowCounts]) -> list[Spell]:
    spells = [spell for tally in tallies for spell in tally.spells.get(FROZEN, ())]
    if sample := tallies[-1].carry.get("held"):
        _, first, last, count = tallies[-1].carry["quote"]
        length = int(_open_time(series, np.array([first]), np.array([last]))[0])
        spells.append(Spell(length, first, last, count, sample))
    usual = _usual(tallies, FROZEN) or 0
    least = max(series.thresholds.frozen, series.thresholds.times_usual * usual)
    return _unusual([it for it in spells if it.length > least], tallies)


def _measured(
    series: JudgedSeries, tally: RowCounts, kind: str, starts: Integers, ends: Integers
) -> Integers:
    """The spells' lengths, which are also added to the series' pace."""
    lengths = (ends - starts).clip(min=0)
    if len(long := np.flatnonzero(lengths > MINUTE)):
        lengths[long] = _open_time(series, starts[long], ends[long])
    floats = lengths.astype(np.float64)
    exponents = floats.view(np.int64) >> 52
    counts, totals = np.bincount(exponents), np.bincount(exponents, floats)
    pace = tally.paces.setdefault(kind, {})
    for exponent in np.flatnonzero(totals).tolist():
        count, total = pace.get(power := str(exponent - 1023), (0, 0))
        pace[power] = [count + int(counts[exponent]), total + int(totals[exponent])]
    return lengths


def _usual(tallies: Sequence[RowCounts], kind: str, nights: Sequence[Spell] = ()) -> float | None:
    """The length of spell in which the series spends its median moment, the longest few apart.

    Weighing by time gives a series that comes in rare bursts the pace of its bursts' coming.
    """
    counts, totals = np.zeros(64), np.zeros(64)
    for tally in tallies:
        for power, (count, total) in tally.paces.get(kind, {}).items():
            counts[int(power)] += count
            totals[int(power)] += total
    for night in nights:
        counts[bucket := int(np.log2(night.length))] -= 1
        totals[bucket] -= night.length
    counts = counts.clip(min=0)
    if counts.sum() < FEWEST_SPELLS:
        return None
    means = totals / counts.clip(min=1)
    kept = np.diff(counts.cumsum().clip(max=counts.sum() - LONGEST_LEFT_OUT), prepend=0)
    spent = (kept * means).cumsum()
    return float(means[spent.searchsorted(spent[-1] / 2)])


def _unusual(spells: list[Spell], tallies: Sequence[RowCounts]) -> list[Spell]:
    usual = {it.first for it in _habits(spells, tallies, FEWEST_DAYS)}
    return [it for it in spells if it.first not in usual]


def _habits(spells: list[Spell], tallies: Sequence[RowCounts], fewest_nights: int) -> list[Spell]:
    """The series' nights and daily breaks, and the nights that an early close has made longer."""
    firsts = np.array([it.first for it in spells], np.int64)
    lasts = np.array([it.last for it in spells], np.int64)
    start = tallies[0].start
    life = tallies[-1].end - (
        start if start >= YEAR_1971 else int(firsts.min(initial=LAST_INSTANT))
    )
    habits = habitual(firsts, lasts, life, LEEWAY, fewest_nights)
    nights = habits & (lasts - firsts > SHORTEST_NIGHT)

    def follows_early_close(spell: Spell) -> bool:
        lead, lag = later_in_day(firsts, spell.first), later_in_day(lasts, spell.last)
        return bool(
            (nights & (lead >= -LEEWAY) & (lead <= EARLY_CLOSE) & (abs(lag) <= LEEWAY)).any()
        )

    return [
        it for it, habit in zip(spells, habits, strict=True) if habit or follows_early_close(it)
    ]


def _is_holiday(spell: Spell) -> bool:
    days = range((spell.first + 12 * HOUR) // DAY, (spell.last - 18 * HOUR) // DAY + 1)
    return spell.length < 2 * DAY and any(date_of(day)[5:] in WORLD_HOLIDAYS for day in days)


def _longest(lengths: Integers, among: np.ndarray, most: int) -> Integers:
    rows = np.flatnonzero(among)
    return rows[np.argsort(-lengths[rows], kind="stable")[:most]]


def _keep(tally: RowCounts, kind: str, spells: list[Spell]) -> None:
    if spells:
        spells = sorted([*tally.spells.get(kind, ()), *spells], key=lambda it: -it.length)
        tally.spells[kind] = spells[:MOST_SPELLS]


def _open_time(series: JudgedSeries, starts: Integers, ends: Integers) -> Integers:
    hours = _hours(series)
    return hours.traded_by(ends) - hours.traded_by(starts)


def _hours(series: JudgedSeries) -> Calendar:
    """The calendar 24/5 runs to Friday's midnight, some hours after currencies stop trading."""
    return series.calendar if series.calendar and series.calendar.name != "24/5" else _weekdays()


@cache
def _weekdays() -> Calendar:
    mondays = np.arange(4, LAST_INSTANT // DAY - 7, 7)
    closes = (mondays + 4) * DAY + 20 * HOUR
    return Calendar("weekdays", "UTC", mondays, mondays * DAY, closes, mondays[:0], mondays[:0])
