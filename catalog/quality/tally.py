"""What was found in a file's rows, in a form that is kept so that they need not be read again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import DECIMAL, SCALE, Mask, ts_event, ts_init, whole, words
from drydock.catalog.query.export import as_text

Floats = npt.NDArray[np.float64]
Sample = dict[str, str | None]

NEIGHBOURING_ROWS = 10
MOST_STREAKS = 100
"""Of one kind in one file. Past that the nearest are joined, and their rows still counted."""


class Streak(NamedTuple):
    """Neighbouring rows that have the same thing wrong with them."""

    first_row: int
    last_row: int
    first: int
    last: int
    rows: int
    sample: Sample

    where: str | None = None
    """A condition that, from `first` to `last`, only these rows meet."""


class Spell(NamedTuple):
    """A time in which no row came, or no quote changed."""

    length: int
    """Counting only the time in which the market was open."""

    first: int
    last: int
    rows: int
    sample: Sample | None


@dataclass
class RowCounts:
    rows: int = 0
    start: int = 0
    end: int = 0

    counts: Counter[str] = field(default_factory=Counter)
    """A check that did not run has no count."""

    days: list[int] = field(default_factory=list)
    streaks: dict[str, list[Streak]] = field(default_factory=dict)
    spells: dict[str, list[Spell]] = field(default_factory=dict)

    paces: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """For each kind of spell, by power of two: how many there were, and their total length."""

    carry: dict[str, Any] = field(default_factory=dict)
    """What the next rows are judged against. Its values are replaced, and never changed."""

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        tally = cls(**record)
        tally.counts = Counter(tally.counts)
        tally.streaks = {kind: [Streak(*it) for it in all_] for kind, all_ in tally.streaks.items()}
        tally.spells = {kind: [Spell(*it) for it in all_] for kind, all_ in tally.spells.items()}
        return tally

    def summary(self) -> RowCounts:
        """Its counts alone, which are small enough to hold for a whole catalog."""
        return RowCounts(self.rows, self.start, self.end, self.counts, self.days)

    def count(self, name: str, rows: Mask) -> None:
        self.counts[name] += int(np.count_nonzero(rows))

    def mark(self, kind: str, batch: Batch, wrong: Mask, where: str | None = None) -> None:
        if not len(rows := np.flatnonzero(wrong)):
            return
        starts = _starts(np.diff(rows)).tolist()
        samples, streaks = batch.samples(rows[starts]), []
        for start, stop, sample in zip(starts, [*starts[1:], len(rows)], samples, strict=True):
            ends = rows[[start, stop - 1]]
            places = (*(ends + self.rows).tolist(), *batch.times[ends].tolist())
            streaks.append(Streak(*places, stop - start, sample, where))  # type: ignore[call-arg]
        self.add(kind, streaks)

    def add(self, kind: str, streaks: Iterable[Streak]) -> None:
        self.streaks[kind] = joined([*self.streaks.get(kind, ()), *streaks], MOST_STREAKS)


class Batch:
    """Some rows of a series. Prices are decimals, or a data frame's floats."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.times = table, ts_init(table)
        self._floats: dict[str, Floats] = {}

    @cached_property
    def events(self) -> Integers:
        return ts_event(self.table)

    def floats(self, name: str) -> Floats:
        """Floats serve here: these values are only judged, never stored as data."""
        if name not in self._floats:
            self._floats[name] = as_floats(whole(self.table[name]))
        return self._floats[name]

    def samples(self, rows: Any) -> list[Sample]:
        if not len(rows):
            return []
        (chosen,) = self.table.take(rows).combine_chunks().to_batches()
        found: list[Sample] = pa.table(list(as_text(chosen)), chosen.schema.names).to_pylist()
        return found


def as_floats(values: pa.Array) -> Floats:
    if values.type == DECIMAL and not values.null_count:  # Several times quicker than a cast.
        low, high = words(values, 2).view(np.int64).reshape(-1, 2).T
        found: Floats = ((high + (low < 0)) * 2.0**64 + low) / 10**SCALE
        return found
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def joined(streaks: list[Streak], most: int | None = None) -> list[Streak]:
    """Those that are neighbours as one."""
    firsts, lasts = np.array([it[:2] for it in streaks]).T
    starts = _starts(firsts[1:] - lasts[:-1], most or len(streaks)).tolist()

    def as_one(group: list[Streak]) -> Streak:
        return group[0]._replace(
            last_row=group[-1].last_row,
            last=max(it.last for it in group),
            rows=sum(it.rows for it in group),
            where=group[0].where if len({it.where for it in group}) == 1 else None,
        )

    return [as_one(streaks[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]


def _starts(distances: Any, most: int = MOST_STREAKS) -> Integers:
    """Where each group begins, among things that lie these many rows apart."""
    breaks = np.flatnonzero(distances > NEIGHBOURING_ROWS)
    widest = breaks[np.argsort(-distances[breaks], kind="stable")[: most - 1]]
    return np.append(0, np.sort(widest) + 1)
