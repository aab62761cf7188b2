"""Values that have more decimal places than their file's label.

Float noise is snapped to the step, as the 1.x reader did. Anything further off is a real value
under a label that is too low, so the label rises and the value stays. If that would take the label
away from its instrument's precision, the operator chooses between that and rounding.
"""

from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.columns import LEVEL, LEVELS, SCALE
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.fixed_point import nearest, off_step, where
from drydock.catalog.formats.rules import Measures, measures
from drydock.catalog.legacy.alterations import Alterations, Altered

NOISE_RATIO = 2**50
RAW = pa.decimal128(37, 0)
WIDE_RAW = pa.decimal256(38, 0)


class RoundedToZeroError(DataError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Use --off-step relabel, or correct that row in a copy.")
        self.cause = cause


class PrecisionFit:
    """Finds the least precision that a file's values need, one table at a time."""

    def __init__(self, label: Precision, unit: int) -> None:
        """`unit` is what one unit of a 64-bit raw is at scale 16, or 0 for wider raws."""
        self.needed = {kind: digits or 0 for kind, digits in label._asdict().items()}
        self.unit = unit
        self.exact = True

    def observe(self, table: pa.Table, kinds: Mapping[str, str] | None = None) -> None:
        for column in measures(table, kinds):
            digits = self.needed[column.kind]
            if len(rows := off_step(column.values, digits)):
                self.exact = False
                values = pc.unique(column.values.take(rows))
                while len(values := values.filter(pc.invert(self._is_noise(values, digits)))):
                    digits += 1
                self.needed[column.kind] = digits

    def _is_noise(self, values: pa.Array, digits: int) -> pa.Array:
        if digits == SCALE:
            return pa.repeat(True, len(values))
        raws, steps = values.view(RAW), nearest(values, digits).view(RAW)
        error = pc.abs(pc.subtract(raws, steps)).cast(WIDE_RAW)
        relative = pc.multiply(error, pa.scalar(Decimal(NOISE_RATIO)))
        small = pc.or_(
            pc.less_equal(relative, pc.abs(raws).cast(relative.type)),
            pc.less_equal(error, pa.scalar(Decimal(self.unit), WIDE_RAW)),
        )
        return pc.and_(small, pc.not_equal(steps, pa.scalar(Decimal(0), RAW)))


def snapped(
    tables: Iterator[pa.Table],
    precision: Precision,
    unit: int,
    expected: Checksums,
    notes: Alterations,
    kinds: Mapping[str, str] | None = None,
    rounding: Collection[str] = (),
) -> Iterator[pa.Table]:
    """The tables with every value on its step. The source's checksums are allowed for that.

    Only a "price" or "size" that is in `rounding` may move by more than float noise.
    """
    was, now = Checksums(), Checksums()
    for before in tables:
        table = before
        for column in measures(before, kinds):
            digits = getattr(precision, column.kind)
            if count := len(off_step(column.values, digits)):
                on_step = nearest(column.values, digits)
                rounds = column.kind in rounding
                _require_close(column, on_step, 10 ** (SCALE - digits) // 2 if rounds else unit)
                if rounds:
                    _require_nonzero(column, on_step)
                table = _with_values(table, column, on_step)
                what = Altered.ROUNDED if rounds else Altered.SNAPPED
                notes.note(what, f"{column.field}, at precision {digits}", count)
        was.add(before)
        now.add(table)
        yield table
    expected.allow(was, now)


def off_step_error(cause: str) -> DataError:
    return DataError(
        f"{cause}, so a backtest would skip every row beside them too. Choose --off-step round to "
        "round those values, or --off-step relabel to keep them under a wider label."
    )


def _require_nonzero(column: Measures, on_step: pa.Array) -> None:
    """Nautilus rejects a trade of no size, and drops a book level without a price or a size."""
    zero = pa.scalar(Decimal(0), on_step.type)
    if len(lost := where(pc.and_(pc.equal(on_step, zero), pc.not_equal(column.values, zero)))):
        raise RoundedToZeroError(
            f"its {column.field} of {column.values[int(lost[0])].as_py().normalize():f} would be "
            "rounded to zero."
        )


def _require_close(column: Measures, on_step: pa.Array, unit: int) -> None:
    """The checksums trust a snap, so its size gets a second opinion. The floats go no further."""
    raws = column.values.view(RAW)
    moved = pc.abs(pc.subtract(raws, on_step.view(RAW))).cast(pa.float64()).fill_null(0).to_numpy()
    allowed = pc.abs(raws).cast(pa.float64()).fill_null(0).to_numpy() / NOISE_RATIO
    if (moved > np.maximum(allowed, unit) * 1.000001).any():
        raise mismatch(f"a value of {column.field} moved by more than float noise")


def _with_values(table: pa.Table, column: Measures, values: pa.Array) -> pa.Table:
    index = table.schema.get_field_index(column.field.partition(".")[0])
    if column.lists is not None:
        lists = table.column(index).combine_chunks()
        levels = lists.flatten()
        parts = [values if part.name == column.kind else levels.field(part.name) for part in LEVEL]
        offsets = pc.subtract(lists.offsets, lists.offsets[0])
        levels = pa.StructArray.from_arrays(parts, fields=list(LEVEL))
        values = pa.ListArray.from_arrays(offsets, levels, type=LEVELS)
    return table.set_column(index, table.field(index), values)
