"""What Nautilus's decoders accept. One row that breaks these makes a whole query fail.

Every stored row is held to them. Rows that are new to Nautilus must also meet `constraints`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import DECIMAL, ENUM, LEVELS, TIMESTAMP, whole, words
from drydock.catalog.formats.families import Family, Kind, Precision, measure
from drydock.catalog.formats.fixed_point import LIMITS, Rows, off_step, out_of_range, where
from drydock.catalog.formats.identifiers import BarType

# Each name's position is its code in 1.x files.
ENUM_NAMES: dict[tuple[str, str], tuple[str | None, ...]] = {
    ("TradeTick", "aggressor_side"): ("NO_AGGRESSOR", "BUY", "SELL"),
    ("OrderBookDelta", "action"): (None, "ADD", "UPDATE", "DELETE", "CLEAR"),
    ("OrderBookDelta", "side"): ("NO_ORDER_SIDE", "BUY", "SELL"),
    ("InstrumentClose", "close_type"): (None, "END_OF_SESSION", "CONTRACT_EXPIRED"),
    ("OptionGreeks", "convention"): ("BLACK_SCHOLES", "PRICE_ADJUSTED"),
    ("InstrumentStatus", "action"): (
        *("NONE", "PRE_OPEN", "PRE_CROSS", "QUOTING", "CROSS", "ROTATION", "NEW_PRICE_INDICATION"),
        *("TRADING", "HALT", "PAUSE", "SUSPEND", "PRE_CLOSE", "CLOSE", "POST_CLOSE"),
        *("SHORT_SELL_RESTRICTION_CHANGE", "NOT_AVAILABLE_FOR_TRADING"),
    ),
    ("HyperliquidPublicTrade", "aggressor_side"): ("NO_AGGRESSOR", "BUY", "SELL"),
    ("BSPOrderBookDelta", "action"): (None, "ADD", "UPDATE", "DELETE", "CLEAR"),
    ("BSPOrderBookDelta", "side"): ("NO_ORDER_SIDE", "BUY", "SELL"),
    ("DatabentoImbalance", "side"): ("NO_ORDER_SIDE", "BUY", "SELL"),
    ("DatabentoStatistics", "update_action"): (None, "ADDED", "DELETED"),
    ("DatabentoStatistics", "stat_type"): (
        *(None, "OPENING_PRICE", "INDICATIVE_OPENING_PRICE", "SETTLEMENT_PRICE"),
        *("TRADING_SESSION_LOW_PRICE", "TRADING_SESSION_HIGH_PRICE", "CLEARED_VOLUME"),
        *("LOWEST_OFFER", "HIGHEST_BID", "OPEN_INTEREST", "FIXING_PRICE", "CLOSE_PRICE"),
        *("NET_CHANGE", "VWAP", "VOLATILITY", "DELTA", "UNCROSSING_PRICE", "UPPER_PRICE_LIMIT"),
        *("LOWER_PRICE_LIMIT", "BLOCK_VOLUME", "INDICATIVE_CLOSE_PRICE"),
    ),
}
MANTISSA, EXPONENT = r"[+-]?(\d+\.?\d*|\.\d+)", r"([eE][+-]?\d{1,2})"
DECIMAL_TEXT = rf"^{MANTISSA}{EXPONENT}?$"
INSTRUMENT_PRICES = ("price_increment", "strike_price", "max_price", "min_price")
INSTRUMENT_SIZES = ("size_increment", "multiplier", "lot_size", "max_quantity", "min_quantity")
INSTRUMENT_NUMBERS = {*INSTRUMENT_PRICES, *INSTRUMENT_SIZES, "margin_init", "margin_maint"}
TRADE_ID_BYTES = 36
FUNDING_MINUTES = 65_535


class RowError(DataError):
    """A value that cannot be stored. Rows count from 0, as in pyarrow and pandas."""

    def __init__(self, field: str, row: int, cause: str) -> None:
        super().__init__(f"{field}, row {row}: {cause}. Correct or remove that row in a copy.")
        self.field, self.row, self.cause = field, row, cause

    def at(self, row: int) -> "RowError":
        """The same fault, with its row counted in the whole file rather than in one batch."""
        return RowError(self.field, row, self.cause)


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """For work on a batch that begins at that row of its file."""
    try:
        yield
    except RowError as error:
        raise error.at(first_row + error.row) from None


class Measures(NamedTuple):
    """The prices or sizes of one column, or of one side of a book."""

    field: str
    kind: str
    values: pa.Array
    lists: pa.Array | None = None

    def row(self, index: int) -> int:
        return index if self.lists is None else pc.list_parent_indices(self.lists)[index].as_py()


def measures(table: pa.Table, kinds: Mapping[str, str] | None = None) -> Iterator[Measures]:
    """`kinds` names a custom type's prices and sizes, since its other decimals are neither."""
    for field, column in zip(table.schema, table.columns, strict=True):
        if kinds is not None:
            if field.name in kinds:
                yield Measures(field.name, kinds[field.name], whole(column))
        elif field.type == DECIMAL:
            yield Measures(field.name, measure(field.name), whole(column))
        elif field.type == LEVELS:
            levels = (lists := whole(column)).flatten()
            for kind in Precision._fields:
                yield Measures(f"{field.name}.{kind}", kind, levels.field(kind), lists)


