import pyarrow as pa
import pytest

from drydock.catalog.formats.columns import DECIMAL, SCALE
from drydock.catalog.formats.fixed_point import LIMITS, off_step, out_of_range


def decimals(raws):
    return pa.array([raw.to_bytes(16, "little", signed=True) for raw in raws], pa.binary(16)).view(
        DECIMAL
    )


@pytest.mark.parametrize("precision", range(SCALE))
def test_a_value_that_is_off_by_any_one_bit_is_off_step(precision):
    step = 10 ** (SCALE - precision)
    on_step = [0, step, -7 * step, 4_200_001 * step, LIMITS["size"][1] * 10**SCALE]
    off = [raw + sign * 2**bit for raw in on_step for bit in range(97) for sign in (1, -1)]
    found = off_step(decimals([1, *on_step, *off])[1:], precision)
    assert found.tolist() == list(range(len(on_step), len(on_step) + len(off)))


@pytest.mark.parametrize("measure", LIMITS)
def test_the_limits_are_exact_whatever_else_the_column_holds(measure):
    least, greatest = (limit * 10**SCALE for limit in LIMITS[measure])
    cases = {least - 1: True, least: False, 0: False, greatest: False, greatest + 1: True}
    for raw, outside in cases.items():
        assert out_of_range(decimals([5, raw]), measure).tolist() == [1] * outside
    assert not len(out_of_range(decimals([]), measure))
