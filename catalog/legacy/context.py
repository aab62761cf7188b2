"""What a conversion may know beyond the file in hand."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Precision

DEFINING = {
    *("id", "price_precision", "size_precision", "is_inverse", "underlying"),
    *("currency", "base_currency", "quote_currency", "settlement_currency"),
}
DOLLARS = {"BUSD", "FDUSD", "pUSD", "TUSD", "USD", "USDC", "USDC.e", "USDP", "USDT"}


class Supplied(NamedTuple):
    """Facts from outside a file. Each counts only where the file does not state it."""

    type_name: str | None = None
    identifier: str | None = None
    precision: Precision = Precision()
    pnl_currency: str | None = None


NOTHING_SUPPLIED = Supplied()


class Instrument(NamedTuple):
    ts_init: int
    precision: Precision
    pnl_currency: str


@dataclass
class Context:
    instruments: dict[str, Instrument] = field(default_factory=dict)
    """The latest definition of each, by instrument ID."""

    def learn(self, definitions: Iterable[pa.Table]) -> None:
        """Take in instrument definitions that are in the current format."""
        for table in definitions:
            rows = table.select(list(DEFINING.intersection(table.column_names))).to_pylist()
            for row, time in zip(rows, ts_init(table).tolist(), strict=True):
                known = self.instruments.get(row["id"])
                if known is None or known.ts_init <= time:
                    # An equity has no size precision: it trades in whole shares.
                    precision = Precision(row["price_precision"], row.get("size_precision", 0))
                    self.instruments[row["id"]] = Instrument(time, precision, _pnl_currency(row))

    def precision_of(self, instrument_id: str | None) -> Precision:
        known = self.instruments.get(instrument_id or "")
        return known.precision if known else Precision()


def _pnl_currency(definition: Mapping[str, Any]) -> str:
    """The quote currency, except for inverse and quanto contracts."""
    quote: str = definition.get("quote_currency") or definition["currency"]
    base: str = definition.get("base_currency") or definition.get("underlying") or quote
    settlement: str = definition.get("settlement_currency") or quote
    if definition.get("is_inverse"):
        return base
    return quote if settlement == base or {settlement, quote} <= DOLLARS else settlement
