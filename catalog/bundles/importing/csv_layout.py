"""Reading the cells of a CSV file whose layout is known. The one place that opens one."""

from __future__ import annotations

import csv
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from zlib_ng import zlib_ng

from drydock.catalog.bundles.importing.archives import unpacked
from drydock.catalog.bundles.importing.csv_exports import Export
from drydock.catalog.errors import DataError, storage_error
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.fixed_point import where

Cells = dict[str, pa.Array]
Ragged = Callable[[int, str], None]
"""Hears of a row of another width than the table's: its line, and a sentence that says so."""

Judge = Callable[[Cells], tuple[str | None, str | None]]
"""Gives the answer that some rows prove, if they do, and otherwise a cell that leaves it open."""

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


@dataclass(frozen=True)
class CellTable(ABC):
    """A file whose cells are read as text."""

    path: Path
    columns: dict[str, int]
    """By role."""

    @abstractmethod
    def blocks(
        self, roles: Collection[str], ragged: Ragged | None = None
    ) -> Iterator[tuple[Cells, Integers]]:
        """Cells by role, with their lines.

        Without `ragged` the caller is only looking, and the first few rows may be enough.
        """

    @abstractmethod
    def first_rows(self, count: int) -> list[list[str]]:
        """The cells of its first lines, found in another way than `blocks` finds them."""

    def evidence(self, roles: Sequence[str], judge: Judge) -> tuple[str | None, str | None]:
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

    def date_order(
        self, roles: Sequence[str], judge: Judge, dotted: str | None = None
    ) -> str | None:
        """`dotted` is the order to take for dates such as 01.02.2024, if none of them shows it."""
        order, doubtful = self.evidence(roles, judge)
        if order is None and "." in (doubtful or ""):
            order = dotted
        if order is None and doubtful:
            raise self.question(
                f"the date {doubtful!r} does not show whether the day or the month comes first",
                "--date-order dmy, mdy or ymd",
            )
        return order

    def question(self, cause: str, options: str) -> DataError:
        return DataError(f"{self.path}: {cause}. Pass {options}.")


@dataclass(frozen=True)
class CsvLayout(CellTable):
    encoding: str | None
    separator: str
    rows_above: int
    width: int
    ticker: str | None = None
    export: Export = field(default_factory=Export)
    powers: dict[str, int] = field(default_factory=dict)
    """By role, the power of ten that the file says its numbers are to be multiplied by."""

    timezone: str | None = None
    length: int | None = None
    """That of a bar, if the layout states it."""

    def blocks(
        self, roles: Collection[str], ragged: Ragged | None = None
    ) -> Iterator[tuple[Cells, Integers]]:
        size = BLOCK_CHARACTERS if ragged else min(GLANCE_CHARACTERS, BLOCK_CHARACTERS)
        with opened(self.path, self.encoding) as text:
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

    def first_rows(self, count: int) -> list[list[str]]:
        with opened(self.path, self.encoding) as text:
            return split_lines(islice(text, count), self.separator)

    def _parse(
        self, block: str, first: int, ragged: Ragged | None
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
                cause = f"the table has {self.width} cells a row, and it has {row.actual_columns}"
                ragged(first + row.number - 1, cause)
        return table, lines, len(rows)


def first_lines(path: Path, encoding: str | None) -> list[str]:
    with opened(path, encoding) as text:
        return text.read(HEAD_CHARACTERS).split("\n")[:HEAD_LINES]


def split_lines(lines: Iterable[str], separator: str) -> list[list[str]]:
    """Each by itself, so that an open quote cannot take in the next."""
    return [next(csv.reader([line], delimiter=separator)) for line in lines]


def stem_of(path: Path) -> str:
    return re.sub(r"(?i)(\.(csv|tsv|txt|parquet))?(\.(gz|zip))?$", "", path.name)


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[IO[str]]:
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
