"""Prices that cannot be, and prices that are far from those around them."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import Mask, true_rows
from drydock.catalog.formats.constraints import broken_rules
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import Batch, Floats, RowCounts, Streak

PRICES = ("open", "high", "low", "close")
JUDGED_PRICES = {
    "Bar": PRICES,
    "QuoteTick": ("bid_price", "ask_price"),
    "TradeTick": ("price",),
    "MarkPriceUpdate": ("value",),
    "IndexPriceUpdate": ("value",),
}
VALUES = {
    "Bar": (*PRICES, "volume"),
    "QuoteTick": ("bid_price", "ask_price", "bid_size", "ask_size"),
    "TradeTick": ("price", "size"),
}
CROSSED = "bid_price > ask_price AND bid_size > 0 AND ask_size > 0"
IMPOSSIBLE = "high < open OR high < low OR high < close OR low > open OR low > close OR volume < 0"

OUTLIER_TICKS = 10
FEWEST_MOVES = 3
MOVES_CARRIED = 16
LONGEST_SPIKE = 5
"""In rows. A price that stays away for longer has moved."""


def judge_prices(series: JudgedSeries, tally: RowCounts, batch: Batch, tick: float) -> None:
    name, table = series.family.name, batch.table
    if name not in JUDGED_PRICES:
        return
    if name in VALUES:
        columns = (table[column] for column in VALUES[name])
        absent = (pc.is_null(it, nan_is_null=True) for it in columns if _may_lack_values(it))
        tally.count(
            "nulls", reduce(np.logical_or, map(true_rows, absent), np.zeros(len(table), bool))
        )
    prices = [batch.floats(column) for column in JUDGED_PRICES[name]]
    lowest, highest = reduce(np.minimum, prices), reduce(np.maximum, prices)
    wrong = _forbidden(series, tally, batch, lowest)
    if name == "Bar":
        rules = broken_rules(table)
        impossible = reduce(np.logical_or, rules.values())
        tally.mark("impossible bar", batch, impossible, IMPOSSIBLE)
        rules["zero price"] = wrong & reduce(np.logical_or, (price == 0 for price in prices))
        for rule, broken in rules.items():
            tally.count(rule, broken)
        tally.count("violations", impossible | rules["zero price"])
        wrong |= impossible
    elif name == "QuoteTick":
        crossed = true_rows(pc.greater(table["bid_price"], table["ask_price"])) & ~wrong
        if crossed.any():  # A side without size is absent, whatever its price.
            crossed &= (batch.floats("bid_size") != 0) & (batch.floats("ask_size") != 0)
        tally.count("crossed", crossed)
        tally.mark("crossed quote", batch, crossed, CROSSED)
        wrong |= crossed
    centres = prices[-1] if name == "Bar" else (lowest + highest) / 2
    valid = np.isfinite(centres) & (lowest != 0) & (highest != 0) & ~wrong
    rows = np.flatnonzero(valid)
    if len(rows) < len(valid):
        centres, lowest, highest = centres[rows], lowest[rows], highest[rows]
    if len(rows):
        reach = _outliers(series, tally, centres, lowest, highest, tick)
        _spikes(series, tally, batch, rows, centres, reach)


def _may_lack_values(column: pa.ChunkedArray) -> bool:
    return bool(column.null_count or pa.types.is_floating(column.type))


def _forbidden(series: JudgedSeries, tally: RowCounts, batch: Batch, lowest: Floats) -> Mask:
    """Spreads and commodities, such as power, take any price. An option can be worthless."""
    kind, wrong = series.instrument_class, np.zeros(len(lowest), bool)
    if kind.endswith("Spread") or kind == "Commodity" or not (lowest <= 0).any():
        return wrong
    sign, beyond = ("<", np.less) if "Option" in kind else ("<=", np.less_equal)
    conditions = []
    for name in JUDGED_PRICES[series.family.name]:
        rows, condition = beyond(batch.floats(name), 0), f"{name} {sign} 0"
        if series.family.name == "QuoteTick":
            size = name.replace("price", "size")
            rows, condition = rows & (batch.floats(size) != 0), f"({condition} AND {size} > 0)"
        wrong |= rows
        conditions.append(condition)
    tally.mark("bad price", batch, wrong, " OR ".join(conditions))
    return wrong


def _outliers(
    series: JudgedSeries,
    tally: RowCounts,
    centres: Floats,
    lowest: Floats,
    highest: Floats,
    tick: float,
) -> Floats:
    """How far each outlier is from the price before it. For the other rows, 0."""
    before = tally.carry.get("prices", [])[-2:]
    closes = np.concatenate([np.full(2 - len(before), np.nan), before, centres])
    reach = np.maximum(highest - closes[1:-1], closes[1:-1] - lowest)
    moves = reach / np.abs(closes[1:-1])
    known = np.append(tally.carry.get("moves", []), moves if before else moves[1:])
    tally.carry["moves"] = [float(f"{move:.3g}") for move in known[-MOVES_CARRIED:]]
    found, limit = np.zeros(len(centres)), series.thresholds.spike_percent / 100
    if len(known) >= FEWEST_MOVES:
        if len(rows := np.flatnonzero((moves > limit) & (reach > OUTLIER_TICKS * tick))):
            # The way back from a spike is near the price before it, so a spike counts once.
            earlier = closes[rows]
            second = np.maximum(highest[rows] - earlier, earlier - lowest[rows]) / np.abs(earlier)
            least = np.fmin(moves[rows], second)
            limit = max(series.thresholds.spike_moves * float(np.median(known)), limit)
            rows = rows[(least > limit) & (least * np.abs(closes[rows + 1]) > OUTLIER_TICKS * tick)]
        tally.counts["outliers"] += len(rows)
        # Where prices seldom change, or are near zero, a share of the price says little.
        if len(rows) and len(changes := reach[reach > 0]) > 2 * MOVES_CARRIED:
            rows = rows[reach[rows] > series.thresholds.spike_moves * np.median(changes)]
        found[rows] = reach[rows]
    return found


def _spikes(
    series: JudgedSeries,
    tally: RowCounts,
    batch: Batch,
    rows: np.ndarray,
    centres: Floats,
    reach: Floats,
) -> None:
    """Outliers from which the price comes back. A jump overnight, or a split, is none."""
    carry, kept = tally.carry, LONGEST_SPIKE + 1
    old = len(carry.get("prices", []))
    prices = np.append(carry.get("prices", []), centres)
    reach = np.append(carry.get("reach", []), reach)
    # Rows before this batch count back from it, whichever file they are in.
    places = np.append(np.array(carry.get("places", []), np.int64), rows)
    times = np.append(np.array(carry.get("times", []), np.int64), batch.times[rows])
    outliers = np.flatnonzero(reach)
    later = outliers[:, None] + np.arange(1, kept)
    distances = np.abs(prices[later.clip(max=len(prices) - 1)] - prices[outliers - 1, None])
    back = (distances < reach[outliers, None] / 3) & (later < len(prices))
    ends = outliers + back.argmax(axis=1)
    returned = back.any(axis=1) & (ends + 1 >= old) & (outliers > 0)
    waiting = outliers[~back.any(axis=1) & (outliers > len(prices) - kept)]

    def samples(chosen: np.ndarray) -> list[dict[str, str | None]]:
        earlier = [carry["samples"][str(it - old)] for it in chosen[chosen < old].tolist()]
        return earlier + batch.samples(places[chosen[chosen >= old]])

    streaks: list[Streak] = []
    done = -1
    firsts, lasts = outliers[returned], ends[returned]
    for first, last, sample in zip(firsts.tolist(), lasts.tolist(), samples(firsts), strict=True):
        if first > done + 1 or not streaks:  # The way back from one spike begins no other.
            where = _apart(series, prices[first - 1], reach[first])
            at = (*(places[[first, last]] + tally.rows).tolist(), *times[[first, last]].tolist())
            streaks.append(Streak(*at, last - first + 1, sample, where))  # type: ignore[call-arg]
            done = last
    if streaks:
        tally.add("spike", streaks)
    pending = np.zeros(len(prices))
    pending[waiting] = reach[waiting]
    carry["samples"] = dict(zip(map(str, waiting - len(prices)), samples(waiting), strict=True))
    carry["prices"], carry["reach"] = prices[-kept:].tolist(), pending[-kept:].tolist()
    carry["places"] = (places[-kept:] - len(batch.times)).tolist()
    carry["times"] = times[-kept:].tolist()


def _apart(series: JudgedSeries, before: float, reach: float) -> str:
    low, high = (f"{before + side * reach / 3:.12f}".rstrip("0") + "0" for side in (-1, 1))
    names = ("high", "low") if series.family.name == "Bar" else JUDGED_PRICES[series.family.name]
    return " OR ".join(f"{name} NOT BETWEEN {low} AND {high}" for name in names)
