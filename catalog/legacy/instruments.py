"""The legacy shapes of the 18 instrument classes.

Where a writer left a field out, the default is what its own reader supplied.
"""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import INSTRUMENT_FAMILIES
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.legacy.adjustments import JSON_NULL, UPPER_CASE, on_text, respelling
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import as_text
from drydock.catalog.legacy.shape import Adjustment, Derived, Shape, SourceRows


def _within_range(expiries: pa.Array) -> pa.Array:
    if expiries.type != pa.uint64():
        return expiries
    return pc.min_element_wise(expiries, pa.scalar(LAST_INSTANT, pa.uint64()), skip_nulls=False)


def _symbol(batch: SourceRows) -> pa.Array:
    return pc.replace_substring_regex(as_text("id", batch.column("id")), r"\.[^.]*$", "")


def least_step(digits: int | None) -> str:
    return format(Decimal(1).scaleb(-(digits or 0)), "f")


def _least_step(batch: SourceRows) -> pa.Array:
    return pa.array(map(least_step, batch.column("price_precision").to_pylist()))


def _least_stake(batch: SourceRows) -> pa.Array:
    """A penny. Nautilus 2.x refuses a step that has not exactly the places of its precision."""
    precisions = (digits or 0 for digits in batch.column("size_precision").to_pylist())
    return pa.array([least_step(min(it, 2)) + "0" * (it - 2) for it in precisions])


ISO_DATE = Adjustment(on_text(lambda text: cast_exactly("a date", text, TIMESTAMP)))
FORMER_ASSET_CLASSES = {
    **dict.fromkeys(("METAL", "ENERGY"), "COMMODITY"),
    **dict.fromkeys(("BETTING", "SPORTS_BETTING"), "ALTERNATIVE"),
    "BOND": "DEBT",
    "CRYPTO": "CRYPTOCURRENCY",
}
ADJUSTED = {
    "info": [JSON_NULL],
    "asset_class": [UPPER_CASE, respelling(FORMER_ASSET_CLASSES)],
    "kind": [UPPER_CASE],
    "option_kind": [UPPER_CASE],
    "expiration_ns": [Adjustment(_within_range, Altered.CLAMPED, "to the greatest timestamp")],
    "event_open_date": [ISO_DATE],
    "market_start_time": [ISO_DATE],
}
EVERY_CLASS: dict[str, object] = {
    "margin_init": "0",
    "margin_maint": "0",
    "multiplier": "1",
    "raw_symbol": Derived(["id"], _symbol),
}
BY_CLASS: dict[str, dict[str, object]] = {
    "BettingInstrument": {
        "price_increment": Derived(["price_precision"], _least_step),
        "size_increment": Derived(["size_precision"], _least_stake),
        "margin_init": "1",
        "margin_maint": "1",
    },
    **{
        name: {"min_quantity": "1"}
        for name in ("FuturesContract", "FuturesSpread", "OptionContract", "OptionSpread")
    },
    **{name: {"lot_size": "1"} for name in ("CryptoPerpetual", "CryptoOption")},
    "CryptoFuture": {"lot_size": "1", "is_inverse": False},
}

SHAPES = [
    Shape(
        family,
        renamed={
            "raw_symbol": "native_symbol",
            "tick_scheme": "tick_scheme_name",
            "option_kind": "kind",
        },
        adjusted=ADJUSTED,
        defaults=EVERY_CLASS | BY_CLASS.get(family.name, {}),
    )
    for family in INSTRUMENT_FAMILIES
]
