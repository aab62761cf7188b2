"""The gaps in a series' coverage that are worth an operator's attention."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from drydock.catalog.dataset.habits import CLOCK_CHANGE, SAME_TIME, habitual
from drydock.catalog.dataset.hours import MarketHours
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval

# Rows that come at random leave a pause of this many mean spacings once in 500 million.
ORDINARY_SPACINGS = 20
FEWEST_GAPS = 5
WEEK, FIRST_MONDAY = 7 * DAY, 4 * DAY
SHORTEST_BREAK, WEEKEND_EDGES = 50 * MINUTE, 5 * HOUR

Contents = Sequence[tuple[Interval, int]]
"""For each of some files, its first and last `ts_init`, and how many rows it has."""


def outages(
    hours: MarketHours, covered: Sequence[Interval], contents: Callable[[], Contents]
) -> list[Interval]:
    """The real gaps between `covered`: not closed-market time, nor too short for the series.

    `contents` is called only if some gap needs it, and may leave files out.
    """
    if not hours.is_feed:
        return []
    starts, ends = _bounds(covered)
    order = starts.argsort()
    before, after = np.maximum.accumulate(ends[order])[:-1], starts[order][1:]
    apart = after - before > (1 if hours.step else MINUTE)
    if not apart.any():
        return []
    before, after, files = before[apart], after[apart], contents()
    firsts, lasts = _bounds([span for span, _ in files])
    hours = hours.with_bars(lambda: [np.append(firsts, lasts)])
    if hours.calendar is None:
        unusual = ~_is_routine(before, after, int(ends.max() - starts.min()), hours.step or 0)
        before, after = before[unusual], after[unusual]
    if hours.step is None:
        lengths = hours.open_times(before, after)
        spacings = sum(rows - 1 for _, rows in files)
        spacing = int(hours.open_times(firsts, lasts).sum()) // spacings if spacings else 0
        if not spacings and len(files) > len(lengths) >= FEWEST_GAPS:  # A file for each row.
            spacing = int(np.median(lengths))
        real = lengths > max(MINUTE, ORDINARY_SPACINGS * spacing)
        return _between(before[real], after[real])
    # The bars on either side, for which a name's end stands in where its file is left out.
    earlier, later = _nearest(before, lasts, ends), -_nearest(-after, -firsts, -starts)
    length = hours.open_times(earlier, later) if hours.step < DAY else later - earlier
    long = length > hours.step + hours.step // 10
    gaps = _between(before[long], after[long])
    beside = zip(gaps, earlier[long].tolist(), later[long].tolist(), strict=True)
    return [gap for gap, *rows in beside if hours.is_real(gap, *rows)]


def _is_routine(before: Integers, after: Integers, life: int, step: int) -> np.ndarray:
    """Without a calendar: the gaps that come day after day at the same hours, and weekends.

    `life` is the length of the series. A holiday cannot be told from a lost day, and stays.
    """
    lengths, working = after - before, _weekday_time(after) - _weekday_time(before)
    weekends = lengths - working > DAY
    closed = weekends & (working <= max(WEEKEND_EDGES, step + CLOCK_CHANGE))
    closed &= 2 * closed.sum() >= life // WEEK
    daily = (lengths >= SHORTEST_BREAK) & (np.where(weekends, working, lengths) < DAY)
    leeway = SAME_TIME + CLOCK_CHANGE * weekends[daily]
    closed[daily] |= habitual(before[daily], after[daily], life, leeway, fewest_nights=2)
    return np.asarray(closed)


def _weekday_time(instants: Integers) -> Integers:
    """How much time has passed by each, Saturdays and Sundays in UTC apart."""
    weeks, into = np.divmod(instants - FIRST_MONDAY, WEEK)
    return np.asarray(weeks * 5 * DAY + np.minimum(into, 5 * DAY))


def _bounds(intervals: Sequence[Interval]) -> tuple[Integers, Integers]:
    flat = np.fromiter(chain.from_iterable(intervals), np.int64)
    return flat[::2], flat[1::2]


def _between(before: Integers, after: Integers) -> list[Interval]:
    return list(map(Interval, (before + 1).tolist(), (after - 1).tolist()))


def _nearest(edges: Integers, rows: Integers, names: Integers) -> Integers:
    """The last of `rows` up to each edge, if it is of the file whose name ends on that edge."""
    least = np.iinfo(np.int64).min
    rows, names = np.sort(np.append(rows, least)), np.sort(np.append(names, least))
    found = rows[rows.searchsorted(edges, "right") - 1]
    return np.where(found > names[names.searchsorted(edges) - 1], found, edges)
