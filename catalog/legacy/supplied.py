"""What the operator says of a file."""

from typing import NamedTuple

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import Precision

ROUND, RELABEL = "round", "relabel"
OFF_STEP = (
    "For values with more decimal places than their instrument: round them, or relabel their "
    "file, whose rows a backtest then skips."
)


def require_off_step(choice: str | None) -> None:
    if choice not in (None, ROUND, RELABEL):
        raise RefusedError(f"--off-step {choice}: give {ROUND} or {RELABEL}.")


class Supplied(NamedTuple):
    """Facts from outside a file. Each counts only where the file states nothing usable."""

    type_name: str | None = None
    identifier: str | None = None
    precision: Precision = Precision()
    pnl_currency: str | None = None
    off_step: str | None = None
    """`ROUND` or `RELABEL`, for values with more decimal places than their instrument."""


NOTHING_SUPPLIED = Supplied()
