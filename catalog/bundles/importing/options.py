"""What a user can say about a source that the source cannot say itself."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.engine.options import Option, Text
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.columns import SCALE
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.instants import DAY, SECOND, parse_duration, parse_instant

CHOICES = {
    "stamp": ("open", "close"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
    "price_type": ("LAST", "BID", "ASK", "MID"),
    "instrument_class": ("equity", "spot", "perpetual", "future"),
}
POSITIVE = re.compile(r"(?=.*[1-9])[0-9]{1,13}(\.[0-9]{1,16})?")


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """Each is the command's option of the same name. None leaves it to the source."""

    symbol: Annotated[Text, Option("The symbol. By default, the file's name.", "TEXT")] = None
    venue: Annotated[Text, Option("The venue, such as XNYS or BINANCE.", "NAME")] = None
    currency: Annotated[Text, Option("The currency of a new instrument.", "CODE")] = None
    instrument_id: Annotated[
        Text, Option("The whole ID. In it, {symbol} stands for the source's symbol.", "ID")
    ] = None
    instrument_class: Annotated[
        Literal["equity", "spot", "perpetual", "future"] | None,
        Option("What a new instrument is.", "equity|spot|perpetual|future"),
    ] = None
    base_currency: Annotated[Text, Option("What a new pair or perpetual is of.", "CODE")] = None
    settlement_currency: Annotated[
        Text, Option("What a new crypto contract settles in. An inverse one: its base.", "CODE")
    ] = None
    multiplier: Annotated[Text, Option("The size of a new contract.", "NUMBER")] = None
    expiration: Annotated[Text, Option("When a new future expires.", "TIME")] = None
    price_increment: Annotated[Text, Option("A new instrument's tick size.", "NUMBER")] = None
    calendar: Annotated[
        Text, Option("The trading calendar, such as XNYS, 24/5 or 24/7.", "NAME")
    ] = None
    interval: Annotated[Text, Option("A bar's length, from 1s to 1d.", "D")] = None
    price_type: Annotated[Text, Option("LAST (the default), BID, ASK or MID.", "TYPE")] = None
    stamp: Annotated[
        Literal["open", "close"] | None, Option("Which end of a bar its time is.", "open|close")
    ] = None
    timezone: Annotated[Text, Option("The zone of times that state none.", "ZONE")] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option("How to read 01/02/2024.", "dmy|mdy|ymd")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Option("The decimal mark.", ".|,")] = None
    columns: Annotated[Text, Option("What each column holds; - skips one.", "A,B,...")] = None
    encoding: Annotated[Text, Option("The text encoding, if not Unicode.", "NAME")] = None
    price_precision: Annotated[int | None, Option("Round prices to N places.", "N")] = None
    size_precision: Annotated[int | None, Option("Round sizes to N places.", "N")] = None
    quote_size: Annotated[Text, Option("The size of quotes that have none.", "NUMBER")] = None
    skip_bad_rows: Annotated[bool, Option("Import the good rows, and report the others.")] = False

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in (None, *allowed):
                raise self._refusal(name, " or ".join(map(repr, allowed)))
        for name in ("price_precision", "size_precision"):
            if getattr(self, name) not in (None, *range(SCALE + 1)):
                raise self._refusal(name, f"a number of decimal places from 0 to {SCALE}")
        if self.venue is not None and "." in self.venue:
            raise self._refusal("venue", "a name without dots, such as XNYS")
        for name in ("currency", "base_currency", "settlement_currency"):
            if (code := getattr(self, name)) is not None and not code.replace(".", "").isalnum():
                raise self._refusal(name, "a code such as USD")
        for name in ("multiplier", "price_increment", "quote_size"):
            if (number := getattr(self, name)) is not None:
                if not POSITIVE.fullmatch(str(number)):
                    raise self._refusal(name, "a number above 0, such as 50 or 0.25")
                object.__setattr__(self, name, str(number))
        if self.instrument_id is not None:
            object.__setattr__(self, "instrument_id", given := str(self.instrument_id))
            symbol, _, venue = given.rpartition(".")
            if not (symbol and venue) or self.venue not in (None, venue):
                raise self._refusal("instrument_id", f"SYMBOL.{self.venue or 'VENUE'}")
        if self.expiration is not None:
            parse_instant(self.expiration)
        if self.interval is not None and bar_spec(parse_duration(self.interval)) is None:
            raise self._refusal("interval", "1d, or a length that divides a minute, hour or day")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise self._refusal("encoding", "a name such as cp1252 or utf-16") from None
        try:
            if self.timezone is not None:
                pc.assume_timezone(pa.array([0], pa.timestamp("s")), self.timezone)
        except pa.ArrowException:
            raise self._refusal("timezone", "UTC, or a name such as America/New_York") from None

    def given(self) -> dict[str, Any]:
        return {k: it for k, it in vars(self).items() if it is not None and it is not False}

    def _refusal(self, name: str, wanted: str) -> RefusedError:
        return RefusedError(
            f"--{name.replace('_', '-')} is {getattr(self, name)!r}. Give {wanted}."
        )


def bar_spec(length: int) -> str | None:
    """Such as `1-HOUR`, if bars of this length can be imported."""
    if length % SECOND or not 0 < length <= DAY:
        return None
    try:
        spelled = BarType("", length // SECOND, "SECOND", "", "").respelled()
    except DataError:
        return None
    return f"{spelled.step}-{spelled.aggregation}"
