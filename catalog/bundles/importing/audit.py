"""A second reading of a source, by code that shares nothing with the first.

Checksums begin where a source has been read, so they cannot show a fault in reading it. Every
row's numbers are therefore read again as floats, which is quick and checks about 15 digits. The
floats are only compared, and never stored. A fault in finding the cells, or in the digits beyond
those, would recur in every row, so the first rows are enough to show it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.csv_layout import Cells, CellTable, CsvLayout
from drydock.catalog.bundles.importing.source import ImportSource
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import Mask, true_rows, whole, words
from drydock.catalog.formats.families import measure

Floats = npt.NDArray[np.float64]

SAMPLE_ROWS = 4
TRIAL_ROWS = 64
PLACES = 16
FLOAT_ERROR = 2.0**-50
PRICES = ("open", "high", "low", "close")
PADDING = ' \t"\xa0\u202f\ufeff'


class Written(NamedTuple):
    """The numbers in a column of the source. A cell without one counts as 0."""

    floats: Floats
    first: Sequence[Fraction]
    """The first few, exactly."""

    power: int = 0
    """The greatest power of ten by which one was multiplied, and any rounding of it too."""

    @classmethod
    def in_units(cls, counts: npt.NDArray[Any], scale: int = 1) -> Written:
        first = [Fraction(it, scale) for it in counts[:SAMPLE_ROWS].tolist()]
        return cls(counts / scale, first)

    @classmethod
    def in_text(cls, cells: pa.Array, mark: str, power: int = 0) -> Written:
        if mark == "." and not power and (floats := _floats(cells)) is not None:
            return cls(floats, [Fraction(Decimal(it)) for it in cells[:SAMPLE_ROWS].to_pylist()])
        coded = cells.dictionary_encode()  # Cleaning is slow, and values repeat.
        text, powers = coded.dictionary, np.full(len(coded.dictionary), power)
        if mark == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        if (floats := _floats(text)) is None:  # Units, blanks, or marks between thousands.
            last = pc.utf8_slice_codeunits(pc.utf8_trim(text, PADDING), -1)
            suffixes = pc.index_in(last, pa.array(["K", "M", "B"])).fill_null(-1).to_numpy()
            powers = np.where(suffixes < 0, power, 3 * (suffixes + 1))
            text = pc.replace_substring_regex(text, r"^\D*$", "0")
            text = pc.replace_substring_regex(text, r"[^-+.eE\d]", "")
            floats = text.cast(pa.float64()).to_numpy()
        first = [
            Fraction(Decimal(text[it].as_py())) * Fraction(10) ** int(powers[it])
            for it in coded.indices[:SAMPLE_ROWS].to_pylist()
        ]
        scaled = floats * 10.0**powers
        return cls(scaled[coded.indices.to_numpy()], first, int(powers.max(initial=0)))


def _floats(text: pa.Array) -> Floats | None:
    """None unless every cell is a bare number."""
    with suppress(pa.ArrowInvalid):
        text[:TRIAL_ROWS].cast(pa.float64())  # Arrow is slow to fail on a whole column.
        floats: Floats = text.cast(pa.float64()).to_numpy()
        return floats if np.isfinite(floats).all() else None
    return None


class SecondReading:
    """Holds what was made of some rows against what the source has at their `places`."""

    def __init__(self, source: ImportSource, places: Integers, *, rounded: bool = False) -> None:
        """`rounded` rows are already at the precision that the user gave."""
        self._source, self._places, self._rounded = source, places, rounded

    def require(self, name: str, agrees: Mask) -> None:
        if not agrees.all():
            place = int(self._places[agrees.argmin()])
            raise mismatch(f"the {name} at {self._source.describe(place)} was misread")

    def require_numbers(
        self, name: str, written: Written, made: pa.Array, absent: Mask | None = None
    ) -> None:
        """`absent` marks the rows that should have no such number."""
        made, slack = whole(made), Fraction(10**written.power, 10**PLACES)
        places = getattr(self._source.options, f"{measure(name)}_precision")
        if self._rounded and places is not None:
            slack += Fraction(1, 2 * 10**places)
        halves = words(made, 2).view(np.int64)
        low, high = halves[::2], halves[1::2]
        # In place, as fresh arrays cost more than the arithmetic.
        floats = np.add(high, low < 0, dtype=np.float64)
        floats *= 2.0**64
        floats += low
        floats /= 10.0**PLACES
        error = floats - written.floats
        np.abs(floats, out=floats)
        floats *= FLOAT_ERROR
        floats += float(slack)
        agrees = np.abs(error, out=error) <= floats
        for row, value in enumerate(made[:SAMPLE_ROWS].to_pylist()):
            agrees[row] &= abs(written.first[row] - Fraction(value or 0)) <= slack
        if absent is not None or made.null_count:
            null = true_rows(made.is_null())
            agrees = (agrees | null) & (null == (False if absent is None else absent))
        self.require(name, agrees)


def require_same_cells(table: CellTable, cells: Cells, lines: Integers) -> None:
    """That a file's first rows were cut into the cells that another parser finds in them."""
    sample = lines[:SAMPLE_ROWS].tolist()
    rows = table.first_rows(sample[-1])
    for role, column in cells.items():
        for line, cell in zip(sample, column[:SAMPLE_ROWS].to_pylist(), strict=True):
            written = "".join(rows[line - 1][table.columns[role] :][:1])  # A blank line has none.
            if written.strip(PADDING) != cell.strip(PADDING):
                raise mismatch(f"the {role} at {table.path}, line {line} was read as {cell!r:.60}")


def require_named_prices(layout: CsvLayout) -> None:
    """That each price is taken from the column that a plain English header gives it."""
    for row in layout.first_rows(layout.rows_above):
        if set(PRICES) <= set(names := [cell.strip(PADDING).lower() for cell in row]):
            if wrong := [name for name in PRICES if names[layout.columns[name]] != name]:
                raise mismatch(f"another column of {layout.path} was taken for the {wrong[0]}")
            return
