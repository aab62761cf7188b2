"""What the operator says of a file."""

from typing import NamedTuple

from drydock.catalog.formats.families import Precision


class Supplied(NamedTuple):
    """Facts from outside a file. Each counts only where the file states nothing usable."""

    type_name: str | None = None
    identifier: str | None = None
    precision: Precision = Precision()
    pnl_currency: str | None = None


NOTHING_SUPPLIED = Supplied()
