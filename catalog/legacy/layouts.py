"""The directory names that Nautilus has used below `data/`."""

from typing import NamedTuple

from drydock.catalog.formats.families import BY_DIRECTORY, FAMILIES, Family

ANY_INSTRUMENT = "instruments"
OLD_NAMES = {
    "quote_tick": "QuoteTick",
    "trade_tick": "TradeTick",
    "bar": "Bar",
    "order_book_delta": "OrderBookDelta",
    "order_book_depth10": "OrderBookDepth",
    "mark_price_update": "MarkPriceUpdate",
    "index_price_update": "IndexPriceUpdate",
    "funding_rate_update": "FundingRateUpdate",
    "instrument_close": "InstrumentClose",
    "options_contract": "OptionContract",
    "options_spread": "OptionSpread",
}
WITHOUT_SUCCESSOR = {
    "component_state_changed",
    "trading_state_changed",
    "shutdown_system",
    "portfolio_snapshot",
}


class Place(NamedTuple):
    """What a file's directory says about it."""

    family: Family | None
    """None in the directory that holds every instrument class."""

    identifier: str
    """The rest of the path, if any. It has lost characters, so metadata and rows come first."""


def locate(directory: str) -> Place | None:
    """The place of a directory below `data/`, such as `quote_tick/EURUSD.SIM`, if it is known."""
    name, _, identifier = directory.partition("/")
    if name == ANY_INSTRUMENT:
        return Place(None, identifier)
    family = BY_DIRECTORY.get(name) or FAMILIES.get(OLD_NAMES.get(name, ""))
    return Place(family, identifier) if family else None


def why_unknown(directory: str) -> str:
    """The reason to give for a directory that `locate` does not know."""
    name = directory.partition("/")[0]
    if name in WITHOUT_SUCCESSOR:
        return f"Nautilus 2.x catalogs have no {name} type"
    return "not in a directory that Nautilus writes"
