"""The instrument that imported rows belong to: the catalog's own, or else a new one."""

import re
from decimal import Decimal
from typing import Any

import pyarrow as pa

from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import Asset, Definition
from drydock.catalog.bundles.importing.staging import AssetRows
from drydock.catalog.bundles.importing.zipline_assets import shortest
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import calendar_named, venue_calendar
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import FAMILIES, Family, Precision
from drydock.catalog.formats.instants import LAST_INSTANT, parse_instant

US_TIMEZONES = ("America/New_York", "America/Chicago")
DERIVATIVE_VENUES = re.compile(
    r"(?i)GLBX|GLOBEX|X?CME|CMES|X?CBO?T|XNYM|NYMEX|XCEC|COMEX|XCBF|CFE|OPRA|IF(US|EU|LL)|ICE(US)?"
    r"|IEPA|NYFE|NDEX|XEUR|EUREX|XEEE|US_FUTURES|BINANCE_DELIVERY|BITMEX|DERIBIT"
)
# Such as ESH4, ES=F, ES1!, ES.c.0, BTCUSD_250328, an option's OSI symbol, or BTC-USD-SWAP.
DERIVATIVE_SYMBOL = re.compile(
    r"\w{1,3}[FGHJKMNQUVXZ]\d{1,2}|.*(=F|\d!|\.[cnv]\.\d+|[-_]\d{6}|\d{6}[CP]\d{8})"
    r"|.*([-_.](PERP|P|PERPETUAL|SWAP|LINEAR|INVERSE))"
)
SPOT_MARKETS = re.compile(
    r".*-spot|binance(-us|-jersey)?|bitfinex|bitget|bitstamp|coinbase|gate-io|gemini|huobi"
    r"|kraken|kucoin|okex|poloniex|upbit"
)
# On these venues, a perpetual in these currencies settles in them, and a contract is one coin.
LINEAR_IDS = re.compile(r"[A-Z0-9]+(USDT|USDC|BUSD)(-PERP\.BINANCE|-LINEAR\.BYBIT)")
IN_TWO_CURRENCIES = {
    "spot": "CurrencyPair",
    "perpetual": "CryptoPerpetual",
    "future": "CryptoFuture",
}
CLASSES = "--instrument-class equity, spot, perpetual or future"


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
            needed = max(needed, _usual_places(staged, options))
        chosen.append(next(it for it in (given, fixed, needed) if it is not None))
    return Precision(*chosen)


def new_instrument(
    asset: Asset, precision: Precision, options: ImportOptions
) -> tuple[Family, pa.Table]:
    """Defined from time 0, so that it is found whichever rows are imported later.

    Whatever changes the profit of a trade is stated by the source or the user, or is asked for.
    """
    name, kind = asset.instrument_id, _class_of(asset, options)
    fields = _common(asset, precision, options.price_increment)
    if kind is None:
        raise _lacking(name, "its class", CLASSES)
    if kind in ("spot", "perpetual") or (kind == "future" and options.settlement_currency):
        family = FAMILIES[IN_TWO_CURRENCIES[kind]]
        if (pair := _pair(asset, options)) is None:
            raise _lacking(name, "its currencies", "--base-currency and --currency")
        linear = kind == "spot" or (kind == "perpetual" and _is_linear(asset))
        multiplier = options.multiplier or ("1" if linear else None)
        settlement = options.settlement_currency or (pair[1] if linear else None)
        if multiplier is None or settlement is None:
            raise _lacking(name, "its contract", "--multiplier and --settlement-currency")
        fields |= {
            **dict.fromkeys(("base_currency", "underlying"), pair[0]),
            "quote_currency": pair[1],
            "settlement_currency": settlement,
            "is_inverse": settlement == pair[0],
            "multiplier": multiplier,
        }
    else:
        family = FAMILIES["FuturesContract" if kind == "future" else "Equity"]
        fields |= {"currency": _currency(asset, options), "lot_size": "1"}
        if fields["currency"] is None:
            raise DataError(f"{name}: its currency is not known. Pass --currency.")
        if precision.size:
            raise DataError(
                f"{name}: its volumes have fractions, which a Nautilus "
                f"{family.name} cannot. Pass --size-precision 0 to round them, or name it as a "
                "pair, such as --symbol BTC/USD."
            )
        if kind == "equity" and options.multiplier:
            raise DataError(f"{name}: an equity has no multiplier. Pass {CLASSES}.")
        fields |= {"underlying": asset.symbol, "asset_class": "COMMODITY"}
    if future := asset.future:
        tick, price_step = Decimal(shortest(future["tick_size"] or 0)), fields["price_increment"]
        if tick > 0 and not tick % Decimal(price_step):
            fields["price_increment"] = f"{tick.quantize(Decimal(price_step)):f}"
        expiry = future["expiration_date"]
        fields |= {
            "underlying": future["root_symbol"] or asset.symbol,
            "multiplier": shortest(future["multiplier"] or 1),
            "activation_ns": max(future["start_date"], 0),
            "expiration_ns": expiry if (expiry or 0) > 0 else LAST_INSTANT,
        }
    elif kind == "future":
        if options.multiplier is None or options.expiration is None:
            raise _lacking(name, "its contract", "--multiplier and --expiration")
        expiry = parse_instant(options.expiration, end_of_day=True)
        fields |= {"multiplier": options.multiplier, "activation_ns": 0, "expiration_ns": expiry}
    return family, pa.Table.from_pylist([fields], family.schema(name))


