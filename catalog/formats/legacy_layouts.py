"""The directory names that Nautilus has used below `data/`."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.families import (
    BY_DIRECTORY,
    CUSTOM,
    FAMILIES,
    Family,
    Kind,
    custom_family,
)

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
CUSTOM_PREFIXES = ("custom_", "genericdata_")
# The Cython writer gave no prefix to a subclass of a built-in type.
UNPREFIXED = {"binance_bar": "BinanceBar", "bsp_order_book_delta": "BSPOrderBookDelta"}


class Place(NamedTuple):
    """What a file's directory says about it."""

    family: Family | None
    """None in the directory that holds every instrument class."""

    identifier: str
    """The rest of the path, if any. It has lost characters, so metadata and rows come first."""

    snake_case: bool = False
    """Whether it is a custom type's directory as the Cython writer named it."""

    def holds(self, wanted: Family) -> bool:
        if self.family is None:
            return wanted.kind is Kind.INSTRUMENT
        if self.family.kind is wanted.kind is Kind.CUSTOM:
            return same_letters(self.family.name, wanted.name)
        return self.family == wanted


def _require_named_alike(type_name: str, *directories: str) -> None:
    """A second opinion on the tables of directories: some types have the very same columns."""
    for directory in directories:
        if not all(word.rstrip("s10") in type_name.lower() for word in directory.split("_")):
            raise mismatch(f"the directory {directory} was taken for that of {type_name}")


def locate(directory: str, type_name: str | None = None) -> Place | None:
    """The place of a directory below `data/`, such as `quote_tick/EURUSD.SIM`, if it is known.

    With a `type_name`, a directory that is not known is taken to hold that custom type.
    """
    name, _, identifier = directory.partition("/")
    if name == ANY_INSTRUMENT:
        return Place(None, identifier)
    if family := BY_DIRECTORY.get(name) or FAMILIES.get(OLD_NAMES.get(name, "")):
        _require_named_alike(family.name, name, family.directory)
        return Place(family, identifier)
    if name == CUSTOM:
        name, _, identifier = identifier.partition("/")
        return Place(custom_family(unquote(name)), identifier) if name else None
    if implied := UNPREFIXED.get(name):
        _require_named_alike(implied, name)
    if name.startswith(CUSTOM_PREFIXES):
        words = name.split("_")[1:]
        implied = "".join(word[:1].upper() + word[1:] for word in words)
    implied = implied or type_name
    return Place(custom_family(implied), identifier, snake_case=True) if implied else None


def why_unknown(directory: str) -> str:
    """The reason to give for a directory that `locate` does not know."""
    name = directory.partition("/")[0]
    if name in WITHOUT_SUCCESSOR:
        return f"Nautilus 2.x catalogs have no {name} type"
    return "not in a directory that Nautilus writes (for custom data, migrate with --type-name)"


def same_letters(name: str, other: str) -> bool:
    """Whether two class names may be one. 1.x's snake case loses their capitals."""
    return re.sub("[_-]", "", name).lower() == re.sub("[_-]", "", other).lower()


def is_legacy_directory(name: str) -> bool:
    """Whether only 1.x gave that name to a directory directly below `data/`."""
    return name in (ANY_INSTRUMENT, *OLD_NAMES, *UNPREFIXED) or name.startswith(CUSTOM_PREFIXES)
