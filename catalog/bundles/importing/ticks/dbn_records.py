"""The layout of each DBN schema, and its records as the rows that Nautilus's loader makes."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.ticks.block import Block, side_of_book
from drydock.catalog.bundles.importing.ticks.conversions import BUY, SELL, ConvertedTicks
from drydock.catalog.bundles.importing.ticks.sequences import (
    ADD,
    CLEAR,
    DELETE,
    UPDATE,
    ending_events,
)
from drydock.catalog.formats.books import LAST, SNAPSHOT
from drydock.catalog.formats.columns import DECIMAL, SCALE
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND

Records = npt.NDArray[np.void]

NO_PRICE = 2**63 - 1
BILLIONTH = pa.scalar(Decimal("1e-9"), pa.decimal128(SCALE + 1, SCALE))
# A record starts with its length in words and its type, which are read together as `kind`.
HEADER = "kind:u2 publisher:u2 instrument:u4 ts_event:u8"
RECEIPT = "ts_recv:u8 delta:i4 sequence:u4"
TRADE = f"price:i8 size:u4 action:u1 side:u1 flags:u1 depth:u1 {RECEIPT}"
LEVEL = "bid_px{0}:i8 ask_px{0}:i8 bid_sz{0}:u4 ask_sz{0}:u4 bid_ct{0}:u4 ask_ct{0}:u4"
ORDER = f"order_id:u8 price:i8 size:u4 flags:u1 channel:u1 action:u1 side:u1 {RECEIPT}"
OHLCV = "open:i8 high:i8 low:i8 close:i8 volume:u8"


class DbnSchema(NamedTuple):
    rtype: int
    fields: str
    conversions: Sequence[Callable[[Block, Records], ConvertedTicks]]
    length: int = 0
    """Of a bar, whose record is stamped at its open."""

    @property
    def kind(self) -> int:
        return self.rtype << 8


def layout(schema: DbnSchema, trailing_bytes: int) -> np.dtype[np.void]:
    fields = [word.split(":") for word in f"{HEADER} {schema.fields}".split()]
    return np.dtype([*((name, f"<{kind}") for name, kind in fields), ("", f"V{trailing_bytes}")])


def _prices(block: Block, billionths: npt.NDArray[Any], rounding: bool = True) -> pa.Array:
    """0 where there is none."""
    units = pa.array(np.where(billionths == NO_PRICE, 0, billionths)).cast(pa.decimal128(19, 0))
    return block.measured(pc.multiply(units, BILLIONTH).view(DECIMAL), "price", rounding)


def _sizes(counts: npt.NDArray[Any]) -> pa.Array:
    return pa.array(np.ascontiguousarray(counts)).cast(DECIMAL)


def _coded(letters: npt.NDArray[Any], **codes: int) -> npt.NDArray[np.int8]:
    """-1 for any other letter."""
    table = np.full(256, -1, np.int8)
    table[list(map(ord, codes))] = list(codes.values())
    coded: npt.NDArray[np.int8] = table[letters]
    return coded


def _sides(block: Block, records: Records) -> npt.NDArray[np.int8]:
    sides = _coded(records["side"], B=BUY, A=SELL, N=0)
    block.reject(sides < 0, "its side is not A, B or N")
    return sides


def _trades(block: Block, records: Records) -> ConvertedTicks:
    block.leave_out(records["size"] == 0, "Trades of size 0")
    block.reject(records["price"] == NO_PRICE, "its trade has no price")
    columns = {
        "price": _prices(block, records["price"]),
        "size": _sizes(records["size"]),
        "aggressor_side": _sides(block, records),
        "trade_id": records["sequence"],
    }
    return ConvertedTicks("TradeTick", columns)


def _quotes(block: Block, records: Records) -> ConvertedTicks:
    one_sided = (records["bid_px0"] == NO_PRICE) | (records["ask_px0"] == NO_PRICE)
    block.leave_out(one_sided, "Quotes without a bid or an ask")
    columns = {f"{it}_price": _prices(block, records[f"{it}_px0"]) for it in ("bid", "ask")}
    columns |= {f"{it}_size": _sizes(records[f"{it}_sz0"]) for it in ("bid", "ask")}
    return ConvertedTicks("QuoteTick", columns)


def _depths(block: Block, records: Records) -> ConvertedTicks:
    columns = {name: records[name] for name in ("flags", "sequence")}
    for side in ("bid", "ask"):
        fields = [[records[f"{side}_{it}{n}"] for it in ("px", "sz", "ct")] for n in range(10)]
        levels = [
            {"price": _prices(block, price), "size": _sizes(size), "count": count}
            for price, size, count in fields
        ]
        present = [(price != NO_PRICE) & (size > 0) for price, size, _ in fields]
        columns[f"{side}s"] = side_of_book(levels, present)
    return ConvertedTicks("OrderBookDepth", columns)


def _orders(block: Block, records: Records) -> ConvertedTicks:
    actions = _coded(records["action"], A=ADD, M=UPDATE, C=DELETE, R=CLEAR, T=0, F=0, N=0)
    block.reject(actions < 0, "its action is not one of A, M, C, R, T, F and N")
    flags, priceless = records["flags"], records["price"] == NO_PRICE
    idle = block.good & (actions == 0)
    block.source.tallies["Trades, fills and markers among orders, left out"] += int(idle.sum())
    block.good &= ~idle | (flags & LAST > 0)
    rests = (actions == ADD) | (actions == UPDATE)
    block.reject(rests & (priceless | (records["size"] == 0)), "its order lacks a price or a size")
    prices = _prices(block, records["price"])
    columns = {
        "action": actions,
        "side": _sides(block, records),
        "price": pc.if_else(priceless, None, prices) if priceless.any() else prices,
        "size": _sizes(records["size"]),
        "order_id": records["order_id"],
        "flags": flags,
        "sequence": np.where(flags & SNAPSHOT, 0, records["sequence"]),
        "change": actions > 0,
    }
    return ConvertedTicks("OrderBookDelta", columns, sequencer=ending_events)


def _bars(block: Block, records: Records) -> ConvertedTicks:
    columns = {"volume": _sizes(records["volume"])}
    for name in ("open", "high", "low", "close"):
        block.reject(records[name] == NO_PRICE, f"it has no {name}")
        columns[name] = _prices(block, records[name], rounding=False)
    return ConvertedTicks("Bar", columns)


SCHEMAS = {
    "trades": DbnSchema(0, TRADE, [_trades]),
    "mbp-1": DbnSchema(1, f"{TRADE} {LEVEL.format(0)}", [_quotes]),
    "tbbo": DbnSchema(1, f"{TRADE} {LEVEL.format(0)}", [_quotes, _trades]),
    "mbp-10": DbnSchema(10, " ".join([TRADE, *map(LEVEL.format, range(10))]), [_depths]),
    "mbo": DbnSchema(160, ORDER, [_orders]),
    "ohlcv-1s": DbnSchema(32, OHLCV, [_bars], SECOND),
    "ohlcv-1m": DbnSchema(33, OHLCV, [_bars], MINUTE),
    "ohlcv-1h": DbnSchema(34, OHLCV, [_bars], HOUR),
    "ohlcv-1d": DbnSchema(35, OHLCV, [_bars], DAY),
}
