"""Prices, quantities and money that the Cython writer stored as floats, as exact text again."""

from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import SCALE
from drydock.catalog.formats.fixed_point import LIMITS, where
from drydock.catalog.formats.rules import reject
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.precision import NOISE_RATIO

EXACT = Context(prec=60, rounding=ROUND_HALF_UP)
STEPS = [Decimal(1).scaleb(-digits) for digits in range(SCALE + 1)]
FLOAT_INTEGERS = 2**53
GREATEST = LIMITS["size"][1]


def exact_texts(
    name: str, floats: pa.Array, precisions: Iterable[int | None], alterations: Alterations
) -> list[str | None]:
    """Each float at its precision, or as its shortest text where that is unknown or too low."""
    floats = floats.cast(pa.float64())
    valid = pc.less_equal(pc.abs(floats), float(GREATEST))
    reject(name, floats, where(pc.invert(valid)), f"an amount must be within {GREATEST:,}")
    spelled: dict[tuple[float, int | None], tuple[str, tuple[Altered, str] | None]] = {}
    texts: list[str | None] = []
    for value, digits in zip(floats.to_pylist(), precisions, strict=True):
        if value is None:
            texts.append(None)
            continue
        if (key := (value, digits)) not in spelled:
            spelled[key] = _spell(name, value, digits)
        text, remark = spelled[key]
        texts.append(text)
        if remark:
            alterations[remark] += 1
    return texts


def _spell(name: str, value: float, digits: int | None) -> tuple[str, tuple[Altered, str] | None]:
    shortest = Decimal(repr(value + 0.0))  # Adding zero turns -0.0 into 0.0.
    if digits is None:
        why = "whose precision is unknown"
    else:
        on_step = shortest.quantize(STEPS[digits], context=EXACT)
        if abs(on_step - shortest) * NOISE_RATIO <= abs(shortest):
            remark = None
            if abs(value) * 10**digits > FLOAT_INTEGERS:
                remark = (
                    Altered.APPROXIMATE,
                    f"{name}, too large for a float to keep {digits} places",
                )
            elif on_step != shortest:
                remark = Altered.SNAPPED, f"{name}, at precision {digits}"
            return f"{on_step:f}", remark
        why = f"which has more than its {digits} decimal places"
    held = shortest.quantize(STEPS[SCALE], context=EXACT)
    if held != shortest:
        return f"{held.normalize(EXACT):f}", (Altered.SNAPPED, f"{name}, at precision {SCALE}")
    return f"{held.normalize(EXACT):f}", (Altered.SHORTEST, f"{name}, {why}")


def require_same_amounts(
    name: str, floats: pa.Array, texts: pa.Array, noise: pa.Array | None = None
) -> None:
    """The second opinion: Arrow parses the text back, and it must be within noise of the float.

    `noise` gives the amounts that the noise is relative to, if they are not `floats`.
    """
    numbers = pc.list_element(pc.split_pattern(texts, " "), 0).cast(pa.float64())
    if not numbers.is_null().equals(floats.is_null()):
        raise mismatch(f"{name} does not have a value in the same rows as the source")
    before, after = (c.cast(pa.float64()).fill_null(0).to_numpy() for c in (floats, numbers))
    scale = before if noise is None else noise.fill_null(0).to_numpy()
    allowed = np.maximum(2 * np.abs(scale) / NOISE_RATIO, 10.0**-SCALE)
    if (np.abs(after - before) > allowed).any():
        raise mismatch(f"a value of {name} moved by more than float noise")
