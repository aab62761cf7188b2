"""The SQLite files beside zipline's bars: its assets, and their splits and dividends."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from drydock.catalog.bundles.importing.bcolz import damaged
from drydock.catalog.bundles.importing.source import Action, Asset
from drydock.catalog.formats.instants import SECOND

EURO_AREA = "AT BE DE ES FI FR GR IE IT LU NL PT"
CURRENCIES = dict.fromkeys(EURO_AREA.split(), "EUR") | {
    "US": "USD",
    "CA": "CAD",
    "CH": "CHF",
    "JP": "JPY",
    "AU": "AUD",
    "HK": "HKD",
    "IN": "INR",
    "CN": "CNY",
    "KR": "KRW",
    "BR": "BRL",
    "SE": "SEK",
    "SG": "SGD",
}
# By table: the kind of action, and the columns of its date and value.
ADJUSTMENTS = {
    "splits": ("split", "effective_date", "ratio"),
    "mergers": ("merger", "effective_date", "ratio"),
    "dividend_payouts": ("dividend", "ex_date", "amount"),
    "stock_dividend_payouts": ("stock_dividend", "ex_date", "ratio"),
}


def assets_file(folder: Path) -> Path | None:
    """The one with the latest schema."""
    return max(folder.glob("assets-*.sqlite"), key=lambda p: (len(p.name), p.name), default=None)


def read_assets(path: Path, venue: str | None, notices: list[str]) -> dict[int, Asset]:
    """By sid, each under the last symbol that it had."""
    exchanges, equities, futures, symbols = _tables(
        path, "exchanges", "equities", "futures_contracts", "equity_symbol_mappings"
    )
    countries = {row["exchange"]: row["country_code"] for row in exchanges}
    latest = {row["sid"]: row["symbol"] for row in sorted(symbols, key=lambda it: it["end_date"])}
    contracts = {row["sid"]: row for row in futures}
    assets: dict[int, Asset] = {}
    taken = set()
    for row in sorted([*equities, *futures], key=lambda it: (it["end_date"], it["sid"]))[::-1]:
        sid, exchange = row["sid"], row["exchange"]
        symbol = row.get("symbol") or latest.get(sid) or f"SID-{sid}"
        home = venue or (exchange or "").replace(".", "")
        if (symbol, home) in taken:
            notices.append(f"{symbol} was used again later, so sid {sid} is {symbol}-{sid}.")
            symbol = f"{symbol}-{sid}"
        taken.add((symbol, home))
        currency = CURRENCIES.get(countries.get(exchange, ""))
        assets[sid] = Asset(symbol, home, currency, contracts.get(sid), "equity")
    return assets


def read_actions(path: Path) -> dict[int, list[Action]]:
    actions = defaultdict(list)
    tables = _tables(path, *ADJUSTMENTS) if path.exists() else []
    for (kind, date, value), rows in zip(ADJUSTMENTS.values(), tables, strict=False):
        for row in rows:
            if row[value] is not None:
                paid = "" if row.get("payment_sid") in (None, row["sid"]) else row["payment_sid"]
                name = f"{kind} of sid {paid}" if paid else kind
                actions[row["sid"]].append(Action(row[date] * SECOND, name, shortest(row[value])))
    return actions


def shortest(number: float) -> str:
    """Zipline stored a float. This is the shortest decimal that it stands for."""
    return f"{Decimal(repr(number)).normalize():f}"


def _tables(path: Path, *names: str) -> list[list[dict[str, Any]]]:
    """A table that this version of zipline lacks is empty."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.row_factory = sqlite3.Row
            present = {row["name"] for row in database.execute("SELECT name FROM sqlite_master")}
            return [
                list(map(dict, database.execute(f"SELECT * FROM {name}")))
                if name in present
                else []
                for name in names
            ]
    except sqlite3.Error as error:
        raise damaged(path, str(error)) from error