def as_defined(given: Definition, precision: Precision, options: ImportOptions) -> dict[str, Any]:
    """A vendor's definition as a row. The options fill in only what it lacks."""
    asset, stated = given.asset, {k: it for k, it in given.fields.items() if it is not None}
    tick = stated.pop("price_increment", options.price_increment)
    lacking = {"currency": _currency(asset, options), "multiplier": options.multiplier}
    fields = _common(asset, precision, tick) | lacking | stated
    for name in lacking:
        if fields[name] is None:
            raise DataError(f"{asset.instrument_id}: its definition has no {name}. Pass --{name}.")
    if strike := fields.get("strike_price"):
        fields["strike_price"] = f"{Decimal(strike):.{max(_places(strike), precision.price or 0)}f}"
    return fields


def _common(asset: Asset, precision: Precision, tick: str | None) -> dict[str, Any]:
    price_step, size_step = (Decimal(1).scaleb(-(places or 0)) for places in precision)
    if Decimal(tick or 0) % price_step:
        raise DataError(
            f"{asset.instrument_id}: its tick size {tick} is finer than its price precision, "
            f"{precision.price}. Raise --price-precision, or import into another bundle."
        )
    return {
        "id": asset.instrument_id,
        "raw_symbol": asset.raw_symbol or asset.symbol,
        "ts_event": 0,
        "ts_init": 0,
        "price_precision": precision.price,
        "price_increment": f"{Decimal(tick or price_step):.{precision.price}f}",
        "size_precision": precision.size,
        "size_increment": f"{size_step:f}",
        "margin_init": "0",
        "margin_maint": "0",
    }


def _class_of(asset: Asset, options: ImportOptions) -> str | None:
    """None unless the user, the source or the ID leaves no doubt."""
    market, symbols = asset.market, {asset.symbol, asset.raw_symbol or asset.symbol}
    if asset.future or options.instrument_class:
        return "future" if asset.future else options.instrument_class
    if market and SPOT_MARKETS.fullmatch(market):
        return None if _is_linear(asset) else "spot"
    if _is_linear(asset):
        return "perpetual"
    if market != "equity" and (
        market not in (None, "databento")
        or any(map(DERIVATIVE_SYMBOL.fullmatch, symbols))
        or any(map(DERIVATIVE_VENUES.fullmatch, (asset.venue, options.calendar or "")))
    ):
        return None
    if _pair(asset, options):
        return "spot"
    calendar = venue_calendar(asset.venue) or options.calendar or "/"
    return "equity" if market == "equity" or "/" not in calendar else None


def other_market(asset: Asset, family: Family) -> str | None:
    """What to tell the operator of spot rows that join a contract's, or the other way round."""
    if asset.market in (None, "equity", "databento"):
        return None
    if bool(SPOT_MARKETS.fullmatch(asset.market or "")) == (family.name == "CurrencyPair"):
        return None
    return (
        f"{asset.instrument_id} is a {family.name}, and these rows are from {asset.market}. "
        "If that is another market, undo this import and give another --instrument-id."
    )


def _is_linear(asset: Asset) -> bool:
    name = f"{asset.raw_symbol}-PERP.BINANCE"
    implied = asset.market == "binance-futures" and LINEAR_IDS.fullmatch(name)
    return bool(implied or LINEAR_IDS.fullmatch(asset.instrument_id))


def _lacking(name: str, what: str, options: str) -> DataError:
    return DataError(
        f"{name}: the catalog has no such instrument, and the source does not state {what}. "
        f"Pass {options}, or first add its definition to the catalog."
    )


def _usual_places(staged: AssetRows, options: ImportOptions) -> int:
    """A few round prices must not leave an instrument too coarse for the next import."""
    asset = staged.asset
    if asset.future:
        return _places(shortest(asset.future["tick_size"] or 1))
    ticks = [options.price_increment, *(it.fields["price_increment"] for it in staged.definitions)]
    currencies = [it.fields["currency"] for it in staged.definitions]
    if not currencies and _class_of(asset, options) in ("spot", "perpetual"):
        return _places(options.price_increment or "")
    currency = next(filter(None, currencies), _currency(asset, options))
    cents = min(2, CURRENCY_PRECISIONS.get(currency or "", 0))
    return max(cents, *(_places(tick or "") for tick in ticks))


def _places(number: str) -> int:
    return len(number.partition(".")[2])


def _currency(asset: Asset, options: ImportOptions) -> str | None:
    if stated := options.currency or asset.currency:
        return stated
    calendar = venue_calendar(asset.venue) or options.calendar
    return "USD" if calendar and calendar_named(calendar).timezone in US_TIMEZONES else None


def _pair(asset: Asset, options: ImportOptions) -> tuple[str, str] | None:
    """The base and quote currencies of a symbol such as EUR/USD, BTC-USD or BTCUSDT."""
    if options.base_currency and options.currency:
        return options.base_currency, options.currency
    symbol = re.sub(r"(=X|[-_](SPOT|PERP|SWAP|LINEAR|INVERSE|\d{6}))+$", "", asset.symbol)
    for quote in [options.currency] if options.currency else CURRENCY_PRECISIONS:
        base = symbol.removesuffix(quote)
        marked = base.endswith(("/", "-", "_"))
        code = base[:-1] if marked else base
        crypto = CURRENCY_PRECISIONS.get(quote, 0) > 2 and (options.currency or len(quote) > 3)
        if base != symbol and code.isalnum() and (marked or crypto or code in CURRENCY_PRECISIONS):
            return options.base_currency or code, quote
    return None
