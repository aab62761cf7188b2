"""What Nautilus's record decoders accept. Its record queries do not decode, so would not tell."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import JSON, is_text, plain
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import check_trade_ids, reject

_UNSIGNED = r"(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d{1,2})?"
_STRING = r'\s*"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"\s*'
TEXT_LIST = rf"^\s*\[({_STRING}(,{_STRING})*|\s*)\]\s*$"
TEXT_MAP = rf"^\s*\{{({_STRING}:{_STRING}(,{_STRING}:{_STRING})*|\s*)\}}\s*$"

ENUMS = {
    "order_side entry": "BUY SELL",
    "order_type": """
        MARKET LIMIT STOP_MARKET STOP_LIMIT MARKET_TO_LIMIT MARKET_IF_TOUCHED LIMIT_IF_TOUCHED
        TRAILING_STOP_MARKET TRAILING_STOP_LIMIT
    """,
    "time_in_force": "GTC IOC FOK GTD DAY AT_THE_OPEN AT_THE_CLOSE",
    "liquidity_side": "NO_LIQUIDITY_SIDE MAKER TAKER",
    "trigger_type emulation_trigger": """
        NO_TRIGGER DEFAULT LAST_PRICE MARK_PRICE INDEX_PRICE BID_ASK DOUBLE_LAST DOUBLE_BID_ASK
        LAST_OR_BID_ASK MID_POINT
    """,
    "trailing_offset_type": "NO_TRAILING_OFFSET PRICE BASIS_POINTS TICKS PRICE_TIER",
    "contingency_type": "NO_CONTINGENCY OCO OTO OUO",
    "side position_side": "FLAT LONG SHORT",
    "account_type": "CASH MARGIN BETTING WALLET",
    "adjustment_type": "COMMISSION FUNDING",
    "status order_status": """
        INITIALIZED DENIED EMULATED RELEASED SUBMITTED ACCEPTED REJECTED CANCELED EXPIRED TRIGGERED
        PENDING_UPDATE PENDING_CANCEL PARTIALLY_FILLED FILLED VOIDED
    """,
}
MONEY = "commission commission_voided realized_pnl unrealized_pnl pnl_change"
FORMS = {
    """
        price trigger_price activation_price protection_price released_price last_px limit_offset
        trailing_offset avg_px avg_px_open slippage signed_decimal_qty quantity_change
    """: (rf"^[+-]?{_UNSIGNED}$", "a decimal number"),
    "quantity last_qty display_qty filled_qty voided_qty peak_quantity peak_qty": (
        rf"^\+?{_UNSIGNED}$",
        "a decimal number, not negative",
    ),
    MONEY: (rf"^[+-]?{_UNSIGNED} \S+$", "an amount and a currency, such as 1.50 USD"),
    "event_id report_id init_id": (
        r"(?i)^[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}$",
        "a version 4 UUID",
    ),
    "trader_id account_id": ("-", "two parts with a hyphen between"),
    "strategy_id": ("-|^EXTERNAL$", "two parts with a hyphen between"),
    "client_order_id venue_order_id": (r"^\s*[!-~][\x00-\x7f]*$", "ASCII text, not blank"),
    "position_id": (r"\S", "more than blank"),
    "tags linked_order_ids commissions": (TEXT_LIST, "a JSON list of strings"),
    "info exec_algorithm_params": (TEXT_MAP, "a JSON object of strings"),
    **{
        columns: (f"(?i)^({'|'.join(names.split())})$", f"one of {', '.join(names.split())}")
        for columns, names in ENUMS.items()
    },
}
RULES = {column: rule for columns, rule in FORMS.items() for column in columns.split()}
UNRULED = {("AccountState", "info"), ("OrderStatusReport", "order_side")}


def check_records(family: str, records: pa.Table) -> None:
    """Raise a `RowError` for a value that Nautilus cannot decode."""
    for field, column in zip(records.schema, records.columns, strict=True):
        name = field.name
        if not is_text(field.type) or column.null_count == len(column):
            continue
        text = plain(column)
        if name in RULES and (family, name) not in UNRULED:
            pattern, form = RULES[name]
            wrong = where(pc.invert(pc.match_substring_regex(text, pattern)))
            reject(name, text, wrong, f"it must be {form}")
        elif name == "trade_id":
            check_trade_ids(text)
        elif field.type == JSON:
            _check_json(name, text)


def _check_json(name: str, text: pa.Array) -> None:
    for document in pc.unique(text).drop_null().to_pylist():
        try:
            valid = isinstance(json.loads(document), dict if name == "info" else dict | list)
        except (ValueError, RecursionError):
            valid = False
        if not valid:
            reject(name, text, where(pc.equal(text, document)), "it must be a JSON object or list")
