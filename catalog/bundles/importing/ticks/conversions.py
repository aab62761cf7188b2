"""A block of text as Nautilus's rows: the same ones that its own loaders make, where it has any."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.source import Sequencer
from drydock.catalog.bundles.importing.ticks import sequences
from drydock.catalog.bundles.importing.ticks.block import Columns, is_blank, is_zero, side_of_book
from drydock.catalog.bundles.importing.ticks.cells import TextBlock
from drydock.catalog.bundles.importing.ticks.sequences import ADD, DELETE, UPDATE
from drydock.catalog.formats.books import LAST, SNAPSHOT
from drydock.catalog.formats.columns import Mask, true_rows
from drydock.catalog.formats.identity import row_keys
from drydock.catalog.formats.rules import DECIMAL_TEXT, FUNDING_MINUTES, TRADE_ID_BYTES

BUY, SELL = 1, 2
AGGRESSORS = {
    **dict.fromkeys(("buy", "buyer", "b"), BUY),
    **dict.fromkeys(("sell", "seller", "s"), SELL),
    **dict.fromkeys(("unknown", "no_aggressor", "none", "n", ""), 0),
}
BUYER_IS_MAKER = {"true": SELL, "false": BUY, "1": SELL, "0": BUY}
BOOK_SIDES = {"bid": BUY, "ask": SELL, "b": BUY, "a": SELL}
IS_SNAPSHOT = {"true": SNAPSHOT, "false": 0, "snap": SNAPSHOT, "set": 0}
HEXADECIMAL = np.array([f"{byte:02x}" for byte in range(256)], "S2")


class ConvertedTicks(NamedTuple):
    family: str
    columns: Columns
    rows: Mask | None = None
    """Those that have a value of this family, if not all."""

    sequencer: Sequencer | None = None


def trades(block: TextBlock) -> Iterator[ConvertedTicks]:
    columns: Columns = block.times()
    columns |= {name: block.number(name, name)[0] for name in ("price", "size")}
    block.leave_out(is_zero(columns["size"]), "Trades of size 0")
    if "side" in block.cells:
        columns["aggressor_side"] = block.choice("side", AGGRESSORS)
    elif "buyer_is_maker" in block.cells:
        columns["aggressor_side"] = block.choice("buyer_is_maker", BUYER_IS_MAKER)
    sideless = block.good & (columns.get("aggressor_side", 0) == 0)
    block.source.tallies["Trades without a side, stored as NO_AGGRESSOR"] += int(sideless.sum())
    columns["trade_id"] = _trade_ids(block, columns)
    yield _in_turn("TradeTick", block, columns, "trade_id")


def quotes(block: TextBlock) -> Iterator[ConvertedTicks]:
    columns: Columns = block.times()
    for side in ("bid", "ask"):
        price, priceless = block.number(f"{side}_price", "price", optional=bool(block.vendor))
        size, sizeless = block.quoted_size(f"{side}_size")
        block.reject(priceless != sizeless, f"its {side} has only one of a price and a size")
        empty = int((priceless & block.good).sum())
        block.source.tallies["Empty sides of quotes, stored as price 0 and size 0"] += empty
        columns |= {f"{side}_price": price, f"{side}_size": size}
    yield _in_turn("QuoteTick", block, columns, "turn")


def deltas(block: TextBlock) -> Iterator[ConvertedTicks]:
    columns: Columns = block.times()
    columns |= {name: block.number(name, name)[0] for name in ("price", "size")}
    columns["side"] = block.choice("side", BOOK_SIDES)
    columns["flags"] = flags = block.choice("is_snapshot", IS_SNAPSHOT)
    columns["action"] = np.where(is_zero(columns["size"]), DELETE, np.where(flags, ADD, UPDATE))
    if "sequence" in block.cells:
        columns["sequence"] = block.integer("sequence")
    sequencer = sequences.from_snapshots if block.vendor == "tardis" else None
    yield ConvertedTicks("OrderBookDelta", columns, sequencer=sequencer)


def depths(block: TextBlock) -> Iterator[ConvertedTicks]:
    columns: Columns = block.times()
    count = np.ones(len(block.good), np.uint32)
    for side in ("bid", "ask"):
        levels, present = [], []
        for level in range(sum(role.startswith("bid_price") for role in block.cells)):
            price, priceless = block.number(f"{side}_price_{level}", "price", optional=True)
            size, sizeless = block.number(f"{side}_size_{level}", "size", optional=True)
            block.reject(priceless != sizeless, "a level has only one of a price and a size")
            levels.append({"price": price, "size": size, "count": count})
            present.append(~is_zero(size))
        columns[f"{side}s"] = side_of_book(levels, present)
    yield ConvertedTicks("OrderBookDepth", columns | {"flags": count * (LAST | SNAPSHOT)})


def funding(block: TextBlock) -> Iterator[ConvertedTicks]:
    """Funding rates, and the mark and index prices that Tardis has beside them."""
    times, rate, count = block.times(), block.cells["rate"], len(block.good)
    rated = ~is_blank(rate)
    wrong = rated & ~true_rows(pc.match_substring_regex(rate, DECIMAL_TEXT))
    block.reject(wrong, "its rate is {!r}, which is not a number", rate)
    columns = {"rate": rate, "interval": pa.nulls(count), "next_funding_ns": pa.nulls(count)}
    if "hours" in block.cells:
        hours = block.integer("hours")
        block.reject(hours > FUNDING_MINUTES // 60, "its interval is beyond what Nautilus holds")
        columns["interval"] = np.minimum(hours, FUNDING_MINUTES) * 60
    if "next_funding" in block.cells:
        due = block.instants("next_funding", optional=True)
        columns["next_funding_ns"] = pa.array(due, mask=due == 0)
    found = [ConvertedTicks("FundingRateUpdate", times | columns, rated)]
    for role, family in (("mark", "MarkPriceUpdate"), ("index", "IndexPriceUpdate")):
        if role in block.cells:
            value, blank = block.number(role, "price", optional=True, rounding=False)
            found.append(ConvertedTicks(family, times | {"value": value}, ~blank))
    unused = ~np.logical_or.reduce([it.rows for it in found if it.rows is not None])
    block.leave_out(unused, "Rows with no funding rate, mark price or index price")
    yield from found


CONVERSIONS = {it.__name__: it for it in (trades, quotes, deltas, depths, funding)}


def _in_turn(family: str, block: TextBlock, columns: Columns, role: str) -> ConvertedTicks:
    if block.vendor != "binance":
        return ConvertedTicks(family, columns)
    return ConvertedTicks(
        family, columns | {"turn": block.integer(role)}, sequencer=sequences.in_turn
    )


def _trade_ids(block: TextBlock, columns: Columns) -> pa.Array:
    """A trade without one gets a hash of its values, which is the same in every import."""
    ids = block.text("trade_id") if "trade_id" in block.cells else pa.repeat("", len(block.good))
    lengths = pc.binary_length(ids).to_numpy()
    text = np.frombuffer(ids.buffers()[2] or b"", np.int8)
    if lengths.max() > TRADE_ID_BYTES or text.min(initial=127) <= ord(" "):
        fit = pc.match_substring_regex(ids, rf"^([!-~][ -~]{{0,{TRADE_ID_BYTES - 1}}})?$")
        cause = f"its ID {{!r}} is not up to {TRADE_ID_BYTES} ASCII characters"
        block.reject(~true_rows(fit), cause, ids)
    if lengths.all():
        return ids
    absent = lengths == 0
    block.source.tallies["Trades without an ID, given one"] += int((absent & block.good).sum())
    digits = HEXADECIMAL[row_keys(pa.table(columns)).view(np.uint8)].view("S16")
    return pc.if_else(absent, pa.array(digits).cast(pa.string()), ids)
