"""Where the table is in a CSV file, and what its columns hold. The one place that opens one."""

from __future__ import annotations

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from zlib_ng import zlib_ng

from drydock.catalog.bundles.importing.archives import unpacked
from drydock.catalog.bundles.importing.csv_exports import (
    BILLIONTHS,
    DATABENTO,
    DATABENTO_LENGTHS,
    SMALL_CHANGE,
    UTC_IN_NAME,
    Export,
    counts_billionths,
    export_of,
    plain_name,
    stated_power,
)
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.errors import DataError, storage_error
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.quality.prices import PRICES

Cells = dict[str, pa.Array]

HEAD_LINES = 100
SAMPLE_ROWS = 2000
HEAD_CHARACTERS = 1 << 18
GLANCE_CHARACTERS = 4096
BLOCK_CHARACTERS = 6 << 20
LONGEST_LINE = 2 << 20
END_OF_FILE = "\x1a"
SEPARATORS = "\t;|,"
PADDING = ' \t"\xa0\u202f'

UNREADABLE: tuple[type[Exception], ...] = (
    UnicodeError,
    OSError,
    EOFError,
    cast(type[Exception], zlib_ng.error),  # Its stub calls it an instance.
    csv.Error,
    pa.ArrowException,
)

# Each role's names, in lower case and without spaces or punctuation.
_NAMES = {
    "date": "date day tradedate datum fecha data",
    "time": "time zeit uhrzeit heure hora",
    "timestamp": "timestamp datetime",
    "open_time": "opentime",
    "close_time": "closetime",
    "open": "open o openprice eröffnung erster ouverture apertura abertura",
    "high": "high h highprice hoch höchst plushaut máximo massimo",
    "low": "low l lowprice tief tiefst plusbas mínimo minimo",
    "close": "close c closeprice closelast schluss schlusskurs clôture cierre chiusura",
    "volume": "volume v vol volumen",
    "tick_volume": "tickvol tickvolume",
    "symbol": "symbol ticker",
    "dividend": "dividend dividends",
    "split": "split splits stocksplits",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
TIME_ROLES = ("open_time", "timestamp", "date", "time", "close_time")
NAME_THEM = "Name each in order, with - to skip one: --columns date,open,high,low,close,-,volume"
KLINES = "open_time,open,high,low,close,volume,close_time"
# An open time, five values, a close time that is one unit short of a second, and five more.
KLINES_ROW = re.compile(r"\W?\d{13}(\d{3})?\b.*\b\d{10}(\d{3})?999\b(\W+\w+){5}")
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*")


@dataclass(frozen=True)
class CellTable(ABC):
    """A file whose cells are read as text."""

    path: Path

    @abstractmethod
    def blocks(
        self, roles: Collection[str], ragged: Callable[[int, int], None] | None = None
    ) -> Iterator[tuple[Cells, Integers]]: ...

    def evidence(
        self, roles: Sequence[str], judge: Callable[[Cells], tuple[str | None, str | None]]
    ) -> tuple[str | None, str | None]:
        """Read until some rows settle a question. Otherwise, give a cell that leaves it open."""
        doubtful = None
        for cells, lines in self.blocks(roles):
            for start in range(0, len(lines), SAMPLE_ROWS):
                answer, cell = judge(
                    {k: it[start : start + SAMPLE_ROWS] for k, it in cells.items()}
                )
                if answer:
                    return answer, None
                doubtful = doubtful or cell
        return None, doubtful

    def question(self, cause: str, options: str) -> DataError:
        return DataError(f"{self.path}: {cause}. Pass {options}.")


@dataclass(frozen=True)
class CsvLayout(CellTable):
    encoding: str | None
    separator: str
    rows_above: int
    width: int
    columns: dict[str, int]
    """By role."""

    ticker: str | None = None
    export: Export = field(default_factory=Export)
    powers: dict[str, int] = field(default_factory=dict)
    """By role, the power of ten that the file says its numbers are to be multiplied by."""

    timezone: str | None = None
    length: int | None = None
    """That of a bar, if the layout states it."""

    def blocks(
        self, roles: Collection[str], ragged: Callable[[int, int], None] | None = None
    ) -> Iterator[tuple[Cells, Integers]]:
        """Cells by role, as text, with their lines. `ragged` hears of a row of another width.

        Without it the caller is only looking, and the first few rows may be enough.
        """
        size = BLOCK_CHARACTERS if ragged else min(GLANCE_CHARACTERS, BLOCK_CHARACTERS)
        with _opened(self.path, self.encoding) as text:
            first = 1 + sum(1 for _ in islice(text, self.rows_above))
            while block := text.read(size):
                block += (rest := text.readline(LONGEST_LINE))
                if len(rest) == LONGEST_LINE:
                    raise DataError(f"{self.path}: a line is megabytes long. Export it again.")
                table, lines, count = self._parse(block, first, ragged)
                first, size = first + count, min(8 * size, BLOCK_CHARACTERS)
                if len(lines):
                    held = (role for role in roles if role in self.columns)
                    yield {role: whole(table.column(self.columns[role])) for role in held}, lines

    def lines(self, count: int) -> Iterator[str]:
        with _opened(self.path, self.encoding) as text:
            yield from islice(text, count)

    def _parse(
        self, block: str, first: int, ragged: Callable[[int, int], None] | None
    ) -> tuple[pa.Table, Integers, int]:
        skipped: list[Any] = []

        def skip(row: Any) -> str:
            skipped.append(row)
            return "skip"

        content, names = block.encode(), list(map(str, range(self.width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # Only on one thread does it number the rows that it skips.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        rows = np.arange(len(table) + len(skipped))
        lines = first + np.delete(rows, [row.number - 1 for row in skipped])
        spanning = [first + row.number - 1 for row in skipped if "\n" in row.text]
        if '"' in block:
            for cells in table.columns:
                spanning += lines[where(pc.match_substring(whole(cells), "\n"))].tolist()
        if spanning:
            raise DataError(
                f"{self.path}, line {min(spanning)}: a quote is not closed on this line, and would "
                "hide the rows below. Close it, or remove the line break from the cell."
            )
        for row in skipped:
            if ragged and row.text.strip(PADDING + SEPARATORS + END_OF_FILE):
                ragged(first + row.number - 1, row.actual_columns)
        return table, lines, len(rows)


def read_layout(path: Path, options: ImportOptions) -> CsvLayout:
    with _opened(path, options.encoding):
        return _layout(path, options.encoding, first_lines(path, options.encoding), options.columns)


def first_lines(path: Path, encoding: str | None) -> list[str]:
    with _opened(path, encoding) as text:
        return text.read(HEAD_CHARACTERS).split("\n")[:HEAD_LINES]


def stem_of(path: Path) -> str:
    return re.sub(r"(?i)(\.(csv|tsv|txt|parquet))?(\.(gz|zip))?$", "", path.name)


def _layout(path: Path, encoding: str | None, lines: Sequence[str], given: str | None) -> CsvLayout:
    if not any(line.strip() for line in lines):
        raise DataError(f"{path}: it is empty. Export it again.")
    cells = [re.split(f"[{SEPARATORS}]", line) for line in lines]
    header = next((i for i, row in enumerate(cells) if {*_roles(row)} >= set(PRICES)), None)
    numeric = (i for i, row in enumerate(cells) if sum(map(_is_number, row)) >= len(PRICES))
    sample = next(numeric, None) if header is None else header
    if header is None and not given and any(KLINES_ROW.match(line[:500]) for line in lines):
        given = KLINES
    if sample is None or (header is None and not given):
        raise DataError(
            f"{path}: none of its first {HEAD_LINES} lines names the open, high, low and close, "
            f"a price and size, or a bid and ask. {NAME_THEM}"
        )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)  # A comma may be a decimal mark, so it comes last.
    separator = sniffer.sniff(lines[sample], SEPARATORS).delimiter
    rows = [
        [cell.strip(PADDING) for cell in next(csv.reader([line], delimiter=separator))]
        for line in lines
    ]
    names = given.split(",") if given else rows[sample]
    columns = _columns(path, names, strict=bool(given))

    # Until the rows come titles, units, or yfinance's lines for the ticker and the date.
    ticker, first = None, 0 if header is None else header + 1
    while first < len(rows):
        roles = list(map(_role, row := rows[first]))
        if "symbol" in roles and len(row) == len(names):
            ticker = row[columns["close"]]
        elif any(map(_is_number, row)) or (row and row[0][:1].isdigit()):
            break
        elif not columns.keys() & TIME_ROLES:
            columns |= {role: index for index, role in enumerate(roles) if role in TIME_ROLES}
        first += 1
    if first == len(rows):
        raise DataError(f"{path}: it has a header and no rows. Export it again.")
    if not columns.keys() & TIME_ROLES:
        if names[0]:
            raise DataError(f"{path}: no column is named as a date or time. {NAME_THEM}")
        columns["date"] = 0  # An index that pandas wrote.
    if not given and not columns.keys() & {"volume", "tick_volume"}:
        raise DataError(
            f"{path}: no column is named as the volume. {NAME_THEM} (leave out volume to make it 0)"
        )
    # Rows may end in a separator that the header lacks, or the other way round.
    widths = [len(row) for row in rows[first:] if len(row) > max(columns.values())]
    if not widths:
        raise DataError(f"{path}, line {first + 1}: it has too few cells for {','.join(names)}.")
    width = max(widths, key=widths.count)
    if not given and any(any(row[len(names) :]) for row in rows[first:] if len(row) == width):
        width = len(names)
    layout = CsvLayout(path, encoding, separator, first, width, columns, ticker)
    # With --columns, a header of unknown names may still state units.
    top = max(first - 1, 0) if header is None else header
    labels = [row for row in rows[top:first] if len(row) > max(columns.values())]
    labels = [row for row in labels if labels[0] is row or "symbol" not in map(_role, row)]
    body = [row for row in rows[first:] if len(row) == width]
    return _as_labelled(layout, labels, body, named=bool(given)) if labels else layout


def _as_labelled(
    layout: CsvLayout, labels: Sequence[list[str]], rows: Sequence[list[str]], named: bool
) -> CsvLayout:
    """With what its header, and any line of units, say about the values below them."""
    export, length = export_of(labels[0]), None
    label = {role: " ".join(row[at] for row in labels) for role, at in layout.columns.items()}
    powers = {"volume": stated_power(label.get("volume", ""))}
    odd = [label[it] for it in PRICES if SMALL_CHANGE.search(label[it]) or stated_power(label[it])]
    if odd and not named:
        raise layout.question(
            f"{odd[0]!r} states a unit that may not be that of the instrument's prices",
            "--columns, naming each column, to take them as they are written",
        )
    if export is DATABENTO:
        names = list(map(plain_name, labels[0]))
        stamps, kinds = ([row[names.index(it)] for row in rows] for it in ("tsevent", "rtype"))
        length = DATABENTO_LENGTHS.get(kinds[0]) if kinds else None
        prices = [row[layout.columns[role]] for row in rows for role in PRICES]
        if counts_billionths(stamps, list(filter(_is_number, prices))):
            powers |= dict.fromkeys(PRICES, BILLIONTHS)
    in_utc = any(UTC_IN_NAME.search(label.get(role, "")) for role in TIME_ROLES)
    if named:  # The user has said which end of a bar its time is, or will.
        export = replace(export, stamp=export.stamp if "tick_volume" in label else None)
    return replace(
        layout, export=export, powers=powers, timezone="UTC" if in_utc else None, length=length
    )


def _columns(path: Path, names: Sequence[str], strict: bool) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, (name, role) in enumerate(zip(names, _roles(names), strict=True)):
        if role is None:
            if strict and name.strip() not in ("", "-"):
                raise DataError(f"--columns names {name!r}. Use -, or {', '.join(_NAMES)}.")
        elif columns.setdefault(role, index) != index:
            raise DataError(
                f"{path}: columns {columns[role] + 1} and {index + 1} both hold the {role}. "
                "Choose with --columns, giving - for each column to skip."
            )
    if absent := [role for role in PRICES if role not in columns]:
        raise DataError(f"{path}: no column holds the {absent[0]}. Name it in --columns.")
    return columns


def _roles(header: Sequence[str]) -> list[str | None]:
    """A vendor's own name for a role counts only where no column has a usual one."""
    usual = list(map(_role, header))
    own = {name: role for name, role in export_of(header).roles.items() if role not in usual}
    return [role or own.get(plain_name(name)) for name, role in zip(header, usual, strict=True)]


def _role(name: str) -> str | None:
    return ROLES.get(plain_name(name))


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip(PADDING)[:64]))


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Without an encoding, it is the one that a byte-order mark names, or else UTF-8."""
    try:
        with unpacked(path) as file:
            yield io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)[:4]))
    except UNREADABLE as error:
        if isinstance(error, OSError) and error.errno:
            raise storage_error(path, error) from error
        advice = "Check that it is a whole CSV file, and that every quote in it is closed"
        if isinstance(error, UnicodeError):
            advice = "If it is CSV text, give its encoding, such as --encoding cp1252"
        raise DataError(f"{path}: it cannot be read ({error!s:.200}). {advice}.") from error
