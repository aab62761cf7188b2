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
EARLY = ".parquet"
"""Up to 1.178, the name of a type's directory ended so."""

EARLY_NAMES = {"future": "FuturesContract", "option": "OptionContract"}
EARLY_MARKET_DATA = ("QuoteTick", "TradeTick", "Bar")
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

    early: bool = False
    """Whether it is in the layout of 1.178 and earlier."""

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
    if name.endswith(EARLY):
        return _early_place(name.removesuffix(EARLY), identifier)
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


def _early_place(name: str, identifier: str) -> Place | None:
    family = BY_DIRECTORY.get(name) or FAMILIES.get((OLD_NAMES | EARLY_NAMES).get(name, ""))
    if family and (family.kind is Kind.INSTRUMENT or family.name in EARLY_MARKET_DATA):
        _require_named_alike(family.name, name)
        return Place(family, identifier, early=True)
    return None


def as_early_directory(instrument_id: str) -> str:
    return re.sub(r'[<>:"/\\|?* ]', "-", instrument_id)


def why_unknown(directory: str) -> str:
    """The reason to give for a directory that `locate` does not know."""
    name = directory.partition("/")[0]
    if (type_name := name.removesuffix(EARLY)) in WITHOUT_SUCCESSOR:
        return f"Nautilus 2.x catalogs have no {type_name} type"
    if name.endswith(EARLY):
        return (
            f"{type_name} in the layout of Nautilus 1.178 and earlier, of which only quotes, "
            "trades, bars and instruments are converted"
        )
    return "not in a directory that Nautilus writes (for custom data, migrate with --type-name)"


def same_letters(name: str, other: str) -> bool:
    """Whether two class names may be one. 1.x's snake case loses their capitals."""
    return re.sub("[_-]", "", name).lower() == re.sub("[_-]", "", other).lower()


def is_built_in(type_name: str) -> bool:
    """Whether any release has had a built-in type of that name, however it is capitalised."""
    return any(same_letters(type_name, name) for name in (*FAMILIES, *OLD_NAMES))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def spells(directory: str, identifier: str) -> bool:
    """Whether a writer may have named it after the identifier. Each loses other punctuation."""
    return _letters(identifier) in (_letters(directory), _letters(unquote(directory)))


def is_legacy_directory(name: str) -> bool:
    """Whether only 1.x gave that name to a directory directly below `data/`."""
    known = name in (ANY_INSTRUMENT, *OLD_NAMES, *UNPREFIXED)
    return known or name.startswith(CUSTOM_PREFIXES) or name.endswith(EARLY)
