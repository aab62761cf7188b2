"""One CSV or Parquet file of ticks."""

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

from drydock.catalog.bundles.importing.cell_file import CellFile
from drydock.catalog.bundles.importing.csv_layout import (
    Cells,
    CellTable,
    CsvLayout,
    Ragged,
    stem_of,
)
from drydock.catalog.bundles.importing.csv_times import date_order
from drydock.catalog.bundles.importing.source import Asset, ImportSource, TickBatch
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


@dataclass(frozen=True)
class ParquetCells(CellTable):
    """A Parquet file, read as `CsvLayout` reads. A float gives its shortest decimal."""

    def blocks(
        self, roles: Collection[str], ragged: Ragged | None = None
    ) -> Iterator[tuple[Cells, Integers]]:
        with _parquet(self.path) as file:
            names = file.schema_arrow.names
            wanted, first = {it: names[self.columns[it]] for it in roles if it in self.columns}, 1
            for batch in file.iter_batches(BATCH_ROWS, columns=list(wanted.values())):
                cells = {k: batch[it].cast(pa.string()).fill_null("") for k, it in wanted.items()}
                yield cells, np.arange(first, first := first + len(batch))

    def first_rows(self, count: int) -> list[list[str]]:
        with _parquet(self.path) as file:
            batch = next(file.iter_batches(count))
        read = set(self.columns.values())
        columns = (
            it.cast(pa.string()).fill_null("").to_pylist() if index in read else [""] * len(it)
            for index, it in enumerate(batch.columns)
        )
        return list(map(list, zip(*columns, strict=True)))


def tick_file(source: ImportSource, path: Path, first_place: int) -> TickFile | None:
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


class TickFile(CellFile):
    def __init__(
        self, source: ImportSource, first_place: int, layout: TickLayout, table: CellTable
    ) -> None:
        super().__init__(source, table, first_place)
        self.layout = layout
        self._period = period_in_name(self.path) if layout.vendor else None
        named = BINANCE_NAME.fullmatch(self.path.name)
        self._stated = named[1] if named else None

    def _convert(self, cells: Cells, places: Integers) -> Iterator[TickBatch]:
        block = TextBlock(self.source, places, cells, self)
        symbols = block.text("symbol") if "symbol" in cells else None
        if symbols is not None:
            block.reject(is_blank(symbols), "it has no symbol")
        for name, columns, rows, sequencer in CONVERSIONS[self.layout.content](block):
            keys = {it: block.text(it) for it in ("exchange", "symbol") if it in cells}
            table = block.table(family := FAMILIES[name], columns | keys, rows)
            if len(table):
                audit.require_as_written(self.source, name, table, cells, places, self.mark)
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
        if symbol:
            self._require_symbol(symbol)
        name = options.symbol or stated or stem_of(self.path)
        return self.source.asset(self.path, name, market=market, stated=bool(stated))

    @cached_property
    def mark(self) -> str:
        if self.layout.vendor or not isinstance(self.table, CsvLayout):
            return self.options.decimal or "."
        return self._decimal_mark(audit.NUMBERS, point_is_decimal=self.table.separator == ",")

    @cached_property
    def date_order(self) -> str | None:
        def judge(cells: Cells) -> tuple[str | None, str | None]:
            dates = pc.utf8_trim_whitespace(next(iter(cells.values())))
            unix = re.match(r"\d{9}|\d{8} ", dates[0].as_py())
            return ("ymd", None) if unix else date_order(dates)

        return self.options.date_order or self.table.date_order(TIME_ROLES, judge)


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
