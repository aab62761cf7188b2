"""One CSV file's rows as bars."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Context, Decimal
from functools import cached_property, partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.audit import SecondReading, Written, require_named_prices
from drydock.catalog.bundles.importing.cell_file import CellFile
from drydock.catalog.bundles.importing.csv_closes import BarClock
from drydock.catalog.bundles.importing.csv_exports import METATRADER
from drydock.catalog.bundles.importing.csv_header import read_layout
from drydock.catalog.bundles.importing.csv_layout import PADDING, Cells, stem_of
from drydock.catalog.bundles.importing.csv_numbers import Numbers, read_scaled
from drydock.catalog.bundles.importing.csv_times import NONE
from drydock.catalog.bundles.importing.source import (
    UNFINISHED,
    Action,
    Asset,
    BarBatch,
    ImportSource,
    Piece,
)
from drydock.catalog.bundles.importing.ticks.block import Block, by_key, is_blank
from drydock.catalog.errors import DataError, explaining_storage
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import DECIMAL, TIMESTAMP, Mask, true_rows
from drydock.catalog.formats.families import measure
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import DAY, MINUTE
from drydock.catalog.quality.prices import PRICES

CSVDIR_LENGTHS = {"daily": DAY, "minute": MINUTE}
EXCHANGE_FILE_NAME = re.compile(r"([A-Z0-9_]+)-\d+(?:[smhdw]|mo)-(\d{4})-\d\d.*")
SPOT_ALONE_HEADLESS_FROM = "2023"

SPLIT_ADJUSTED = (
    "Files in Yahoo's layout, whose prices already allow for the splits before their download"
)
SCALED = "Files whose numbers were multiplied by the scale that their header or layout states"
SHORTENED = "Volumes that the source had rounded, as in 62.43M"
NO_VOLUME = "Bars with an empty volume, which is stored as 0"
TICKS_ALONE = (
    "Bars with ticks and a real volume of 0, which is stored (to store the count of ticks "
    "throughout, name that column volume in --columns)"
)


class CsvFile(CellFile):
    def __init__(self, source: ImportSource, path: Path, first_place: int) -> None:
        self.layout = read_layout(path, source.options)
        super().__init__(source, self.layout, first_place)
        # Only a directory that was given as a csvdir follows zipline's conventions.
        csvdir = CSVDIR_LENGTHS.get(path.parent.name) if source.kind == "csvdir" else None
        self._clock = BarClock(self.layout, self.options, csvdir)
        self._instrument_numbers: set[str] = set()
        self._named = named = EXCHANGE_FILE_NAME.fullmatch(stem := stem_of(path))
        self.symbol = self.options.symbol or self.layout.ticker or (named[1] if named else stem)

    def pieces(self) -> Iterator[Piece]:
        if not self.options.columns:
            require_named_prices(self.layout)
        self.source.tallies[SPLIT_ADJUSTED] += self.layout.export.split_adjusted
        self.source.tallies[SCALED] += any(self.layout.powers.values())
        yield from super().pieces()

    def _convert(self, cells: Cells, places: Integers) -> Iterator[BarBatch]:
        times, stamps = self._clock.text(cells), self._clock.stamps(cells)
        roles = {role: role for role in (*PRICES, "dividend", "split") if role in cells}
        roles |= {"volume": self._volume_role} if self._volume_role else {}
        numbers = {name: self._numbers(role, cells[role]) for name, role in roles.items()}
        zeros, unknown = pa.repeat(pa.scalar(0, DECIMAL), len(places)), np.zeros(len(places), bool)
        if "volume" in numbers and self.layout.export.blank_volume:
            values, unknown, _ = numbers["volume"]
            numbers["volume"] = numbers["volume"]._replace(
                values=pc.if_else(unknown, zeros, values)
            )
        bars = {name: numbers[name].values for name in PRICES}
        bars["volume"] = numbers["volume"].values if "volume" in numbers else zeros

        priceless = reduce(np.logical_and, (numbers[name].blank for name in PRICES))
        if priceless.any() and "volume" in numbers:
            priceless &= ~true_rows(pc.not_equal(bars["volume"], zeros))
        empty = priceless & ((stamps.wall != NONE) | true_rows(pc.equal(times, "")))
        block = Block(self.source, places)
        block.leave_out(dated := empty & (stamps.wall != NONE), "Rows with a date and no prices")
        good = block.good
        good &= ~empty

        if (timeless := stamps.wall == NONE).any():
            serial = true_rows(pc.match_substring_regex(times, r"^\d{5}([.,]\d+)?$"))
            cause = "{!r} is a spreadsheet's day number: format the column as dates"
            block.reject(serial, cause, times)
            block.reject(timeless, "{!r} is not a date or time from 1970 to 2262", times)
        for name, column in numbers.items():
            text, wrong = cells[roles[name]], true_rows(column.values.is_null())
            wrong = wrong if name in bars else wrong & ~column.blank
            block.reject(wrong, f"its {name} is {{!r}}, which is not a number", text)
            if name in bars and column.too_fine.any():
                self.require_precision(name, measure(name), text.filter(column.too_fine)[0].as_py())
        symbols = pc.utf8_trim(cells["symbol"], PADDING) if "symbol" in cells else None
        if symbols is not None:
            block.reject(is_blank(symbols), "it has no symbol")
        if not good.any():
            return
        self._require_one_instrument(cells)
        closes = self._clock.closes(cells, stamps, good, partial(block.reject, shown=times))
        good &= ~self._unfinished(closes, stamps.wall, good)
        self._remark_on_volumes(cells, bars["volume"], unknown, good)
        table = pa.table({**bars, "ts_init": pa.array(closes, TIMESTAMP), "place": places})
        table = table if good.all() else table.filter(good)
        self._audit(table, {name: roles[name] for name in bars if name in roles}, cells, good)
        actions, length = list(_actions(numbers, stamps.wall, good | dated)), self._clock.length
        if symbols is None:
            yield BarBatch(self._asset(self.symbol), length, table, [it for _, it in actions])
            return
        for symbol, rows in by_key(symbols.filter(good), table):
            self._require_symbol(symbol)
            own = [action for row, action in actions if symbols[row].as_py() == symbol]
            yield BarBatch(self._asset(symbol), length, rows, own)

    def _audit(self, bars: pa.Table, roles: dict[str, str], cells: Cells, good: Mask) -> None:
        """`bars` were made of the `good` rows of `cells`. `roles` gives each column's cells."""
        reading = SecondReading(self.source, bars["place"].to_numpy())
        for name, role in roles.items():
            text, power = cells[role], self.layout.powers.get(role, 0)
            written = Written.in_text(text if good.all() else text.filter(good), self._mark, power)
            reading.require_numbers(name, written, bars[name])

    def _numbers(self, role: str, cells: pa.Array) -> Numbers:
        power = self.layout.powers.get(role, 0)
        return read_scaled(cells, self._mark, power, suffixed=role == "volume")

    def _unfinished(self, closes: Integers, wall: Integers, good: Mask) -> Mask:
        """The last bars, if they were still open when the file was saved."""
        with explaining_storage(self.path):
            saved = self.path.stat().st_mtime_ns
        rows: Mask = good & (closes > saved) & (closes - self._clock.length <= saved)
        # Where later bars follow, it is the file's time that is wrong.
        if rows.any() and not self._clock.is_last(int(wall[rows].max())):
            rows[:] = False
        if count := int(rows.sum()):
            self.source.tallies[UNFINISHED] += count
        return rows

    def _remark_on_volumes(self, cells: Cells, volumes: pa.Array, blank: Mask, good: Mask) -> None:
        remarks = {NO_VOLUME: blank}
        if self._volume_role == "volume":
            shortened = pc.match_substring_regex(cells["volume"], r"[KMB]\W*$")
            remarks[SHORTENED] = true_rows(shortened)
            if "tick_volume" in cells:
                ticked = pc.match_substring_regex(cells["tick_volume"], "[1-9]")
                none = pc.equal(volumes, pa.scalar(0, DECIMAL))
                remarks[TICKS_ALONE] = true_rows(pc.and_(ticked, none))
        for remark, rows in remarks.items():
            self.source.tallies[remark] += int(np.count_nonzero(rows & good))

    def _require_one_instrument(self, cells: Cells) -> None:
        """Databento leaves the symbols out unless it is asked for them."""
        named = "symbol" in cells or self.options.symbol or self.options.instrument_id
        if "instrument_number" in cells and not named:
            self._instrument_numbers.update(pc.unique(cells["instrument_number"]).to_pylist())
            if len(self._instrument_numbers - {""}) > 1:
                raise DataError(
                    f"{self.path}: it holds several instruments, and no symbols. Export it with "
                    "symbols, or pass --symbol if they are one continuous contract."
                )

    @cached_property
    def _mark(self) -> str:
        point = self.layout.separator == "," or self.layout.export == METATRADER
        return self._decimal_mark([*PRICES, "volume"], point_is_decimal=point)

    @cached_property
    def _volume_role(self) -> str | None:
        """MetaTrader has real volume for few instruments, and counts ticks for the others."""
        roles = self.layout.columns
        if "tick_volume" in roles:
            volumes = (cells.get("volume") for cells, _ in self.layout.blocks(["volume"]))
            if not any(it and pc.match_substring_regex(it, "[1-9]").true_count for it in volumes):
                self.source.tallies["Files whose only volume is a count of ticks"] += 1
                return "tick_volume"
        if "volume" not in roles:
            self.source.tallies["Files without a volume column, whose bars have volume 0"] += 1
            return None
        return "volume"

    def _asset(self, symbol: str) -> Asset:
        options, named, market = self.options, self._named, None
        if named and "close_time" in self.layout.columns:
            # Binance's spot files have no header, and nor had its futures files until 2022.
            folders = {"spot", "futures"}.intersection(self.path.parts)
            recent = named[2] >= SPOT_ALONE_HEADLESS_FROM and not self.layout.rows_above
            spot = folders == {"spot"} or (recent and not folders)
            market = "binance-futures" if folders == {"futures"} else None
            if not (spot or options.instrument_id or options.symbol or options.instrument_class):
                raise self.layout.question(
                    "its name does not say whether it is of spot or of futures",
                    f"--instrument-id, such as {symbol}.BINANCE or {symbol}-PERP.BINANCE",
                )
        stated = "symbol" in self.layout.columns or bool(named and not options.symbol)
        return self.source.asset(self.path, symbol, market=market, stated=stated)


def _actions(
    numbers: dict[str, Numbers], wall: Integers, rows: Mask
) -> Iterator[tuple[int, Action]]:
    for kind in numbers.keys() & {"dividend", "split"}:
        values = numbers[kind].values
        happened = pc.and_(pc.not_equal(values, pa.scalar(0, DECIMAL)), pa.array(rows))
        if kind == "split":
            happened = pc.and_(happened, pc.not_equal(values, pa.scalar(1, DECIMAL)))
        for row in where(happened).tolist():
            value: Decimal = values[row].as_py()
            if kind == "split":  # The file gives new shares for each old one.
                value = Context(prec=16).divide(1, value)
            yield row, Action(int(wall[row]) // DAY * DAY, kind, f"{value.normalize():f}")
