"""What every importer hands over, whatever it reads."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import Integers, calendar_named, calendar_venue
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import Interval

Sequencer = Callable[[Iterable[pa.Table], Counter[str]], Iterator[pa.Table]]

BAD_ROWS_LISTED = 20
UNFINISHED = "Bars that had not closed yet, left out until a later download"


@dataclass(frozen=True)
class Asset:
    symbol: str
    venue: str
    currency: str | None = field(default=None, compare=False)
    future: Mapping[str, Any] | None = field(default=None, compare=False)
    """Its row of zipline's `futures_contracts`."""

    market: str | None = field(default=None, compare=False)
    """What the source says of where it trades: "equity", "databento", or Tardis's name for it."""

    raw_symbol: str | None = field(default=None, compare=False)
    """The source's own symbol, where the ID has another."""

    @property
    def instrument_id(self) -> str:
        return f"{self.symbol}.{self.venue}"


class Action(NamedTuple):
    """A split, dividend or merger, at the UTC midnight of the date on which it takes effect."""

    time: int
    kind: str
    value: str


class BarBatch(NamedTuple):
    """Some of an asset's bars, in any order."""

    asset: Asset
    length: int
    bars: pa.Table
    """Decimal OHLCV, `ts_init` at the close, and a `place` for `ImportSource.describe`."""

    actions: Sequence[Action] = ()


class TickBatch(NamedTuple):
    """The next of one file's rows of an asset, in the file's order."""

    asset: Asset
    family: Family
    rows: pa.Table
    """The family's columns, any that `sequencer` needs, and `place`."""

    path: Path
    period: Interval | None
    """The time that the file is for, if it says."""

    sequencer: Sequencer | None


class Definition(NamedTuple):
    """A vendor's definition of an instrument, but for what depends on its precision."""

    asset: Asset
    family: Family
    fields: Mapping[str, Any]
    path: Path


Piece = BarBatch | TickBatch | Definition


class ImportSource(ABC):
    """Raises `DataError` for a file that it cannot read, or that leaves something open."""

    kind: str
    libraries: tuple[str, ...] = ()

    def __init__(self, path: Path, options: ImportOptions) -> None:
        self.path = path
        self.options = options
        self.calendar = calendar_named(options.calendar).name if options.calendar else None
        self.data_version: str | None = None
        self.notices: list[str] = []
        self.tallies: Counter[str] = Counter()
        """How many rows each sentence of the report is about."""

        self.bad_rows = 0
        self.listed_bad_rows: list[tuple[int, str]] = []
        self._rejecting = threading.Lock()
        self._named: dict[tuple[str, str], str] = {}

    @abstractmethod
    def inputs(self) -> Sequence[Path]:
        """The files and directories that it reads."""

    @abstractmethod
    def parts(self) -> Sequence[tuple[str, Iterator[Piece]]]:
        """Named runs of pieces, read on demand. All of an asset's pieces are in one part."""

    @abstractmethod
    def describe(self, place: int) -> str:
        """Where a row is, such as `bars.csv, line 7`."""

    def asset(
        self,
        path: Path,
        symbol: str,
        venue: str | None = None,
        market: str | None = None,
        *,
        stated: bool = False,
    ) -> Asset:
        """Whose rows a file holds. A symbol is `stated` unless it is only the file's name."""
        options = self.options
        venue = options.venue or venue
        if venue is None and options.calendar:
            venue = calendar_venue(options.calendar)
        name = symbol
        if options.instrument_id:
            name, _, venue = options.instrument_id.replace("{symbol}", symbol).rpartition(".")
        if venue is None:
            raise DataError(
                f"{path}: it names no venue. Pass --venue, such as XNYS, BINANCE or SIM, "
                "or the whole --instrument-id."
            )
        asset = Asset(name, venue, market=market, raw_symbol=symbol if stated else None)
        if not asset.instrument_id.isprintable():
            raise DataError(
                f"{path}: {asset.instrument_id!r} holds a control character, and Nautilus would "
                "not find its rows. Correct it in a copy, or pass --instrument-id."
            )
        for what, ours in {"symbols": asset.raw_symbol, "markets": market}.items():
            if (
                ours
                and (other := self._named.setdefault((what, asset.instrument_id), ours)) != ours
            ):
                raise DataError(
                    f"{path}: the {what} {other} and {ours} would both become "
                    f"{asset.instrument_id}. Import them apart, or put {{symbol}} in "
                    "--instrument-id to stand for each symbol."
                )
        return asset

    def reject(self, places: Integers, causes: Iterable[str]) -> None:
        """Leave rows out. `causes` is read only as far as the rows are listed."""
        if not len(places):
            return
        listed = list(zip(places[:BAD_ROWS_LISTED].tolist(), causes, strict=False))
        with self._rejecting:  # Reading runs ahead on another thread.
            self.bad_rows += len(places)
            self.listed_bad_rows = sorted(self.listed_bad_rows + listed)[:BAD_ROWS_LISTED]
