"""One CSV file's rows as bars. What the file leaves open is asked for, never guessed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Context, Decimal
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing import audit
from drydock.catalog.bundles.importing.csv_closes import BarClock
from drydock.catalog.bundles.importing.csv_exports import METATRADER
from drydock.catalog.bundles.importing.csv_layout import PADDING, Cells, read_layout, stem_of
from drydock.catalog.bundles.importing.csv_numbers import Numbers, decimal_mark, read_scaled
from drydock.catalog.bundles.importing.csv_times import NONE
from drydock.catalog.bundles.importing.source import UNFINISHED, Action, Asset, BarBatch, BarSource
from drydock.catalog.errors import DataError, explaining_storage
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import DECIMAL, TIMESTAMP, Mask, true_rows
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import DAY, MINUTE
from drydock.catalog.parallel import read_ahead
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


class CsvFile:
    """A row's place is `first_place` plus its line."""

    def __init__(self, source: BarSource, path: Path, first_place: int) -> None:
        self.source, self.path, self.first_place = source, path, first_place
        self.options = source.options
        self.layout = read_layout(path, self.options)
        # Only a directory that was given as a csvdir follows zipline's conventions.
        csvdir = CSVDIR_LENGTHS.get(path.parent.name) if source.kind == "csvdir" else None
        self._clock = BarClock(self.layout, self.options, csvdir)
        self._instrument_numbers: set[str] = set()
        self._named = named = EXCHANGE_FILE_NAME.fullmatch(stem := stem_of(path))
        self.symbol = self.options.symbol or self.layout.ticker or (named[1] if named else stem)

    def pieces(self) -> Iterator[BarBatch]:
        def ragged(line: int, cells: int) -> None:
            cause = f"the table has {self.layout.width} cells a row, and it has {cells}"
            self.source.reject(np.array([self.first_place + line]), [cause])

        self.source.tallies[SPLIT_ADJUSTED] += self.layout.export.split_adjusted
        self.source.tallies[SCALED] += any(self.layout.powers.values())
        blocks = read_ahead(self.layout.blocks(self.layout.columns, ragged))
        batches = (it for cells, at in blocks for it in self._convert(cells, self.first_place + at))
        for batch in batches:
            yield batch
            if len(batch.bars):
                self._audit(batch.bars[: audit.SAMPLE_ROWS].drop_columns("ts_init"))
                break
        yield from batches

    def _audit(self, sample: pa.Table) -> None:
        layout, by_header = self.layout, not self.options.columns
        bars = {bar["place"] - self.first_place: bar for bar in sample.to_pylist()}
        columns = {name: layout.columns[name] for name in PRICES}
        if self._volume_role:
            columns["volume"] = layout.columns[self._volume_role]
        lines = layout.lines(max(bars))
        powers = {name: layout.powers.get(name, 0) for name in PRICES}
        powers["volume"] = layout.powers.get(self._volume_role or "", 0)
        audit.require_as_written(
            lines, layout.separator, self._mark, columns, bars, powers=powers, by_header=by_header
        )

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
        self.source.tallies["Rows with a date and no prices, left out"] += int(
            np.count_nonzero(empty & (stamps.wall != NONE))
        )
        good = ~empty

        def reject(rows: Mask, text: pa.Array, cause: str) -> None:
            found = np.flatnonzero(rows & good)
            self.source.reject(places[found], (cause.format(text[i].as_py()[:60]) for i in found))
            good[found] = False

        if (timeless := stamps.wall == NONE).any():
            serial = true_rows(pc.match_substring_regex(times, r"^\d{5}([.,]\d+)?$"))
            reject(serial, times, "{!r} is a spreadsheet's day number: format the column as dates")
        reject(timeless, times, "{!r} is not a date or time from 1970 to 2262")
        for name, column in numbers.items():
            wrong = true_rows(column.values.is_null())
            wrong = wrong if name in bars else wrong & ~column.blank
            reject(wrong, cells[roles[name]], f"its {name} is {{!r}}, which is not a number")
            if name in bars and column.too_fine.any():
                self._require_precision(name, cells[roles[name]].filter(column.too_fine)[0].as_py())
        symbols = self._symbols(cells)
        if symbols is not None:
            reject(true_rows(pc.equal(symbols, "")), symbols, "it has no symbol")
        if not good.any():
            return
        self._require_one_instrument(cells)
        closes = self._clock.closes(cells, stamps, good, lambda it, why: reject(it, times, why))
        good &= ~self._unfinished(closes, stamps.wall, good)
        self._remark_on_volumes(cells, bars["volume"], unknown, good)
        table = pa.table({**bars, "ts_init": pa.array(closes, TIMESTAMP), "place": places})
        announced = good | (empty & (stamps.wall != NONE))
        actions = list(_actions(numbers, stamps.wall, announced))
        if symbols is None:
            table = table if good.all() else table.filter(good)
            yield BarBatch(
                self._asset(self.symbol), self._clock.length, table, [it for _, it in actions]
            )
            return
        rows = pa.table({"symbol": symbols, "row": np.arange(len(places))}).filter(good)
        groups = rows.group_by("symbol", use_threads=False).aggregate([("row", "list")])
        for symbol, members in zip(groups["symbol"].to_pylist(), groups["row_list"], strict=True):
            own = [action for row, action in actions if symbols[row].as_py() == symbol]
            yield BarBatch(self._asset(symbol), self._clock.length, table.take(members.values), own)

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
        self.source.tallies[UNFINISHED] += int(rows.sum())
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
        if self.options.decimal:
            return self.options.decimal
        roles = [*PRICES, "volume"]
        mark, doubtful = self.layout.evidence(roles, lambda cells: decimal_mark(cells.values()))
        always_point = self.layout.separator == "," or self.layout.export == METATRADER
        if mark is None and doubtful and not (always_point and "." in doubtful):
            raise self.layout.question(
                f"the number {doubtful!r} does not show which mark is the decimal one",
                "--decimal . or --decimal ,",
            )
        return mark or "."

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

    def _symbols(self, cells: Cells) -> pa.Array | None:
        if "symbol" not in cells:
            return None
        symbols = pc.utf8_trim(cells["symbol"], PADDING)
        if self.options.symbol and {*pc.unique(symbols).to_pylist()} - {"", self.options.symbol}:
            raise DataError(
                f"{self.path}: its symbol column names others than {self.options.symbol!r}. "
                "Leave out --symbol, or skip that column with --columns."
            )
        return symbols

    def _require_precision(self, name: str, cell: str) -> None:
        kind = "size" if name == "volume" else "price"
        if getattr(self.options, f"{kind}_precision") is None:
            raise self.layout.question(
                f"its {name} {cell!r} has more decimal places than a catalog holds",
                f"--{kind}-precision, to round to the real number of places",
            )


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
