"""Comparing a run's rows with a catalog's, as multisets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.formats.checksums import Hashes
from drydock.catalog.formats.columns import Mask, ts_init
from drydock.catalog.formats.identity import pair, row_keys, windows
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs.promote.segments import keys_in

Numbers = npt.NDArray[np.int64]

WINDOW_ROWS = 250_000


class Tail(NamedTuple):
    """The rows on the last timestamp of a promoted file that is not being read."""

    time: int
    keys: Hashes


@dataclass
class Match:
    found: Mask
    """For each staged row, whether the catalog has a copy for it."""

    displaced: Mask
    """Found rows that a row to add must precede on their timestamp. They are written again."""

    vacated: dict[int, list[Numbers]] = field(default_factory=lambda: defaultdict(list))
    """The catalog's copies of those: positions, by the index of their spool."""

    own: int = 0
    strangers: int = 0
    """How many of the catalog's rows within the bounds are the run's, and how many are not."""


def match(
    staged: Spool, settled: Mask, tails: Sequence[Tail], held: Sequence[Spool], bounds: Interval
) -> Match:
    """Pair each `staged` row within `bounds` with its own copy in `held`. All are sorted.

    Rows that were promoted before, `settled` or in a tail, choose first. So a second real trade
    that equals the first is not mistaken for it.
    """
    result = Match(np.zeros(staged.rows, np.bool_), np.zeros(staged.rows, np.bool_))
    if not any(spool.span and spool.span.intersects(bounds) for spool in held):
        return result
    before = Interval(0, bounds.start - 1)
    done = staged.between(before).rows
    passed = [spool.between(before).rows for spool in held]
    for window in windows(staged, bounds, WINDOW_ROWS):
        times, keys = _times_and_keys(staged.between(window))
        rows = slice(done, done := done + len(keys))
        claims = [tail for tail in tails if window.start <= tail.time <= window.end]
        wanted = np.sort(np.append(times, np.array([tail.time for tail in claims], np.int64)))
        copies = []
        for index, spool in enumerate(held):
            for table in spool.between(window):
                theirs = ts_init(table)  # `np.isin` would take most of the comparison's time.
                tied = wanted.searchsorted(theirs) < wanted.searchsorted(theirs, "right")
                chosen = np.flatnonzero(tied)
                if len(chosen):
                    copies.append((row_keys(table.take(chosen)), index, passed[index] + chosen))
                passed[index] += table.num_rows
                result.strangers += table.num_rows
        if not copies:
            continue
        claimed = sum(len(tail.keys) for tail in claims)
        partners = pair(
            np.concatenate([*(tail.keys for tail in claims), keys]),
            np.concatenate([their_keys for their_keys, _, _ in copies]),
            np.append(np.ones(claimed, np.bool_), settled[rows]),
        )
        result.own += int(np.count_nonzero(partners >= 0))
        partners = partners[claimed:]
        found = result.found[rows] = partners >= 0
        displaced = result.displaced[rows] = found & _follows(times, ~found & ~settled[rows])
        leaving = partners[displaced]
        for _, index, positions in copies if len(leaving) else ():
            result.vacated[index].append(positions[leaving[leaving < len(positions)]])
            leaving = leaving[leaving >= len(positions)] - len(positions)
    result.strangers -= result.own
    return result


def _follows(times: Numbers, marked: Mask) -> Mask:
    """Whether a marked row comes earlier on the same timestamp."""
    earlier = marked.cumsum() - marked
    follows: Mask = earlier > earlier[times.searchsorted(times)]
    return follows


def _times_and_keys(rows: Spool) -> tuple[Numbers, Hashes]:
    times, keys = [np.empty(0, np.int64)], [np.empty(0, np.uint64)]
    for table in rows:
        times.append(ts_init(table).copy())
        keys.append(keys_in(table).copy())
    return np.concatenate(times), np.concatenate(keys)


def masked(rows: Spool, mask: Mask) -> Iterator[tuple[pa.Table, Mask]]:
    """Each table of a spool with its part of a mask over all of them."""
    done = 0
    for table in rows:
        yield table, mask[done : done + table.num_rows]
        done += table.num_rows
