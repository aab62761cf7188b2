"""The legacy shapes of market data other than depths."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.rules import EXPONENT, MANTISSA
from drydock.catalog.legacy.adjustments import JSON_STRING, on_matching, on_text, respelling
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.shape import Adjustment, Shape


def _current_sides(sides: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(sides, "^(BUY|SELL)ER$", r"\1")


# Only rates below 0.000001 are written with an exponent, and few of those are distinct.
PLAIN_RATE = Adjustment(
    on_matching(rf"^{MANTISSA}{EXPONENT}$", lambda rate: format(Decimal(rate), "f")),
    Altered.RESPELLED,
    "without an exponent",
)
CURRENT_SIDES = Adjustment(on_text(_current_sides), Altered.RESPELLED, "as BUY or SELL")
NO_SIDE = respelling({"UNKNOWN": "NO_AGGRESSOR", "NONE": "NO_AGGRESSOR"})

SHAPES = [
    Shape(FAMILIES["QuoteTick"], renamed={"bid_price": "bid", "ask_price": "ask"}),
    Shape(FAMILIES["TradeTick"], adjusted={"aggressor_side": [CURRENT_SIDES, NO_SIDE]}),
    Shape(FAMILIES["Bar"]),
    Shape(FAMILIES["OrderBookDelta"], defaults={"flags": 0, "sequence": 0}),
    Shape(FAMILIES["MarkPriceUpdate"]),
    Shape(FAMILIES["IndexPriceUpdate"]),
    Shape(FAMILIES["FundingRateUpdate"], adjusted={"rate": [JSON_STRING, PLAIN_RATE]}),
    Shape(FAMILIES["InstrumentStatus"]),
    Shape(FAMILIES["InstrumentClose"]),
    Shape(FAMILIES["OptionGreeks"], defaults={"convention": "BLACK_SCHOLES"}),
]
