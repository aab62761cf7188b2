"""Pauses that come at the same hours day after day, as nights and daily breaks do."""

from itertools import islice

import numpy as np

from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import Mask
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE

SAME_TIME, CLOCK_CHANGE = 15 * MINUTE, HOUR
SHORTEST_NIGHT = 8 * HOUR
FEWEST_DAYS = 3
MOST_TRIED = 32


def habitual(
    starts: Integers, ends: Integers, life: int, leeway: Integers | int, fewest_nights: int
) -> Mask:
    """The pauses whose like comes on a third of the days of a series that lasts for `life`.

    Pauses are alike if they start at the same time of day, give or take a change of the clocks,
    and if their lengths, whole days apart, differ by no more than `leeway`.
    """
    lengths, habits = ends - starts, np.zeros(len(starts), bool)
    kinds = starts % DAY // SAME_TIME * DAY + lengths % DAY // SAME_TIME
    _, examples, counts = np.unique(kinds, return_index=True, return_counts=True)
    commonest_first = examples[np.argsort(-counts, kind="stable")]
    unexplained = (it for it in commonest_first if not habits[it])
    for tried in islice(unexplained, MOST_TRIED):
        alike = abs(later_in_day(starts, starts[tried])) <= SAME_TIME + CLOCK_CHANGE
        alike &= abs(later_in_day(lengths, lengths[tried])) <= leeway
        fewest = fewest_nights if lengths[tried] > SHORTEST_NIGHT else FEWEST_DAYS
        if len(np.unique(starts[alike] // DAY)) >= max(fewest, life // DAY // 3):
            habits |= alike
    return habits


def later_in_day(ours: Integers, theirs: int) -> Integers:
    """By how much each of ours is later in the day, from minus to plus twelve hours."""
    return (ours - theirs + DAY // 2) % DAY - DAY // 2
