"""Counting the faults in one series' rows, a batch at a time."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.calendars import Calendar, Integers
from drydock.catalog.formats.columns import DECIMAL, SCALE, Mask, true_rows, ts_init, whole, words
from drydock.catalog.formats.constraints import broken_rules
from drydock.catalog.formats.identity import row_keys
from drydock.catalog.formats.instants import DAY

Floats = npt.NDArray[np.float64]

PRICES = ("open", "high", "low", "close")
JUDGED_PRICES = {"Bar": PRICES, "QuoteTick": ("bid_price", "ask_price"), "TradeTick": ("price",)}
VALUES = {
    "Bar": (*PRICES, "volume"),
    "QuoteTick": ("bid_price", "ask_price", "bid_size", "ask_size"),
    "TradeTick": ("price", "size"),
}

# An outlier moves further than all of these: times the median move, a share of the price, ticks.
OUTLIER_MEDIANS, OUTLIER_SHARE, OUTLIER_TICKS = 10, 0.005, 10
FEWEST_MOVES = 3
MOVES_CARRIED = 16


@dataclass
class FaultCounts:
    """What some rows hold. A check that did not run on them has no count."""

    rows: int = 0
    start: int = 0
    end: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    days: set[int] = field(default_factory=set)

    closes: list[float] = field(default_factory=list)
    moves: list[float] = field(default_factory=list)
    """The last few prices and returns, against which the next rows are judged."""


class FaultCounter:
    """Feed it a series' rows in `ts_init` order. Prices are decimals, or a data frame's floats."""

    def __init__(
        self,
        kind: str,
        step: int | None,
        calendar: Calendar | None,
        before: FaultCounts | None = None,
    ) -> None:
        """`kind` is the family's name, and `step` the length of a bar that is cut by time."""
        self.found = (
            FaultCounts(closes=before.closes, moves=before.moves) if before else FaultCounts()
        )
        self._kind, self._step, self._calendar = kind, step, calendar
        self._tied = np.empty(0, np.uint64)
        self._last = (np.full(1, before.end) if before else np.empty(0)).astype(np.int64)

    def add(self, table: pa.Table, tick: float = 0.0) -> None:
        if not table.num_rows:
            return
        times, found = ts_init(table), self.found
        found.start = min(int(times.min()), found.start) if found.rows else int(times.min())
        found.end = max(int(times.max()), found.end)
        found.rows += len(times)
        self._count_days(table, times)
        self._last = times[-1:].copy()
        if self._kind not in VALUES:
            return
        self._count_repeats(table, times)
        absent = (
            true_rows(pc.is_null(table[name], nan_is_null=True)) for name in VALUES[self._kind]
        )
        self._count("nulls", reduce(np.logical_or, absent))
        prices = [_floats(whole(table[name])) for name in JUDGED_PRICES[self._kind]]
        if self._kind == "Bar":
            rules = broken_rules(table)
            rules["zero price"] = reduce(np.logical_or, (price == 0 for price in prices))
            for rule, rows in rules.items():
                self._count(rule, rows)
            self._count("violations", reduce(np.logical_or, rules.values()))
        elif self._kind == "QuoteTick":
            # A side without size is absent, whatever its price.
            sized = (_floats(whole(table[name])) != 0 for name in ("bid_size", "ask_size"))
            crossed = true_rows(pc.greater(table["bid_price"], table["ask_price"]))
            self._count("crossed", reduce(np.logical_and, sized, crossed))
        self._count_outliers(prices, tick)

    def _count(self, fault: str, rows: Mask) -> None:
        self.found.counts[fault] += int(np.count_nonzero(rows))

    def _count_days(self, table: pa.Table, times: Integers) -> None:
        step, calendar = self._step, self._calendar
        if calendar is None or (step or 0) > DAY:
            return
        # History that was requested in one go has a single ts_init, long after its events.
        events = words(whole(table["ts_event"])).view(np.int64)
        late = times - events > (step or 0) + DAY
        if step == DAY:
            days = calendar.day_closed_by(np.where(late, events, times))
        else:
            instants = np.where(late, events, times) if step else events
            # A bar that closes at midnight belongs to the day before.
            instants = np.append(self._last[: not late[0]], instants) - (step or 0) // 2
            days = calendar.day_during(instants)
            if step:
                parts = np.searchsorted(calendar.breaks, instants)
                apart = np.diff(instants) > step + step // 2
                self._count("gaps", apart & (np.diff(days) == 0) & (np.diff(parts) == 0))
            days = days[-len(times) :]
        self.found.days.update(days[np.append(True, days[1:] != days[:-1])].tolist())

    def _count_repeats(self, table: pa.Table, times: Integers) -> None:
        """A bar type has one bar for each instant. Ticks repeat only if every value does."""
        keys = row_keys(table.select(["ts_event"]) if self._kind == "Bar" else table)
        both = np.sort(np.concatenate([self._tied, keys]))
        self._count("repeats", both[1:] == both[:-1])
        tied = keys[times == times[-1]]
        self._tied = np.unique(np.append(self._tied, tied) if times[0] == times[-1] else tied)

    def _count_outliers(self, prices: list[Floats], tick: float) -> None:
        """Floats serve here: the returns are only judged, never stored as data."""
        valid = reduce(np.logical_and, (np.isfinite(price) & (price != 0) for price in prices))
        prices = [price[valid] for price in prices]
        found = self.found
        centres = prices[-1] if self._kind == "Bar" else sum(prices[1:], prices[0]) / len(prices)
        closes = np.concatenate([np.full(2 - len(found.closes), np.nan), found.closes, centres])
        lowest, highest = reduce(np.minimum, prices), reduce(np.maximum, prices)

        def move_from(earlier: Floats) -> Floats:
            moves: Floats = np.maximum(highest - earlier, earlier - lowest) / np.abs(earlier)
            return moves

        # The way back from a spike is near the price before it, so a spike counts once.
        moves = move_from(closes[1:-1])
        least = np.fmin(moves, move_from(closes[:-2]))
        known = np.append(found.moves, moves[np.isfinite(moves)])
        found.closes = [close for close in closes[-2:].tolist() if not np.isnan(close)]
        found.moves = [float(f"{move:.3g}") for move in known[-MOVES_CARRIED:]]
        if len(known) >= FEWEST_MOVES:
            limit = max(OUTLIER_MEDIANS * float(np.median(known)), OUTLIER_SHARE)
            ticks = OUTLIER_TICKS * tick / np.abs(closes[1:-1])
            self._count("outliers", (least > limit) & (least > ticks))


def _floats(values: pa.Array) -> Floats:
    if values.type == DECIMAL and not values.null_count:  # Several times quicker than a cast.
        low, high = words(values, 2).view(np.int64).reshape(-1, 2).T
        found: Floats = ((high + (low < 0)) * 2.0**64 + low) / 10**SCALE
        return found
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
