"""What the columns of a file of ticks hold: each vendor's layout, and the names for any other."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from drydock.catalog.bundles.importing.csv_exports import SMALL_CHANGE, plain_name, stated_power
from drydock.catalog.bundles.importing.csv_header import columns_by_role, table_width
from drydock.catalog.bundles.importing.csv_layout import (
    HEAD_LINES,
    PADDING,
    SEPARATORS,
    CsvLayout,
    first_lines,
    split_lines,
)
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.errors import DataError
from drydock.catalog.formats.intervals import Interval

# Each role's names, in lower case and without spaces or punctuation.
_NAMES = {
    "date": "date day tradedate",
    "time": "time",
    "timestamp": "timestamp datetime tsevent transacttime transactiontime calctime",
    "ts_init": "tsinit localtimestamp",
    "symbol": "symbol ticker",
    "price": "price",
    "size": "size amount qty quantity volume",
    "side": "side aggressorside",
    "buyer_is_maker": "buyerismaker isbuyermaker",
    "trade_id": "tradeid id aggtradeid trdmatchid",
    "bid_price": "bidprice bid bestbidprice",
    "ask_price": "askprice ask bestaskprice",
    "bid_size": "bidsize bidamount bidqty bidvolume bestbidqty",
    "ask_size": "asksize askamount askqty askvolume bestaskqty",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
TIME_ROLES = ("timestamp", "date", "time", "ts_init")
NAME_THEM = "Name each in order, with - to skip one: --columns timestamp,price,size,side,-,trade_id"
BINANCE_NAME = re.compile(r"([A-Z0-9_]+)-(\w+)-\d{4}-\d\d.*")
DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d-\d\d)(-\d\d)?(?!\d)")


@dataclass(frozen=True)
class TickLayout:
    content: str
    """Which of `conversions.CONVERSIONS` makes its rows."""

    header: str = ""
    """The columns in order, as `name` or, where its name does not give its role, `name=role`."""

    vendor: str | None = None
    market: str | None = None
    """As in `Asset.market`, where the layout shows it."""

    headless: str | None = None
    """The kind that a Binance file's name gives, by which it is known without a header."""

    @property
    def names(self) -> list[str]:
        return [word.partition("=")[0] for word in self.header.split()]

    @property
    def columns(self) -> dict[str, int]:
        roles = (word.partition("=")[2] or role_of(word) for word in self.header.split())
        return {role: index for index, role in enumerate(roles) if role}


def _tardis(content: str, header: str) -> TickLayout:
    start = "exchange=exchange symbol timestamp local_timestamp"
    return TickLayout(content, f"{start} {header}", "tardis")


def _binance(content: str, header: str, market: str, kind: str | None = None) -> TickLayout:
    return TickLayout(content, header, "binance", market, kind)


def _levels(count: int) -> str:
    return " ".join(
        f"{side}s[{level}].{name}={side}_{role}_{level}"
        for level in range(count)
        for side in ("ask", "bid")
        for name, role in (("price", "price"), ("amount", "size"))
    )


_TRADES = "id price qty {}_qty time is_buyer_maker"
_AGGREGATES = (
    "agg_trade_id price quantity first_trade_id last_trade_id transact_time is_buyer_maker"
)
_TICKER = (
    "funding_timestamp=next_funding funding_rate=rate predicted_funding_rate open_interest "
    "last_price index_price=index mark_price=mark"
)
_BEST = (
    "update_id=turn best_bid_price best_bid_qty best_ask_price best_ask_qty transaction_time "
    "event_time=ts_init"
)
_DEPTH = (
    "symbol timestamp first_update_id last_update_id=sequence side update_type=is_snapshot "
    "price qty pu"
)
_FUNDING = "calc_time funding_interval_hours=hours last_funding_rate=rate"
VENDOR_LAYOUTS = (
    _tardis("trades", "id side price amount"),
    _tardis("quotes", "ask_amount ask_price bid_price bid_amount"),
    _tardis("deltas", "is_snapshot=is_snapshot side price amount"),
    _tardis("depths", _levels(5)),
    _tardis("depths", _levels(25)),
    _tardis("funding", _TICKER),
    _binance("trades", _TRADES.format("quote") + " is_best_match", "binance", "trades"),
    _binance("trades", _AGGREGATES + " is_best_match", "binance", "aggTrades"),
    _binance("trades", _TRADES.format("quote"), "binance-futures", "trades"),
    _binance("trades", _TRADES.format("base"), "binance-futures"),
    _binance("trades", _AGGREGATES, "binance-futures", "aggTrades"),
    _binance("quotes", _BEST, "binance-futures", "bookTicker"),
    _binance("funding", _FUNDING, "binance-futures", "fundingRate"),
    _binance("deltas", _DEPTH, "binance-futures"),
)
_BY_HEADER = {tuple(layout.names): layout for layout in VENDOR_LAYOUTS}
_BY_KIND = {(it.headless, len(it.names)): it for it in VENDOR_LAYOUTS if it.headless}
SPOT_ROW = re.compile(r"(?i)\d+,[\d.]+,[\d.]+,([\d.]+|\d+,\d+),\d{13,16}(,(true|false)){2}\s*")


