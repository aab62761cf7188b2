"""What 1.x meant by its codes and names, stated a second time for verification.

The converter has tables of its own. Never derive one from the other: a slip would then pass.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import mismatch, row_hashes
from drydock.catalog.formats.columns import is_text

BOOK_ACTIONS = {"ADD": 1, "CLEAR": 4, "DELETE": 3, "UPDATE": 2}
MARKET_STATES = {
    "CLOSE": 12,
    "CROSS": 4,
    "HALT": 8,
    "NEW_PRICE_INDICATION": 6,
    "NONE": 0,
    "NOT_AVAILABLE_FOR_TRADING": 15,
    "PAUSE": 9,
    "POST_CLOSE": 13,
    "PRE_CLOSE": 11,
    "PRE_CROSS": 2,
    "PRE_OPEN": 1,
    "QUOTING": 3,
    "ROTATION": 5,
    "SHORT_SELL_RESTRICTION_CHANGE": 14,
    "SUSPEND": 10,
    "TRADING": 7,
}
STATISTICS = {
    "BLOCK_VOLUME": 19,
    "CLEARED_VOLUME": 6,
    "CLOSE_PRICE": 11,
    "DELTA": 15,
    "FIXING_PRICE": 10,
    "HIGHEST_BID": 8,
    "INDICATIVE_CLOSE_PRICE": 20,
    "INDICATIVE_OPENING_PRICE": 2,
    "LOWER_PRICE_LIMIT": 18,
    "LOWEST_OFFER": 7,
    "NET_CHANGE": 12,
    "OPENING_PRICE": 1,
    "OPEN_INTEREST": 9,
    "SETTLEMENT_PRICE": 3,
    "TRADING_SESSION_HIGH_PRICE": 5,
    "TRADING_SESSION_LOW_PRICE": 4,
    "UNCROSSING_PRICE": 16,
    "UPPER_PRICE_LIMIT": 17,
    "VOLATILITY": 14,
    "VWAP": 13,
}
CODES = {
    "action": BOOK_ACTIONS,
    "aggressor_side": {"BUY": 1, "NO_AGGRESSOR": 0, "SELL": 2},
    "close_type": {"CONTRACT_EXPIRED": 2, "END_OF_SESSION": 1},
    "convention": {"BLACK_SCHOLES": 0, "PRICE_ADJUSTED": 1},
    "side": {"BUY": 1, "NO_ORDER_SIDE": 0, "SELL": 2},
    "stat_type": STATISTICS,
    "update_action": {"ADDED": 1, "DELETED": 2},
}
LATER_COLUMNS = {
    "ask": "ask_price",
    "bid": "bid_price",
    "duration_ns": "duration",
    "halt_reason": "reason",
    "kind": "option_kind",
    "native_symbol": "raw_symbol",
    "peak_qty": "peak_quantity",
    "reported": "is_reported",
    "status": "action",
    "tick_scheme_name": "tick_scheme",
    "trading_session": "trading_event",
}
LATER_WORDS = {
    "BETTING": "ALTERNATIVE",
    "BOND": "DEBT",
    "BUYER": "BUY",
    "CLOSED": "CLOSE",
    "CRYPTO": "CRYPTOCURRENCY",
    "ENERGY": "COMMODITY",
    "LAST_TRADE": "LAST_PRICE",
    "METAL": "COMMODITY",
    "NONE": "NO_AGGRESSOR",
    "OPEN": "TRADING",
    "REOPEN": "TRADING",
    "SELLER": "SELL",
    "SPORTS_BETTING": "ALTERNATIVE",
    "UNKNOWN": "NO_AGGRESSOR",
}
MILLISECONDS = {
    "MILLISECOND": 1,
    "SECOND": 1000,
    "MINUTE": 60_000,
    "HOUR": 3_600_000,
    "DAY": 86_400_000,
}
MONTHS = {"MONTH": 1, "YEAR": 12}


def names_by_code(family: str, column: str) -> list[str]:
    """Empty for a code that has no name."""
    is_status = (family, column) == ("InstrumentStatus", "action")
    names = {code: name for name, code in (MARKET_STATES if is_status else CODES[column]).items()}
    return [names.get(code, "") for code in range(max(names) + 1)]


def source_column(current: str, source: pa.Schema) -> str | None:
    former = (old for old, new in LATER_COLUMNS.items() if new == current)
    return next((name for name in (current, *former) if name in source.names), None)


def price_or_size(column: str) -> str:
    return "size" if column.endswith(("size", "qty", "quantity", "volume")) else "price"


def require_same_words(name: str, before: pa.Array, after: pa.Array) -> None:
    """Checksums trust a respelling, so a single word may only become itself or its successor."""
    if not (is_text(before.type) or pa.types.is_binary(before.type)) or after.type != pa.string():
        return
    changed = np.flatnonzero(row_hashes(before) != row_hashes(after))
    pairs = pa.table({"old": before.take(changed).cast(pa.string()), "new": after.take(changed)})
    pairs = pairs.filter(pc.match_substring_regex(pairs["old"], '^"?[A-Za-z_]+"?$'))
    for pair in pairs.group_by(["old", "new"], use_threads=False).aggregate([]).to_pylist():
        old, new = (word and word.strip('"[]').upper() for word in (pair["old"], pair["new"]))
        if new not in (old, LATER_WORDS.get(old, old)) and (new or old not in ("NULL", "NONE")):
            raise mismatch(f"{pair['old']} in {name} became {pair['new']}")


def require_same_bars(before: str, after: str) -> None:
    """A bar type may be respelled only in units of the same length."""

    def length(spec: re.Match[str]) -> str:
        step, unit = int(spec[1]), spec[2]
        if unit in MONTHS:
            return f"{step * MONTHS[unit]} months"
        return f"{step * MILLISECONDS[unit]} ms" if unit in MILLISECONDS else f"{step} {unit}"

    if len({re.sub(r"(\d+)-([A-Z]+)", length, text) for text in (before, after)}) > 1:
        raise mismatch(f"the bar type {before} became {after}")
