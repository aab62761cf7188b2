"""What an operator asks of an edit."""

import re
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Annotated, Self

from drydock.catalog.dataset.selection import Names, chosen
from drydock.catalog.engine.options import CatalogOptions, DryRun, End, Option, Start, Text, Texts
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.families import (
    FAMILIES,
    PLACES,
    Family,
    Kind,
    Precision,
    families_named,
)
from drydock.catalog.formats.identifiers import BAR_TYPE, instrument_of
from drydock.catalog.formats.instants import LAST_INSTANT, Duration, parse_duration
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.formats.rules import check_identifier

TIMED = (Kind.MARKET_DATA, Kind.CUSTOM)


@dataclass(frozen=True)
class EditOptions(CatalogOptions):
    identifier: Annotated[str, Option("An instrument ID, or one bar type.", "ID", "--id")]
    _: KW_ONLY
    rename: Annotated[Text, Option("Its new ID, for its definition and all its data.", "ID")] = None
    precision: Annotated[
        Text, Option("The decimal places to label its data with, such as 5/0.", "PRICE/SIZE")
    ] = None
    round: Annotated[bool, Option("Round the values that do not fit that precision.")] = False
    shift: Annotated[
        Duration | None, Option("Move its times, such as by 1m or -5h.", "DURATION", form=Text)
    ] = None
    types: Annotated[
        Names, Option("Shift or relabel only these types.", "TYPE", "--type", Texts)
    ] = None
    start: Start = None
    end: End = None
    dry_run: DryRun = False


@dataclass(frozen=True)
class Request:
    """The options, parsed and found to make sense."""

    old: str
    new: str | None
    precision: Precision
    rounding: bool
    shift: int
    families: frozenset[Family] | None
    bounds: Interval

    @classmethod
    def of(cls, options: EditOptions) -> Self:
        old, new, types = str(options.identifier), options.rename, chosen(options.types)
        request = cls(
            old,
            None if new is None else str(new),
            _precision(options.precision),
            options.round,
            0 if options.shift is None else _shift(options.shift),
            None if types is None else frozenset(f for it in types for f in families_named(it)),
            Interval.between(options.start, options.end),
        )
        if new is None and options.precision is None and not request.shift:
            raise RefusedError("Say what to change: give --rename, --precision or --shift.")
        if options.round and options.precision is None:
            raise RefusedError("--round needs the --precision to round to.")
        if new is not None and (types is not None or request.bounds != ALL_TIME):
            raise RefusedError("A rename takes all of its data. Give no type, start or end.")
        for family in request.families or ():
            if family.kind not in TIMED:
                raise RefusedError(
                    f"{family.directory} cannot be shifted or relabelled. Give a type of market "
                    "data or custom data, or write the right rows with replace=True."
                )
        try:
            request._check_names()
        except DataError as error:
            raise RefusedError(str(error)) from None
        return request

    def _check_names(self) -> None:
        family = FAMILIES["Bar" if BAR_TYPE.fullmatch(self.old) else "QuoteTick"]
        family.path(self.old)
        if self.new is None:
            return
        check_identifier(family, self.new)
        if self.new == self.old or self.new != self.new.strip():
            raise DataError(f"{self.new!r} is no new name for {self.old!r}. Check its spelling.")
        if BAR_TYPE.fullmatch(self.new) and family.name != "Bar":
            raise DataError(f"{self.new} is a bar type. Give one of the bar types as the ID too.")

    def names(self, text: str | None) -> bool:
        """Whether it is the identifier, or a bar type of it."""
        return text is not None and self.old in (text, instrument_of(text))

    def renamed(self, text: str) -> str:
        return self.new + text.removeprefix(self.old) if self.new and self.names(text) else text

    @property
    def instrument_id(self) -> str:
        """The instrument's ID once the edit is made."""
        return instrument_of(self.new or self.old)

    def takes(self, family: Family) -> bool:
        """Whether its rows may be shifted or relabelled."""
        return family.kind in TIMED and (self.families is None or family in self.families)

    def shifted(self, span: Interval) -> Interval:
        return Interval(*(min(max(end + self.shift, 0), LAST_INSTANT) for end in span))


def _precision(text: str | None) -> Precision:
    if text is None:
        return Precision()
    match = re.fullmatch(f"({PLACES})?(?:/({PLACES})?)?", str(text).strip())
    if not (match and any(match.groups())):
        raise RefusedError(
            f"{text!r} is not a precision. Give the decimal places of prices and of sizes, each "
            "from 0 to 16, such as 5/0. With 5 or /0 the other stays."
        )
    return Precision(*(None if places is None else int(places) for places in match.groups()))


def _shift(shift: Duration) -> int:
    if isinstance(shift, timedelta):
        back, length = shift < timedelta(0), parse_duration(abs(shift))
    else:
        text = str(shift).strip()
        back, length = text.startswith("-"), parse_duration(re.sub("^[-+]", "", text))
    if length > LAST_INSTANT:
        raise RefusedError(f"A shift of {shift} takes every row beyond the years 1970 to 2262.")
    return -length if back else length