def role_of(name: str) -> str | None:
    return ROLES.get(plain_name(name))


def content_of(names: Sequence[str]) -> str | None:
    """Whether columns of these names are of trades or of quotes. Bars are neither."""
    roles = set(map(role_of, names))
    if any(re.match(r"(?i)\W*(open|high|low)(?![a-z_ ]*interest)", name) for name in names):
        return None
    if roles >= {"bid_price", "ask_price"}:
        return "quotes"
    return "trades" if roles >= {"price", "size"} else None


def columns_of(path: Path, names: Sequence[str], given: bool) -> dict[str, int]:
    columns = columns_by_role(path, names, map(role_of, names), _NAMES if given else None)
    for name in (names[index] for index in columns.values()):
        if SMALL_CHANGE.search(name) or stated_power(name):
            raise DataError(
                f"{path}: {name!r} states a unit that may not be the instrument's. "
                "Pass --columns, naming each column, to take the values as they are written."
            )
    if not columns.keys() & TIME_ROLES:
        raise DataError(f"{path}: no column is named as a date or time. {NAME_THEM}")
    if columns.keys() >= {"price", "bid_price", "ask_price"}:
        raise DataError(f"{path}: it has both trades and quotes. Choose one. {NAME_THEM}")
    return columns


def find_layout(path: Path, options: ImportOptions) -> tuple[TickLayout, CsvLayout] | None:
    """None for a file that is not of ticks."""
    lines = first_lines(path, options.encoding)
    cells = [[it.strip(PADDING) for it in re.split(f"[{SEPARATORS}]", line)] for line in lines]
    given = options.columns.split(",") if options.columns else None
    if not given and (known := _vendor_layout(path, lines[0], cells[0])):
        layout, above = known
        width, separator = len(layout.names), _separator(lines[0])
        return layout, CsvLayout(path, layout.columns, options.encoding, separator, above, width)

    header = next((i for i, row in enumerate(cells) if content_of(row)), None)
    if (content := content_of(given or ([] if header is None else cells[header]))) is None:
        if given and content_of([*given, "size", "ask"]):
            columns_of(path, given, given=True)
            raise DataError("--columns must name a price and a size, or a bid and an ask.")
        return None
    if {"rtype", "publisher_id"} <= set(cells[0]):
        raise DataError(
            f"{path}: Databento's CSV may count prices in billionths, and mix orders with trades. "
            "Download these ticks as DBN, with their definitions."
        )
    below = range(0 if header is None else header + 1, len(lines))
    # Until the rows come titles, which are narrower, and units, which have no number.
    narrowest = len(given or ()) if header is None else 0
    first = next(
        (i for i in below if sum(map(_has_digits, cells[i])) > (len(cells[i]) < narrowest)), None
    )
    if first is None:
        raise DataError(f"{path}: none of its first {HEAD_LINES} lines is a row. Export it again.")
    separator = _separator(lines[first if header is None else header])
    rows = split_lines(lines, separator)
    names = given or rows[header or 0]
    columns = columns_of(path, names, bool(given))
    width = table_width(path, rows, first, names, columns, bool(given))
    return TickLayout(content), CsvLayout(path, columns, options.encoding, separator, first, width)


def period_in_name(path: Path) -> Interval | None:
    """The UTC day or month that a vendor's file is named for."""
    with suppress(ValueError):
        if len(dates := DATE_IN_NAME.findall(path.name)) == 1:
            first = np.datetime64("".join(dates[0]))
            step = np.timedelta64(1, "D" if dates[0][1] else "M")
            start, end = np.array([first, first + step], "datetime64[ns]").astype(np.int64).tolist()
            return Interval(start, end - 1)
    return None


def _vendor_layout(path: Path, line: str, cells: Sequence[str]) -> tuple[TickLayout, int] | None:
    if layout := _BY_HEADER.get(tuple(cell.lower() for cell in cells)):
        return layout, 1
    kind = named[2] if (named := BINANCE_NAME.fullmatch(path.name)) else None
    if SPOT_ROW.fullmatch(line[:500]):
        kind = "trades" if len(cells) == 7 else "aggTrades"
    if (layout := _BY_KIND.get((kind or "", len(cells)))) and cells[0].isdigit():
        return layout, 0
    if cells[:4] == ["exchange", "symbol", "timestamp", "local_timestamp"]:
        raise DataError(f"{path}: this kind of Tardis file is not imported. Move it away.")
    return None


def _separator(line: str) -> str:
    """A comma may be a decimal mark, so it comes last."""
    return next((it for it in SEPARATORS if it in re.sub(r'"[^"]*"', "", line)), ",")


def _has_digits(cell: str) -> bool:
    return bool(re.match(r"[-+$€£.]*\d", cell))
