"""Write the demo's catalog, catalog/sample/catalog.zip. Run it with NautilusTrader 1.231.0."""

import random
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

from nautilus_trader.model import Bar, BarType, Price, Quantity, QuoteTick, TradeId, TradeTick
from nautilus_trader.model.enums import AggressorSide
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.test_kit.providers import TestInstrumentProvider

SECOND = 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
START = 1_704_067_200 * SECOND
HOURS = 6

rng = random.Random(1)
eurusd = TestInstrumentProvider.default_fx_ccy("EUR/USD")
ethusdt = TestInstrumentProvider.ethusdt_binance()
bar_type = BarType.from_str("EUR/USD.SIM-1-MINUTE-BID-EXTERNAL")


def price(pips):
    return Price.from_str(str(Decimal(pips).scaleb(-5)))


def hour_of_data(start, bid):
    quotes, bars, trades = [], [], []
    for minute in range(start, start + HOUR, MINUTE):
        bids = [bid := bid + rng.randint(-4, 4) for _ in range(6)]
        for index, pips in enumerate(bids):
            time = minute + index * 9 * SECOND + rng.randrange(SECOND)
            sizes = [Quantity.from_int(rng.randint(1, 20) * 100_000) for _ in range(2)]
            quotes.append(QuoteTick(eurusd.id, price(pips), price(pips + 2), *sizes, time, time))
        ohlc = map(price, (bids[0], max(bids), min(bids), bids[-1]))
        close = minute + MINUTE - 1
        bars.append(Bar(bar_type, *ohlc, Quantity.from_int(len(bids)), close, close))
        # As many import scripts did it. The float leaves noise in the raw.
        noisy = Price.from_raw(int(rng.randint(228_000, 229_000) / 100 * 1e16), 2)
        size = Quantity.from_str(f"{rng.randint(1, 9)}.{rng.randrange(10**5):05}")
        side = rng.choice([AggressorSide.BUYER, AggressorSide.SELLER])
        trades.append(
            TradeTick(ethusdt.id, noisy, size, side, TradeId(str(minute)), minute, minute)
        )
    return (quotes, bars, trades), bid


with tempfile.TemporaryDirectory() as root:
    catalog = ParquetDataCatalog(root)
    catalog.write_data([eurusd, ethusdt])
    last_bid = 110_450
    for hour in range(START, START + HOURS * HOUR, HOUR):
        families, last_bid = hour_of_data(hour, last_bid)
        for rows in families:
            catalog.write_data(rows, start=hour, end=hour + HOUR - 1)
    shutil.make_archive(Path(__file__).parents[1] / "catalog/sample/catalog", "zip", root)
