"""The adapters' custom types whose columns changed between 1.x and 2.x."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, columns, is_text, words
from drydock.catalog.formats.families import custom_family
from drydock.catalog.formats.rules import reject
from drydock.catalog.formats.schemas import TIMES
from drydock.catalog.legacy.adjustments import JSON_STRING
from drydock.catalog.legacy.casts import is_bytes
from drydock.catalog.legacy.custom import described
from drydock.catalog.legacy.market_data import CURRENT_SIDES
from drydock.catalog.legacy.raws import is_raw, to_decimals
from drydock.catalog.legacy.second_reading import reread_decimals
from drydock.catalog.legacy.shape import Derived, Labels, Shape, SourceRows

# Odds run from 1 to 1,000, so a raw is at most 1e12 at scale 9, and at least 1e16 at scale 16.
LEAST_WIDE_ODDS = 10**14


def _is_legacy_number(kind: pa.DataType) -> bool:
    return is_raw(kind) or is_text(kind) or is_bytes(kind)


def _shape(
    name: str, notation: str, labels: Labels | None, marker: str, **differences: object
) -> Shape:
    """`marker` is a column that is a decimal in current files."""
    family = custom_family(name)
    return Shape(
        family,
        columns=columns(notation).with_metadata({"type_name": name}),
        labels=labels,
        requires={marker: _is_legacy_number},
        defaults={"data_type": described(family)},
        **differences,  # type: ignore[arg-type]
    )


def _measures(prices: str, sizes: str) -> dict[str, str]:
    return dict.fromkeys(prices.split(), "price") | dict.fromkeys(sizes.split(), "size")


def _at_scale_16(raws: pa.Array, _: str) -> pa.Array:
    return raws.cast(pa.decimal128(38, 0)).view(DECIMAL)


def _bsp_number(
    name: str, at_scale_9: Callable[[pa.Array, str], pa.Array], batch: SourceRows
) -> pa.Array:
    """A 64-bit raw at the scale of the build that wrote it, which only the odds can show."""
    odds, sizes, raws = batch.column("price"), batch.column("size"), batch.column(name)
    unknowable = np.flatnonzero((words(odds) == 0) & (words(sizes) != 0))
    reject("size", sizes, unknowable, "with a price of 0 nothing shows its scale")
    wide = pc.greater_equal(odds, pa.scalar(LEAST_WIDE_ODDS, odds.type))
    return pc.if_else(wide, _at_scale_16(raws, name), at_scale_9(raws, name).view(DECIMAL))


def _bsp(name: str) -> Derived:
    return Derived(
        [name],
        partial(_bsp_number, name, to_decimals),
        partial(_bsp_number, name, reread_decimals),
    )


SHAPES = [
    _shape(
        "BinanceBar",
        f"""
            open:decimal? high:decimal? low:decimal? close:decimal? volume:decimal?
            quote_volume:decimal count:uint64 taker_buy_base_volume:decimal
            taker_buy_quote_volume:decimal {TIMES}
        """,
        Labels(_measures("open high low close", "volume"), "bar_type"),
        "open",
    ),
    _shape(
        "DatabentoImbalance",
        """
            ref_price:decimal cont_book_clr_price:decimal auct_interest_clr_price:decimal
            paired_qty:decimal total_imbalance_qty:decimal side:enum significant_imbalance:int8
            ts_event:time ts_recv:time ts_init:time
        """,
        Labels(
            _measures(
                "ref_price cont_book_clr_price auct_interest_clr_price",
                "paired_qty total_imbalance_qty",
            ),
            "instrument_id",
        ),
        "ref_price",
    ),
    _shape(
        "DatabentoStatistics",
        """
            stat_type:enum update_action:enum price:decimal? quantity:decimal? channel_id:uint16
            stat_flags:uint8 sequence:uint32 ts_ref:time ts_in_delta:int32 ts_event:time
            ts_recv:time ts_init:time
        """,
        Labels(_measures("price", "quantity"), "instrument_id"),
        "price",
    ),
    _shape(
        "HyperliquidOpenInterest",
        f"instrument_id open_interest:decimal {TIMES} data_type",
        None,
        "open_interest",
        adjusted={"open_interest": [JSON_STRING]},
    ),
    _shape(
        "HyperliquidPublicTrade",
        f"""
            instrument_id price:decimal? size:decimal? aggressor_side:enum trade_id buyer seller
            hash {TIMES} data_type
        """,
        Labels(_measures("price", "size"), fixed={"price_kind": "price", "size_kind": "quantity"}),
        "price",
        adjusted={
            "price": [JSON_STRING],
            "size": [JSON_STRING],
            "aggressor_side": [JSON_STRING, CURRENT_SIDES],
        },
    ),
    Shape(
        custom_family("BSPOrderBookDelta"),
        columns=columns(
            "action:enum side:enum price:decimal? size:decimal? order_id:uint64 flags:uint8 "
            + TIMES
        ).with_metadata({"type_name": "BSPOrderBookDelta"}),
        labels=Labels(_measures("price", "size"), "instrument_id"),
        requires={
            "price": lambda kind: kind == pa.int64(),
            "size": lambda kind: kind == pa.uint64(),
        },
        derived={"price": _bsp("price"), "size": _bsp("size")},
    ),
]
