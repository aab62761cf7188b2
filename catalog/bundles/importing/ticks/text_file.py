"""One CSV or Parquet file of ticks. What the file leaves open is asked for, never guessed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from drydock.catalog.bundles.importing.csv_layout import Cells, CellTable, CsvLayout, stem_of
from drydock.catalog.bundles.importing.csv_numbers import decimal_mark
from drydock.catalog.bundles.importing.csv_times import date_order
from drydock.catalog.bundles.importing.source import Asset, BarSource, TickBatch
from drydock.catalog.bundles.importing.ticks import audit
from drydock.catalog.bundles.importing.ticks.block import by_key, is_blank
from drydock.catalog.bundles.importing.ticks.cells import TextBlock
from drydock.catalog.bundles.importing.ticks.conversions import CONVERSIONS
from drydock.catalog.bundles.importing.ticks.layouts import (
    BINANCE_NAME,
    TIME_ROLES,
    TickLayout,
    columns_of,
    content_of,
    find_layout,
    period_in_name,
)
from drydock.catalog.errors import DataError, explaining_storage
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.reader import BATCH_ROWS
from drydock.catalog.parallel import read_ahead

NUMBERS = ("price", "size", "bid_price", "ask_price", "bid_size", "ask_size")


@dataclass(frozen=True)
class ParquetCells(CellTable):
    """A Parquet file, read as `CsvLayout` reads. A float gives its shortest decimal."""

    columns: dict[str, int]

    def blocks(
        self, roles: Collection[str], ragged: object = None
    ) -> Iterator[tuple[Cells, Integers]]:
        with _parquet(self.path) as file:
            names = file.schema_arrow.names
            wanted, first = {it: names[self.columns[it]] for it in roles if it in self.columns}, 1
            for batch in file.iter_batches(BATCH_ROWS, columns=list(wanted.values())):
                cells = {k: batch[it].cast(pa.string()).fill_null("") for k, it in wanted.items()}
                yield cells, np.arange(first, first := first + len(batch))


def tick_file(source: BarSource, path: Path, first_place: int) -> TickFile | None:
    """None for a file that is not of ticks."""
    if path.suffix.lower() != ".parquet":
        found = find_layout(path, source.options)
        return TickFile(source, first_place, *found) if found else None
    with _parquet(path) as file:
        held, given = file.schema_arrow.names, source.options.columns
    if (content := content_of(names := given.split(",") if given else held)) is None:
        return None
    if len(names) > len(held):
        raise DataError(f"{path}: its columns are {', '.join(held)}. Name no more in --columns.")
    cells = ParquetCells(path, columns_of(path, names, bool(given)))
    return TickFile(source, first_place, TickLayout(content), cells)


class TickFile:
    """A row's place is `first_place` plus its line."""

    def __init__(
        self,
        source: BarSource,
        first_place: int,
        layout: TickLayout,
        table: CsvLayout | ParquetCells,
    ) -> None:
        self.source, self.first_place, self.layout, self.table = source, first_place, layout, table
        self.path, self.options = table.path, source.options
        self._period = period_in_name(self.path) if layout.vendor else None
        named = BINANCE_NAME.fullmatch(self.path.name)
        self._stated = named[1] if named else None

    def pieces(self) -> Iterator[TickBatch]:
        def ragged(line: int, cells: int) -> None:
            cause = f"it has {cells} cells, unlike the table's other rows"
            self.source.reject(np.array([self.first_place + line]), [cause])

        audited = False
        for cells, lines in read_ahead(self.table.blocks(self.table.columns, ragged)):
            batches = list(self._convert(cells, self.first_place + lines))
            if batches and not audited:
                audit.require_as_written(
                    self.table, self.mark, batches, self.first_place, self.options
                )
                audited = True
            yield from batches

    def _convert(self, cells: Cells, places: Integers) -> Iterator[TickBatch]:
        block = TextBlock(self.source, places, cells, self)
        symbols = block.text("symbol") if "symbol" in cells else None
        if symbols is not None:
            block.reject(is_blank(symbols), "it has no symbol")
        for name, columns, rows, sequencer in CONVERSIONS[self.layout.content](block):
            keys = {it: block.text(it) for it in ("exchange", "symbol") if it in cells}
            table = block.table(family := FAMILIES[name], columns | keys, rows)
            for market, some in _grouped(table, "exchange"):
                for symbol, own in _grouped(some, "symbol"):
                    asset = self._asset(symbol, market or self.layout.market)
                    yield TickBatch(asset, family, own, self.path, self._period, sequencer)

    def _asset(self, symbol: str | None, market: str | None) -> Asset:
        stated, options = symbol or self._stated, self.options
        if self.layout.vendor and not options.instrument_id:
            raise self.table.question(
                "spot and derivatives share a symbol, so it does not give the instrument's ID",
                "--instrument-id, such as BTCUSDT.BINANCE or BTCUSDT-PERP.BINANCE",
            )
        if symbol and options.symbol not in (None, symbol):
            raise DataError(
                f"{self.path}: its symbol column names others than {options.symbol!r}. "
                "Leave out --symbol, or skip that column with --columns."
            )
        name = options.symbol or stated or stem_of(self.path)
        return self.source.asset(self.path, name, market=market, stated=bool(stated))

    @cached_property
    def mark(self) -> str:
        if self.options.decimal or self.layout.vendor or isinstance(self.table, ParquetCells):
            return self.options.decimal or "."
        mark, doubtful = self.table.evidence(NUMBERS, lambda cells: decimal_mark(cells.values()))
        if mark is None and doubtful and not (self.table.separator == "," and "." in doubtful):
            raise self.table.question(
                f"the number {doubtful!r} does not show which mark is the decimal one",
                "--decimal . or --decimal ,",
            )
        return mark or "."

    @cached_property
    def date_order(self) -> str | None:
        def judge(cells: Cells) -> tuple[str | None, str | None]:
            dates = pc.utf8_trim_whitespace(next(iter(cells.values())))
            unix = re.match(r"\d{9}|\d{8} ", dates[0].as_py())
            return ("ymd", None) if unix else date_order(dates)

        if self.options.date_order:
            return self.options.date_order
        order, doubtful = self.table.evidence(TIME_ROLES, judge)
        if order is None and doubtful:
            raise self.table.question(
                f"the date {doubtful!r} does not show whether the day or the month comes first",
                "--date-order dmy, mdy or ymd",
            )
        return order


def _grouped(table: pa.Table, name: str) -> Iterator[tuple[str | None, pa.Table]]:
    if name in table.column_names:
        yield from by_key(whole(table[name]), table.drop_columns(name))
    elif len(table):
        yield None, table


@contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    with explaining_storage(path), path.open("rb") as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True)
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{path}: it cannot be read ({error!s:.200}). Check that it is whole Parquet."
            ) from error
