"""The families of data that a catalog holds, and where each one's files go."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats import schemas
from drydock.catalog.formats.columns import DECIMAL, LEVELS, columns, labels_of
from drydock.catalog.formats.identifiers import BarType, directory_name, instrument_of

DATA = "data"
CUSTOM = "custom"
MARKET_DIRECTORIES = {
    "QuoteTick": "quotes",
    "TradeTick": "trades",
    "Bar": "bars",
    "OrderBookDelta": "order_book_deltas",
    "OrderBookDepth": "order_book_depths",
    "MarkPriceUpdate": "mark_prices",
    "IndexPriceUpdate": "index_prices",
    "FundingRateUpdate": "funding_rates",
    "InstrumentStatus": "instrument_status",
    "InstrumentClose": "instrument_closes",
    "OptionGreeks": "option_greeks",
}
WITHOUT_IDENTIFIER = {"AccountState", "ExecutionMassStatus"}
SIZE_COLUMNS = {"size", "bid_size", "ask_size", "volume"}
PLACES = "(?:[0-9]|1[0-6])"
"""A pattern for the decimal places that a precision may have."""


class Kind(Enum):
    MARKET_DATA = auto()
    INSTRUMENT = auto()
    RECORD = auto()
    CUSTOM = auto()


class Precision(NamedTuple):
    """A file's labels: the decimal places of its prices and sizes, if it has any."""

    price: int | None = None
    size: int | None = None

    @classmethod
    def of(cls, schema: pa.Schema) -> Precision:
        labels = labels_of(schema)
        stated = [labels.get(f"{kind}_precision") for kind in cls._fields]
        for text in stated:
            if text is not None and not re.fullmatch(PLACES, text):
                raise DataError(
                    f"its precision is {text!r}, and a catalog holds 0 to 16 decimal places. "
                    "Correct the label in a copy of the file."
                )
        return cls(*(None if text is None else int(text) for text in stated))

    def __str__(self) -> str:
        return "/".join(str(digits) for digits in self if digits is not None)


@dataclass(frozen=True)
class Family:
    name: str
    """The `type_name` in its files' metadata."""

    directory: str
    """Its path below `data/`."""

    kind: Kind
    notation: str = field(default="", repr=False, compare=False)

    @cached_property
    def columns(self) -> pa.Schema:
        """Its schema without metadata. Empty for a custom family, whose files bring their own."""
        return columns(self.notation)

    @property
    def identity_key(self) -> str | None:
        """The metadata key that holds a built-in file's identifier."""
        if self.kind is Kind.CUSTOM or self.name in WITHOUT_IDENTIFIER:
            return None
        return "bar_type" if self.name == "Bar" else "instrument_id"

    @cached_property
    def labelled(self) -> tuple[str, ...]:
        """Which of "price" and "size" its files state a precision for."""
        if LEVELS in self.columns.types:
            return Precision._fields
        present = {measure(column.name) for column in self.columns if column.type == DECIMAL}
        return tuple(kind for kind in Precision._fields if kind in present)

    def schema(self, identifier: str | None, precision: Precision | None = None) -> pa.Schema:
        """Exactly the schema, metadata included, that Nautilus writes for a built-in family."""
        return _schema(self, identifier, precision or Precision())

    def identifier_in(self, schema: pa.Schema) -> str | None:
        return labels_of(schema).get(self.identity_key or "")

    def instrument_id(self, identifier: str) -> str:
        """Whose rows a series of this family holds."""
        return instrument_of(identifier) if self.identity_key == "bar_type" else identifier

    def path(self, identifier: str | None = None) -> str:
        """The directory, from the catalog's root, of an identifier or else of the whole family."""
        below = "" if identifier is None else f"/{directory_name(identifier)}"
        return f"{DATA}/{self.directory}{below}"


@lru_cache(maxsize=4096)
def _schema(family: Family, identifier: str | None, precision: Precision) -> pa.Schema:
    labels = {"type_name": family.name}
    labels |= {f"{kind}_precision": str(getattr(precision, kind)) for kind in family.labelled}
    if identifier is not None:
        labels |= identity_labels(family.identity_key, identifier)
    return family.columns.with_metadata(dict(sorted(labels.items())))


def identity_labels(key: str | None, identifier: str) -> dict[str, str]:
    """The metadata that says whose rows a file holds. A bar file also names its instrument."""
    if key == "bar_type":
        return {key: identifier, "instrument_id": BarType.parse(identifier).instrument_id}
    return {key: identifier} if key else {}


def measure(column: str) -> str:
    """Whether a decimal column of market data holds a "price" or a "size"."""
    return "size" if column in SIZE_COLUMNS else "price"


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


FAMILIES = {
    name: Family(name, MARKET_DIRECTORIES.get(name) or snake_case(name), kind, notation)
    for kind, declared in (
        (Kind.MARKET_DATA, schemas.MARKET_DATA),
        (Kind.INSTRUMENT, schemas.INSTRUMENTS),
        (Kind.RECORD, schemas.RECORDS),
    )
    for name, notation in declared.items()
}
BY_DIRECTORY = {family.directory: family for family in FAMILIES.values()}
INSTRUMENT_FAMILIES = tuple(f for f in FAMILIES.values() if f.kind is Kind.INSTRUMENT)


@cache
def custom_family(name: str) -> Family:
    return Family(name, f"{CUSTOM}/{directory_name(name)}", Kind.CUSTOM)


def family_at(directory: str) -> Family | None:
    """The family that a directory such as `data/quotes/EURUSD.SIM` belongs to, if it is current."""
    match directory.split("/"):
        case ["data", "custom", name, *_]:
            return Family(unquote(name), f"{CUSTOM}/{name}", Kind.CUSTOM)
        case ["data", name, *_]:
            return BY_DIRECTORY.get(name)
        case _:
            return None


def families_named(selector: str) -> tuple[Family, ...]:
    """The families that a user means by `quotes`, `QuoteTick`, `instruments` or `custom/News`.

    Nautilus's type objects will do, since their text is a class name or `Custom:News`.
    """
    selector = re.sub("^Custom:", f"{CUSTOM}/", str(selector))
    if selector in ("instruments", "Instrument"):
        return INSTRUMENT_FAMILIES
    if selector.startswith(f"{CUSTOM}/"):
        return (custom_family(selector.removeprefix(f"{CUSTOM}/")),)
    if family := BY_DIRECTORY.get(selector) or FAMILIES.get(selector):
        return (family,)
    raise RefusedError(
        f"{selector!r} is not a type. Use {', '.join(MARKET_DIRECTORIES.values())}, instruments, "
        "an instrument class such as equity, a record such as order_filled, or custom/<Type>."
    )


def data_type_text(family: Family, identifier: str | None, metadata: object = None) -> str:
    """What the `data_type` column of custom data holds, as Nautilus spells it."""
    stated = {"type_name": family.name, "metadata": metadata}
    stated |= {} if identifier is None else {"identifier": identifier}
    return json.dumps(stated, separators=(",", ":"), ensure_ascii=False)
