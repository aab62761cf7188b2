"""Databento's definition of an instrument, in Nautilus's fields."""

from decimal import Decimal
from pathlib import Path
from typing import Any

from drydock.catalog.bundles.importing.source import Asset, Definition
from drydock.catalog.bundles.importing.ticks.dbn_records import NO_PRICE
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import LAST_INSTANT

CLASSES = {
    "K": "Equity",
    "F": "FuturesContract",
    "S": "FuturesSpread",
    "C": "OptionContract",
    "P": "OptionContract",
    "T": "OptionSpread",
    "M": "OptionSpread",
}
NO_LOT = 2**31 - 1


def definition_of(asset: Asset, record: Any, path: Path) -> Definition | None:
    """None for a class that Nautilus lacks. A fact that the record lacks is None."""
    if (name := CLASSES.get(letter := str(record.instrument_class))) is None:
        return None
    # The third letter of a CFI code is I for a contract on an index.
    asset_class = "INDEX" if record.cfi[2:3] == "I" else "COMMODITY"
    strike = _decimal(record.strike_price)
    fields = {
        "raw_symbol": record.raw_symbol,
        "ts_event": record.ts_recv,
        "ts_init": record.ts_recv,
        "currency": record.currency or record.strike_price_currency or None,
        "price_increment": _decimal(record.min_price_increment),
        "multiplier": "1" if name == "Equity" else _decimal(record.unit_of_measure_qty),
        "lot_size": str(record.min_lot_size_round_lot % NO_LOT or 1),
        "underlying": (record.underlying if "Option" in name else "") or record.asset,
        "asset_class": "EQUITY" if asset.venue == "OPRA" else asset_class,
        "exchange": record.exchange or None,
        "strategy_type": record.secsubtype or "UNKNOWN",
        "option_kind": "CALL" if letter == "C" else "PUT",
        "strike_price": strike,
        "activation_ns": record.activation if record.activation <= LAST_INSTANT else 0,
        "expiration_ns": min(record.expiration, LAST_INSTANT),
        "min_quantity": None if name == "Equity" else "1",
    }
    return Definition(asset, FAMILIES[name], fields, path)


def _decimal(billionths: int) -> str | None:
    if billionths in (0, NO_PRICE):
        return None
    return f"{Decimal(billionths).scaleb(-9).normalize():f}"
