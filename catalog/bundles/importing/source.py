"""What every importer hands over, whatever it reads."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.formats.calendars import Integers

BAD_ROWS_LISTED = 20


@dataclass(frozen=True)
class Asset:
    symbol: str
    venue: str
    currency: str | None = field(default=None, compare=False)
    future: Mapping[str, Any] | None = field(default=None, compare=False)
    """Its row of zipline's `futures_contracts`."""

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
    """Decimal OHLCV, `ts_init` at the close, and a `place` for `BarSource.describe`."""

    actions: Sequence[Action] = ()


class BarSource(ABC):
    """Raises `DataError` for a file that it cannot read, or that leaves something open."""

    kind: str
    libraries: tuple[str, ...] = ()

    def __init__(self, path: Path, options: ImportOptions) -> None:
        self.path = path
        self.options = options
        self.calendar = options.calendar
        self.data_version: str | None = None
        self.notices: list[str] = []
        self.tallies: Counter[str] = Counter()
        """How many rows each sentence of the report is about."""

        self.bad_rows = 0
        self.listed_bad_rows: list[tuple[int, str]] = []
        self._rejecting = threading.Lock()

    @abstractmethod
    def inputs(self) -> Sequence[Path]:
        """The files and directories that it reads."""

    @abstractmethod
    def parts(self) -> Sequence[tuple[str, Iterator[BarBatch]]]:
        """Named runs of pieces, read on demand. All of an asset's pieces are in one part."""

    @abstractmethod
    def describe(self, place: int) -> str:
        """Where a row is, such as `bars.csv, line 7`."""

    def reject(self, places: Integers, causes: Iterable[str]) -> None:
        """Leave rows out. `causes` is read only as far as the rows are listed."""
        if not len(places):
            return
        listed = list(zip(places[:BAD_ROWS_LISTED].tolist(), causes, strict=False))
        with self._rejecting:  # Reading runs ahead on another thread.
            self.bad_rows += len(places)
            self.listed_bad_rows = sorted(self.listed_bad_rows + listed)[:BAD_ROWS_LISTED]
