"""A second reading of a few of a source's bars, by code that shares nothing with the first.

Checksums begin where a source has been read. A fault in reading it would recur in every row.
"""

import csv
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from drydock.catalog.formats.checksums import mismatch

SAMPLE_ROWS = 4
PRICES = ("open", "high", "low", "close")
FINEST = Fraction(1, 10**16)


def require_as_written(
    lines: Iterable[str],
    separator: str,
    mark: str,
    columns: Mapping[str, int],
    bars: Mapping[int, Mapping[str, Decimal]],
    *,
    powers: Mapping[str, int],
    by_header: bool,
) -> None:
    """`bars` are by line number, and `columns` says which cell each of their values is from."""
    for number, line in enumerate(lines, 1):
        if number not in bars and not (by_header and number < min(bars) and "lose" in line.lower()):
            continue
        cells = [cell.strip(' "').lower() for cell in next(csv.reader([line], delimiter=separator))]
        if number in bars:
            for name, index in columns.items():
                text = re.sub(rf"[^-+e\d{mark}]", "", cells[index]).replace(mark, ".")
                power = 3 * ("kmb".find(cells[index][-1:] or "?") + 1) or powers.get(name, 0)
                number_read = Decimal(text) if re.search(r"\d", text) else 0
                written = Fraction(number_read) * Fraction(10) ** power
                if abs(written - Fraction(bars[number][name])) > FINEST * 10 ** max(power, 0):
                    raise mismatch(
                        f"{cells[index]} on line {number} was read as {bars[number][name]}"
                    )
        elif set(PRICES) <= set(cells):
            by_header = False
            if wrong := [name for name in PRICES if cells[columns[name]] != name]:
                raise mismatch(f"another column was taken for the {wrong[0]}")


def require_as_stored(name: str, stored: Iterable[int], scale: int, made: pa.Array) -> None:
    for integer, value in zip(stored, made[:SAMPLE_ROWS].to_pylist(), strict=False):
        if Fraction(value) != Fraction(int(integer), scale):
            raise mismatch(f"the {name} {integer}/{scale} was read as {value}")