def check_identifier(family: Family, identifier: str) -> None:
    family.path(identifier)
    if family.identity_key == "bar_type":
        bar_type = BarType.parse(identifier)
        if (spelling := bar_type.respelled()) != bar_type:
            raise DataError(f"Nautilus 2.x cannot read {identifier}. Spell it {spelling}.")
        identifier = bar_type.instrument_id
    symbol, _, venue = identifier.rpartition(".")
    if family.identity_key and not (symbol.strip() and venue.strip() and venue.isascii()):
        raise DataError(f"{identifier!r} is not an instrument ID. One reads SYMBOL.VENUE.")


def check_rows(family: Family, table: pa.Table) -> None:
    """Raise a `RowError` for a value, in a table of current types, that Nautilus cannot decode."""
    for field, chunks in zip(family.columns or table.schema, table.columns, strict=True):
        column = whole(chunks)
        if not field.nullable or field.name == "ts_init":
            require_values(field.name, column)
        if field.type == TIMESTAMP:
            require_instants(field.name, column)
        elif field.type == ENUM and (names := ENUM_NAMES.get((family.name, field.name))):
            _check_names(field.name, column, names)
        elif family.kind is Kind.INSTRUMENT and field.name in INSTRUMENT_NUMBERS:
            check_decimal_text(field.name, column)
    if family.kind is Kind.MARKET_DATA:
        check_measures(table)
    if family.name == "TradeTick":
        check_trade_ids(whole(table["trade_id"]))
    elif family.name == "FundingRateUpdate":
        check_decimal_text("rate", whole(table["rate"]))
        minutes = whole(table["interval"])
        too_long = where(pc.greater(minutes, pa.scalar(FUNDING_MINUTES, pa.uint64())))
        reject("interval", minutes, too_long, f"the limit is {FUNDING_MINUTES} minutes")


def check_precision(table: pa.Table, precision: Precision) -> None:
    """Raise a `RowError` for a value with more places than its label, which Nautilus would cut."""
    for column in measures(table):
        digits = getattr(precision, column.kind)
        _reject(column, off_step(column.values, digits), f"the precision is {digits}")


def require_values(field: str, column: pa.Array) -> None:
    if column.null_count:
        reject(field, column, where(column.is_null()), "a value is required")


def require_instants(field: str, column: pa.Array) -> None:
    """Of timestamps, or of the 64-bit integers in which 1.x kept them."""
    if len(column) and words(column).view(np.int64).min() < 0:
        signed = column.view(pa.int64())
        shown = signed if column.type == TIMESTAMP else column
        reject(field, shown, where(pc.less(signed, 0)), "it is not from 1970 to 2262")


def check_decimal_text(field: str, text: pa.Array) -> None:
    wrong = where(pc.invert(pc.match_substring_regex(text, DECIMAL_TEXT)))
    reject(field, text, wrong, "it is not a decimal number")


def reject(field: str, values: pa.Array, rows: Rows, cause: str) -> None:
    """Raise a `RowError` for the first of `rows`, if there are any."""
    _reject(Measures(field, "", values), rows, cause)


def _reject(column: Measures, rows: Rows, cause: str) -> None:
    if len(rows):
        value = column.values[int(rows[0])].as_py()
        shown = "nothing" if value is None else repr(value) if isinstance(value, str) else value
        raise RowError(
            column.field, column.row(int(rows[0])), f"it holds {shown!s:.80}, and {cause}"
        )


def check_measures(table: pa.Table, kinds: Mapping[str, str] | None = None) -> None:
    for column in measures(table, kinds):
        if column.lists is not None and column.values.null_count:
            _reject(column, where(column.values.is_null()), "a value is required")
        least, greatest = LIMITS[column.kind]
        cause = f"a {column.kind} must be from {least:,} to {greatest:,}"
        _reject(column, out_of_range(column.values, column.kind), cause)


def _check_names(field: str, column: pa.Array, names: tuple[str | None, ...]) -> None:
    known = [name for name in names if name]
    if not set(column.dictionary.to_pylist()) <= set(known):
        unknown = pc.invert(pc.is_in(column.cast(pa.string()), pa.array(known)))
        reject(field, column, where(unknown), f"it must be one of {', '.join(known)}")


def check_trade_ids(ids: pa.Array) -> None:
    """Nautilus aborts the whole process on a bad one."""
    if not len(ids):
        return
    offsets = np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, ids.offset * 4)
    lengths = np.diff(offsets)
    if lengths.min() > 0 and lengths.max() <= TRADE_ID_BYTES:
        text = np.frombuffer(ids.buffers()[2], np.int8, offsets[-1] - offsets[0], offsets[0])
        if text.min() > ord(" "):  # As signed bytes, all that is not ASCII is negative.
            return
    plain = pc.match_substring_regex(ids, rf"^[\x01-\x7f]{{1,{TRADE_ID_BYTES}}}$")
    wrong = where(pc.or_(pc.invert(plain), pc.utf8_is_space(ids)))
    reject("trade_id", ids, wrong, f"it must be 1 to {TRADE_ID_BYTES} ASCII characters, not blank")
