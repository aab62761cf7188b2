"""One CSV file's rows as bars. What the file leaves open is asked for, never guessed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Context, Decimal
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing import audit
from drydock.catalog.bundles.importing.csv_layout import PADDING, TIME_ROLES, read_layout, stem_of
from drydock.catalog.bundles.importing.csv_numbers import Numbers, decimal_mark, read_numbers
from drydock.catalog.bundles.importing.csv_times import (
    NONE,
    Stamps,
    date_order,
    read_stamps,
    to_utc,
)
from drydock.catalog.bundles.importing.options import bar_spec
from drydock.catalog.bundles.importing.source import Action, Asset, BarBatch, BarSource
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import (
    NO_DAY,
    ROUND_THE_CLOCK,
    Integers,
    calendar_named,
    venue_calendar,
)
from drydock.catalog.formats.columns import DECIMAL, TIMESTAMP, Mask, true_rows
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import DAY, MINUTE, SECOND, format_duration, parse_duration
from drydock.catalog.parallel import read_ahead
from drydock.catalog.quality.prices import PRICES

Cells = dict[str, pa.Array]

CSVDIR_LENGTHS = {"daily": DAY, "minute": MINUTE}
EXCHANGE_FILE_NAME = re.compile(r"([A-Z0-9_]+)-\d+(?:[smhdw]|mo)-(\d{4})-\d\d.*")
SPOT_ALONE_HEADLESS_FROM = "2023"
LONGEST_WEEKEND = 4 * DAY
SAMPLE_ROWS = 2000


class CsvFile:
    """A row's place is `first_place` plus its line."""

    def __init__(self, source: BarSource, path: Path, first_place: int) -> None:
        self.source, self.path, self.first_place = source, path, first_place
        self.options = source.options
        self.layout = read_layout(path, self.options)
        roles = self.layout.columns
        self.time_roles = [next(role for role in TIME_ROLES if role in roles)]
        if self.time_roles == ["date"] and "time" in roles:
            self.time_roles.append("time")
        self._named = named = EXCHANGE_FILE_NAME.fullmatch(stem := stem_of(path))
        self.symbol = self.options.symbol or self.layout.ticker or (named[1] if named else stem)

    def pieces(self) -> Iterator[BarBatch]:
        def ragged(line: int, cells: int) -> None:
            cause = f"the table has {self.layout.width} cells a row, and it has {cells}"
            self.source.reject(np.array([self.first_place + line]), [cause])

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
        audit.require_as_written(
            lines, layout.separator, self._mark, columns, bars, by_header=by_header
        )

    def _convert(self, cells: Cells, places: Integers) -> Iterator[BarBatch]:
        times = self._time_text(cells)
        stamps = read_stamps(times, self._date_order)
        roles = {role: role for role in (*PRICES, "dividend", "split") if role in cells}
        roles |= {"volume": self._volume_role} if self._volume_role else {}
        numbers = {name: read_numbers(cells[role], self._mark) for name, role in roles.items()}
        zeros = pa.repeat(pa.scalar(0, DECIMAL), len(places))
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
        closes = self._closes(stamps, good, lambda rows, cause: reject(rows, times, cause))
        table = pa.table({**bars, "ts_init": pa.array(closes, TIMESTAMP), "place": places})
        announced = good | (empty & (stamps.wall != NONE))
        actions = list(_actions(numbers, stamps.wall, announced))
        if symbols is None:
            table = table if good.all() else table.filter(good)
            yield BarBatch(self._asset(self.symbol), self._length, table, [it for _, it in actions])
            return
        rows = pa.table({"symbol": symbols, "row": np.arange(len(places))}).filter(good)
        groups = rows.group_by("symbol", use_threads=False).aggregate([("row", "list")])
        for symbol, members in zip(groups["symbol"].to_pylist(), groups["row_list"], strict=True):
            own = [action for row, action in actions if symbols[row].as_py() == symbol]
            yield BarBatch(self._asset(symbol), self._length, table.take(members.values), own)

    def _closes(self, stamps: Stamps, good: Mask, reject: Callable[[Mask, str], None]) -> Integers:
        wall, stamp, daily = np.where(good, stamps.wall, 0), self._stamp, self._length == DAY
        apart = np.abs(np.diff(wall[good]))
        if (
            not self.options.interval
            and (closer := apart[(apart > 0) & (apart < self._length)]).size
        ):
            lengths = f"{format_duration(self._length)} and {format_duration(int(closer.min()))}"
            raise self._question(f"its rows are both {lengths} apart", "--interval")
        if stamp is None and daily and self._calendar and not (wall % DAY).any():
            closes = calendar_named(self._calendar).close_of(wall // DAY)
            reject(closes == NO_DAY, f"{{!r}} is not a trading day of {self._calendar}")
            return closes
        zoneless = good & (stamps.offset == NONE)
        timezone = self.options.timezone or ("UTC" if self._csvdir_length == MINUTE else None)
        dated = not stamps.has_clock[good].any()
        if stamp == "close" and dated:
            raise self._question("its dates have no time of day, so they are not closes", _DAILY)
        if stamp is None or (zoneless.any() and timezone is None):
            wanted = ["--stamp open or --stamp close"] if stamp is None else []
            wanted += ["--timezone, such as UTC"] if zoneless.any() and not timezone else []
            unknown = "the zone of its times" if stamp else "when its bars close"
            at_midnight = stamp is None and daily and not (wall % DAY).any()
            options = _DAILY if at_midnight else ", and ".join(wanted)
            raise self._question(f"it does not say {unknown}", options)
        ahead = self._length if stamp == "open" else 0
        closes = wall - np.where(stamps.offset == NONE, 0, stamps.offset) + ahead
        if timezone and zoneless.any():
            # A day ends at the same local time on the next, whether that is 23 or 25 hours on.
            earliest, latest = to_utc(wall + ahead * daily, timezone)
            if not daily:
                cause = f"{{!r}} comes twice or never in {timezone}, as the clocks change"
                reject(zoneless & (earliest != latest), cause)
            closes = np.where(zoneless, latest + ahead * (not daily), closes)
        if self.time_roles == ["close_time"]:  # Often one unit short of the close.
            closes = -(-closes // SECOND) * SECOND
        reject(closes < 0, "{!r} is before 1970")
        return closes

    @cached_property
    def _stamp(self) -> str | None:
        if self.options.stamp:
            return self.options.stamp
        if self.time_roles == ["open_time"] or self.layout.metatrader:
            return "open"
        if self.time_roles == ["close_time"] or self._csvdir_length == MINUTE:
            return "close"
        return None

    @cached_property
    def _csvdir_length(self) -> int | None:
        """Only a directory that was given as a csvdir follows zipline's conventions."""
        return CSVDIR_LENGTHS.get(self.path.parent.name) if self.source.kind == "csvdir" else None

    @cached_property
    def _length(self) -> int:
        if given := self.options.interval:
            return parse_duration(given)
        if self._csvdir_length:
            return self._csvdir_length
        walls = np.empty(0, np.int64)
        for cells, _ in self.layout.blocks([*self.time_roles, "close_time"]):
            wall = read_stamps(self._time_text(cells), self._date_order).wall
            if self.time_roles == ["open_time"] and "close_time" in cells:
                ends = read_stamps(
                    pc.utf8_trim(cells["close_time"], PADDING), self._date_order
                ).wall
                lengths = -((wall - ends)[(wall != NONE) & (ends != NONE)] // SECOND) * SECOND
                if len(lengths) and bar_spec(length := int(np.median(lengths))):
                    return length
            walls = np.union1d(walls, wall[wall != NONE])
            if len(walls) > SAMPLE_ROWS:
                break
        spacings, counts = np.unique(np.diff(walls), return_counts=True)
        if not (walls % DAY).any() and (len(walls) < 2 or spacings[0] <= LONGEST_WEEKEND):
            return DAY
        # The usual spacing is the length, unless some rows are closer still.
        if len(walls) > 2 and counts.argmax() == 0 and bar_spec(length := int(spacings[0])):
            return length
        least = f" (some are {format_duration(int(spacings[0]))} apart)" if len(spacings) else ""
        raise self._question(
            f"its rows do not show how long a bar is{least}", "--interval, from 1s to 1d"
        )

    @cached_property
    def _date_order(self) -> str | None:
        if self.options.date_order:
            return self.options.date_order
        order, doubtful = self._evidence(
            self.time_roles, lambda it: date_order(self._time_text(it))
        )
        if order is None and doubtful:
            raise self._question(
                f"the date {doubtful!r} does not show whether the day or the month comes first",
                "--date-order dmy, mdy or ymd",
            )
        return order

    @cached_property
    def _mark(self) -> str:
        if self.options.decimal:
            return self.options.decimal
        roles = [*PRICES, "volume"]
        mark, doubtful = self._evidence(roles, lambda cells: decimal_mark(cells.values()))
        always_point = self.layout.separator == "," or self.layout.metatrader
        if mark is None and doubtful and not (always_point and "." in doubtful):
            raise self._question(
                f"the number {doubtful!r} does not show which mark is the decimal one",
                "--decimal . or --decimal ,",
            )
        return mark or "."

    def _evidence(
        self, roles: Sequence[str], judge: Callable[[Cells], tuple[str | None, str | None]]
    ) -> tuple[str | None, str | None]:
        """Read until some rows settle a question. Otherwise, give a cell that leaves it open."""
        doubtful = None
        for cells, lines in self.layout.blocks(roles):
            for start in range(0, len(lines), SAMPLE_ROWS):
                answer, cell = judge(
                    {k: it[start : start + SAMPLE_ROWS] for k, it in cells.items()}
                )
                if answer:
                    return answer, None
                doubtful = doubtful or cell
        return None, doubtful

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

    @cached_property
    def _calendar(self) -> str | None:
        venue = self.options.venue or (self.options.instrument_id or "").rpartition(".")[2]
        return self.options.calendar or venue_calendar(venue)

    def _asset(self, symbol: str) -> Asset:
        options, named, market = self.options, self._named, None
        if named and "close_time" in self.layout.columns:
            # Binance's spot files have no header, and nor had its futures files until 2022.
            folders = {"spot", "futures"}.intersection(self.path.parts)
            recent = named[2] >= SPOT_ALONE_HEADLESS_FROM and not self.layout.rows_above
            spot = folders == {"spot"} or (recent and not folders)
            market = "binance-futures" if folders == {"futures"} else None
            if not (spot or options.instrument_id or options.symbol or options.instrument_class):
                raise self._question(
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

    def _time_text(self, cells: Cells) -> pa.Array:
        parts = [pc.utf8_trim(cells[role], PADDING) for role in self.time_roles]
        if len(parts) == 1:
            return parts[0]
        return pc.utf8_trim(pc.binary_join_element_wise(*parts, " "), PADDING)

    def _require_precision(self, name: str, cell: str) -> None:
        kind = "size" if name == "volume" else "price"
        if getattr(self.options, f"{kind}_precision") is None:
            raise self._question(
                f"its {name} {cell!r} has more decimal places than a catalog holds",
                f"--{kind}-precision, to round to the real number of places",
            )

    def _question(self, cause: str, options: str) -> DataError:
        return DataError(f"{self.path}: {cause}. Pass {options}.")


_DAILY = (
    f"--calendar (such as XNYS or {ROUND_THE_CLOCK}) if the dates are trading days, "
    "or --stamp open and --timezone if each bar runs for a day from its stamp"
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
