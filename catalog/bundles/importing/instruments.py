"""The instrument that imported bars belong to: the catalog's own, or else a new one."""

from decimal import Decimal
from typing import Any

import pyarrow as pa

from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import Asset
from drydock.catalog.bundles.importing.staging import AssetRows
from drydock.catalog.bundles.importing.zipline_assets import shortest
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import calendar_named, venue_calendar
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import FAMILIES, Family, Precision
from drydock.catalog.formats.instants import LAST_INSTANT

US_TIMEZONES = ("America/New_York", "America/Chicago")


def precision_for(
    staged: AssetRows, options: ImportOptions, defined: Precision | None
) -> Precision:
    """A backtest skips bars whose precision is not their instrument's, so that one is kept.

    Values are rounded only where the user gave the precision.
    """
    name, chosen = staged.asset.instrument_id, []
    for kind in Precision._fields:
        option, given = f"--{kind}-precision", getattr(options, f"{kind}_precision")
        needed, fixed = staged.places[kind], getattr(defined, kind, None)
        if fixed is not None and given not in (None, fixed):
            raise DataError(
                f"{name}: the catalog's instrument has {kind} precision {fixed}. "
                f"Pass {option} {fixed}, or import into another bundle."
            )
        if given is None and fixed is not None and needed > fixed:
            raise DataError(
                f"{name}: its {kind}s have {needed} decimal places, and the catalog's instrument "
                f"has {fixed}. Pass {option} {fixed} to round them, or import into another bundle."
            )
        if given is None and fixed is None and kind in staged.noise:
            raise DataError(
                f"{name}: the {kind} {staged.noise[kind]} looks like float noise, so its digits do "
                f"not show the precision. Pass {option} with the real number of decimal places."
            )
        if given is None and fixed is None and kind == "price":
            needed = max(needed, _usual_places(staged.asset, options))
        chosen.append(next(it for it in (given, fixed, needed) if it is not None))
    return Precision(*chosen)


def new_instrument(
    asset: Asset, precision: Precision, options: ImportOptions
) -> tuple[Family, pa.Table]:
    """Defined from time 0, so that it is found whichever bars are imported later."""
    price_step, size_step = (f"{Decimal(1).scaleb(-(places or 0)):f}" for places in precision)
    fields: dict[str, Any] = {
        "id": asset.instrument_id,
        "raw_symbol": asset.symbol,
        "ts_event": 0,
        "ts_init": 0,
        "price_precision": precision.price,
        "price_increment": price_step,
        "size_precision": precision.size,
        "size_increment": size_step,
        "margin_init": "0",
        "margin_maint": "0",
        "multiplier": "1",
    }
    if pair := _pair(asset, options):
        family = FAMILIES["CurrencyPair"]
        fields |= {"base_currency": pair[0], "quote_currency": pair[1]}
    else:
        family = FAMILIES["FuturesContract" if asset.future else "Equity"]
        fields |= {"currency": _currency(asset, options), "lot_size": "1"}
        if fields["currency"] is None:
            raise DataError(f"{asset.instrument_id}: its currency is not known. Pass --currency.")
        if precision.size:
            raise DataError(
                f"{asset.instrument_id}: its volumes have fractions, which a Nautilus "
                f"{family.name} cannot. Pass --size-precision 0 to round them, or name it as a "
                "pair, such as --symbol BTC/USD."
            )
    if future := asset.future:
        tick = Decimal(shortest(future["tick_size"] or 0))
        if tick > 0 and not tick % Decimal(price_step):
            fields["price_increment"] = f"{tick.quantize(Decimal(price_step)):f}"
        expiry = future["expiration_date"]
        fields |= {
            "underlying": future["root_symbol"] or asset.symbol,
            "asset_class": "COMMODITY",
            "multiplier": shortest(future["multiplier"] or 1),
            "activation_ns": max(future["start_date"], 0),
            "expiration_ns": expiry if (expiry or 0) > 0 else LAST_INSTANT,
        }
    return family, pa.Table.from_pylist([fields], family.schema(asset.instrument_id))


def _usual_places(asset: Asset, options: ImportOptions) -> int:
    """A few round prices must not leave an instrument too coarse for the next import."""
    if asset.future:
        return len(shortest(asset.future["tick_size"] or 1).partition(".")[2])
    if _pair(asset, options):
        return 0
    return min(2, CURRENCY_PRECISIONS.get(_currency(asset, options) or "", 0))


def _currency(asset: Asset, options: ImportOptions) -> str | None:
    if stated := options.currency or asset.currency:
        return stated
    calendar = venue_calendar(asset.venue) or options.calendar
    return "USD" if calendar and calendar_named(calendar).timezone in US_TIMEZONES else None


def _pair(asset: Asset, options: ImportOptions) -> tuple[str, str] | None:
    """The base and quote currencies of a symbol such as EUR/USD, BTC-USD or BTCUSDT."""
    if asset.future:
        return None
    symbol = asset.symbol.removesuffix("=X")
    for quote in [options.currency] if options.currency else CURRENCY_PRECISIONS:
        base = symbol.removesuffix(quote)
        marked = base.endswith(("/", "-", "_"))
        code = base[:-1] if marked else base
        crypto = CURRENCY_PRECISIONS.get(quote, 0) > 2 and (options.currency or len(quote) > 3)
        if base != symbol and code.isalnum() and (marked or crypto or code in CURRENCY_PRECISIONS):
            return code, quote
    return None
