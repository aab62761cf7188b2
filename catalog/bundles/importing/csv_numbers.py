"""From the text of numbers to exact decimals. No float comes between."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.csv_layout import PADDING
from drydock.catalog.formats.columns import DECIMAL, SCALE, Mask, true_rows
from drydock.catalog.formats.fixed_point import nearest

WIDE = pa.decimal256(76, 50)
SAMPLE_ROWS = 512
BLANKS = ["", "null", "nan", "n/a", "na", "#n/a", "none", "-"]
OTHER_MARK = {".": ",", ",": "."}
SUFFIXES = {"K": 3, "M": 6, "B": 9}
SPACES = " '’\xa0\u202f"  # noqa: RUF001 - the Swiss group thousands with either apostrophe


class Numbers(NamedTuple):
    values: pa.Array
    """Null where the cell is blank or holds no number."""

    blank: Mask
    too_fine: Mask
    """Where a value had more places than a catalog holds, and so was rounded."""


def read_numbers(cells: pa.Array, mark: str) -> Numbers:
    nowhere = np.zeros(len(cells), bool)
    if mark == "." and not _has_exponent(cells):
        try:
            return Numbers(_decimals(cells), nowhere, nowhere)
        except pa.ArrowInvalid:
            pass
    cells = pc.utf8_trim(cells, PADDING + "$€£")
    text = pc.if_else(pc.match_substring_regex(cells, _pattern(mark)), cells, None)
    for separator in OTHER_MARK[mark] + SPACES:
        if separator.encode() in bytes(text.buffers()[2] or b""):
            text = pc.replace_substring(text, separator, "")
    text = pc.replace_substring(text, mark, ".")
    blank = nowhere
    if text.null_count:
        blank = true_rows(pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS)))
    try:
        return Numbers(text.cast(DECIMAL), blank, nowhere)
    except pa.ArrowInvalid:
        exact = text.cast(WIDE)
    exact = pc.if_else(pc.less(pc.abs(exact), pa.scalar(10**18, WIDE)), exact, None)
    return _held(exact, blank, nowhere)


def read_scaled(cells: pa.Array, mark: str, power: int, suffixed: bool) -> Numbers:
    """Each number times a power of ten. If `suffixed`, one may end in its own, as 62.43M does."""
    if not (power or (suffixed and _has_exponent(cells))):
        return read_numbers(cells, mark)
    cells, powers = pc.utf8_trim(cells, PADDING), np.full(len(cells), power)
    for suffix, own in SUFFIXES.items() if suffixed else ():
        rows = pc.match_substring_regex(cells, rf"^[^A-Za-z]*\d ?{suffix}$")
        powers[true_rows(rows)] = own
        cells = pc.if_else(rows, pc.utf8_rtrim(cells, f" {suffix}"), cells)
    values, blank, too_fine = read_numbers(cells, mark)
    distinct, places = np.unique(powers, return_inverse=True)
    factors = pa.array([Decimal(10) ** int(it) for it in distinct], pa.decimal256(19, 9))
    exact = pc.multiply(values.cast(pa.decimal256(38, SCALE)), factors.take(places))
    exact = pc.if_else(pc.less(pc.abs(exact), pa.scalar(10**18, exact.type)), exact, None)
    return _held(exact.cast(WIDE), blank, too_fine)


def _held(exact: pa.Array, blank: Mask, too_fine: Mask) -> Numbers:
    held = nearest(exact, SCALE)
    return Numbers(held.cast(DECIMAL), blank, too_fine | true_rows(pc.not_equal(held, exact)))


def decimal_mark(columns: Iterable[pa.Array]) -> tuple[str | None, str | None]:
    """The mark that most cells prove, if any do, and a cell such as 1.234 that reads both ways."""
    cells = pc.utf8_trim(pa.concat_arrays(list(columns)), PADDING + "$€£")
    point, comma = (pc.match_substring_regex(cells, _pattern(mark)) for mark in ".,")
    points, commas = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
    if points or commas:
        return "." if points >= commas else ",", None
    either = cells.filter(pc.and_(point, pc.match_substring_regex(cells, "[.,]")))
    return None, either[0].as_py() if len(either) else None


def _decimals(cells: pa.Array) -> pa.Array:
    """Ticks repeat a few prices and sizes, and finding those is quicker than parsing each."""
    if 4 * len(pc.unique(cells[:SAMPLE_ROWS])) > 3 * SAMPLE_ROWS:
        return cells.cast(DECIMAL)
    coded = cells.dictionary_encode()
    return coded.dictionary.cast(DECIMAL).take(coded.indices)


def _pattern(mark: str) -> str:
    """Its bounds keep every match within `WIDE`."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{SPACES}]\d{{3}}){{1,5}}"
    plain = rf"(?:\d{{1,20}}|{grouped})(?:[{mark}]\d{{0,30}})?|[{mark}]\d{{1,30}}"
    return rf"^[+-]?(?:{plain}|\d{{1,6}}(?:[{mark}]\d{{0,30}})?[eE][+-]?0?[01]?\d)$"


def _has_exponent(cells: pa.Array) -> bool:
    """Arrow reads a tiny one, such as 1e-400, as zero."""
    return bool(np.frombuffer(cells.buffers()[2] or b"", np.uint8).max(initial=0) > ord("9"))
