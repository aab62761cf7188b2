"""What files of bars and of ticks have in common, where their cells are read as text."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from drydock.catalog.bundles.importing.audit import require_same_cells
from drydock.catalog.bundles.importing.csv_layout import Cells, CellTable
from drydock.catalog.bundles.importing.csv_numbers import decimal_mark
from drydock.catalog.bundles.importing.source import ImportSource, Piece
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.parallel import read_ahead


class CellFile(ABC):
    """What the file leaves open is asked for, never guessed."""

    def __init__(self, source: ImportSource, table: CellTable, first_place: int) -> None:
        """A row's place is `first_place` plus its line."""
        self.source, self.table, self._first_place = source, table, first_place
        self.options = source.options
        self.path: Path = table.path

    def pieces(self) -> Iterator[Piece]:
        def ragged(line: int, cause: str) -> None:
            self.source.reject(np.array([self._first_place + line]), [cause])

        blocks = read_ahead(self.table.blocks(self.table.columns, ragged))
        for number, (cells, lines) in enumerate(blocks):
            if not number:
                require_same_cells(self.table, cells, lines)
            yield from self._convert(cells, self._first_place + lines)

    @abstractmethod
    def _convert(self, cells: Cells, places: Integers) -> Iterator[Piece]: ...

    def require_precision(self, name: str, kind: str, cell: str) -> None:
        """For a "price" or "size" that a catalog cannot hold without rounding."""
        if getattr(self.options, f"{kind}_precision") is None:
            raise self.table.question(
                f"its {name} {cell!r} has more decimal places than a catalog holds",
                f"--{kind}-precision, to round to the real number of places",
            )

    def _require_symbol(self, symbol: str) -> None:
        if self.options.symbol not in (None, "", symbol):
            raise DataError(
                f"{self.path}: its symbol column names others than {self.options.symbol!r}. "
                "Leave out --symbol, or skip that column with --columns."
            )

    def _decimal_mark(self, roles: Sequence[str], *, point_is_decimal: bool) -> str:
        """`point_is_decimal` settles a number such as 1.234, which reads both ways."""
        if self.options.decimal:
            return self.options.decimal
        mark, doubtful = self.table.evidence(roles, lambda cells: decimal_mark(cells.values()))
        if mark is None and doubtful and not (point_is_decimal and "." in doubtful):
            raise self.table.question(
                f"the number {doubtful!r} does not show which mark is the decimal one",
                "--decimal . or --decimal ,",
            )
        return mark or "."
