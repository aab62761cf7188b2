"""Write the demo's data, catalog/sample/sample.zip. Run it with NautilusTrader 1.231.0."""

import random
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

from nautilus_trader.cache.cache import Cache
from nautilus_trader.common.component import TestClock
from nautilus_trader.model import Bar, BarType, Price, Quantity, QuoteTick, TradeId, TradeTick
from nautilus_trader.model.enums import AggressorSide
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.persistence.writer import StreamingFeatherWriter
from nautilus_trader.test_kit.providers import TestInstrumentProvider

SECOND = 10**9
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
START = 1_704_067_200 * SECOND
HOURS = 6
DAILY_BARS = """\
Date,Open,High,Low,Close,Volume
2024-01-02,41.20,41.95,40.87,41.66,182400
2024-01-03,41.60,42.31,41.44,42.08,203100
2024-01-04,42.10,42.18,41.02,41.15,251900
2024-01-05,41.12,41.73,40.95,41.58,167300
"""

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


def stage(directory, quotes):
    """As a live node does."""
    cache, clock = Cache(), TestClock()
    cache.add_instrument(eurusd)
    clock.set_time(quotes[0].ts_init)
    writer = StreamingFeatherWriter(str(directory), cache, clock, include_types=[QuoteTick])
    for quote in quotes:
        writer.write(quote)
    writer.close()


with tempfile.TemporaryDirectory() as root:
    catalog = ParquetDataCatalog(f"{root}/old")
    catalog.write_data([eurusd, ethusdt])
    last_bid = 110_450
    for hour in range(START, START + HOURS * HOUR, HOUR):
        families, last_bid = hour_of_data(hour, last_bid)
        for rows in families:
            catalog.write_data(rows, start=hour, end=hour + HOUR - 1)
    (later_quotes, _, _), _ = hour_of_data(START + HOURS * HOUR, last_bid)
    stage(Path(root, "staging/live/run-1"), later_quotes)
    Path(root, "ACME.csv").write_text(DAILY_BARS)
    shutil.make_archive(Path(__file__).parents[1] / "catalog/sample/sample", "zip", root)
