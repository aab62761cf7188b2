"""What Nautilus's constructors demand, beyond what its decoders do.

Rows that users write or import must meet it. Rows that Nautilus itself stored are kept as they are.
"""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, SCALE, Mask, true_rows, whole
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.fixed_point import LIMITS, where
from drydock.catalog.formats.record_rules import check_records
from drydock.catalog.formats.rules import (
    DECIMAL_TEXT,
    INSTRUMENT_PRICES,
    INSTRUMENT_SIZES,
    RowError,
    check_rows,
    measures,
    reject,
    require_values,
)

POSITIVE = ("price_increment", "size_increment", "multiplier", "lot_size", "strike_price")
ASCII_NAMES = ("underlying", "exchange", "isin", "strategy_type")
NAMES = ("raw_symbol", "currency", "base_currency", "quote_currency", "settlement_currency")
CHOICES = {
    "asset_class": ("FX", "EQUITY", "COMMODITY", "DEBT", "INDEX", "CRYPTOCURRENCY", "ALTERNATIVE"),
    "option_kind": ("CALL", "PUT"),
}
# By the name that reports give it: a column, and the others that it cannot be beyond.
BAR_RULES = {
    "high below another price": ("high", "below", ("open", "low", "close")),
    "low above the open or close": ("low", "above", ("open", "close")),
}


def check_new_rows(family: Family, table: pa.Table) -> None:
    """Raise a `RowError` for a row that Nautilus could not decode, or could not have made."""
    check_rows(family, table)
    if family.kind is Kind.INSTRUMENT:
        _check_instruments(table)
    elif family.kind is Kind.RECORD:
        check_records(family.name, table)
    elif family.name == "Bar":
        for name, side, others in BAR_RULES.values():
            for other in others:
                wrong = np.flatnonzero(_beyond(table, name, side, other))
                reject(name, whole(table[name]), wrong, f"it cannot be {side} the {other}")
    elif family.name == "TradeTick":
        sizes = whole(table["size"])
        reject("size", sizes, where(_is_zero(sizes)), "a trade's size must be positive")
    elif family.name == "OrderBookDelta":
        sizes = whole(table["size"])
        rests = pc.is_in(whole(table["action"]), pa.array(["ADD", "UPDATE"]))
        wrong = where(pc.and_(rests, _is_zero(sizes).fill_null(True)))
        reject("size", sizes, wrong, "an ADD or UPDATE must have a positive size")
        prices = whole(table["price"])
        reject("price", prices, where(pc.and_(rests, prices.is_null())), "an order needs a price")
    elif family.labelled == ("price",):  # A null would read back as the undefined price.
        require_values(table.column_names[0], whole(table[0]))
    elif family.name == "OrderBookDepth":
        for column in measures(table):
            if column.kind == "size" and len(empty := where(_is_zero(column.values))):
                cause = "it holds 0, and Nautilus drops a level that has no size"
                raise RowError(column.field, column.row(int(empty[0])), cause)


def broken_rules(bars: pa.Table) -> dict[str, Mask]:
    """For each rule by which Nautilus rejects a bar, the rows that break it. Floats will do."""
    broken = {
        rule: np.logical_or.reduce([_beyond(bars, name, side, other) for other in others])
        for rule, (name, side, others) in BAR_RULES.items()
    }
    negative = pc.less(bars["volume"], pa.scalar(0, bars["volume"].type))
    return broken | {"negative volume": true_rows(negative)}


def _beyond(bars: pa.Table, name: str, side: str, other: str) -> Mask:
    return true_rows((pc.less if side == "below" else pc.greater)(bars[name], bars[other]))


def _is_zero(sizes: pa.Array) -> pa.Array:
    return pc.equal(sizes, pa.scalar(Decimal(0), DECIMAL))


def _check_instruments(table: pa.Table) -> None:
    for name in {"max_notional", "min_notional"}.intersection(table.column_names):
        money = pc.match_substring_regex(whole(table[name]), DECIMAL_TEXT[:-1] + r" \S+$")
        reject(name, whole(table[name]), where(pc.invert(money)), "money reads 10.00 USD")
    untimed = [field.name for field in table.schema if not pa.types.is_timestamp(field.type)]
    for row, values in enumerate(table.select(untimed).to_pylist()):
        present = {name: value for name, value in values.items() if value is not None}
        for name, cause in _instrument_faults(present):
            raise RowError(name, row, f"it holds {present[name]!r:.80}, and {cause}")


def _instrument_faults(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for kind, names in (("price", INSTRUMENT_PRICES), ("size", INSTRUMENT_SIZES)):
        least, greatest = LIMITS[kind]
        for name in filter(row.__contains__, names):
            if name in POSITIVE and Decimal(row[name]) <= 0:
                yield name, "it must be positive"
            if not least <= Decimal(row[name]) <= greatest or _places(row[name]) > SCALE:
                yield name, f"it must be from {least:,} to {greatest:,}, to {SCALE} places"
        step, places = f"{kind}_increment", row.get(f"{kind}_precision")
        if step in row and _places(row[step]) != places:
            yield step, f"it must have {places} decimal places, as {kind}_precision says"
    for name in filter(row.__contains__, (*NAMES, *ASCII_NAMES)):
        if not row[name].strip():
            yield name, "it cannot be blank"
        if name in ASCII_NAMES and not row[name].isascii():
            yield name, "it must be ASCII"
    for name, choices in CHOICES.items():
        if name in row and row[name].upper() not in choices:
            yield name, f"it must be one of {', '.join(choices)}"
    if "info" in row and not isinstance(json.loads(row["info"]), dict):
        yield "info", "it must be a JSON object"


def _places(number: str) -> int:
    return max(0, -int(Decimal(number).as_tuple().exponent))
