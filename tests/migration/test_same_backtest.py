"""One strategy trades alike on a catalog under Nautilus 1.231, and on its migration under 2.x."""

import json
import shutil
import sys

import pytest

from drydock.catalog import migrate
from support.nautilus1 import in_nautilus1, needs_nautilus1, run_program

pytest.importorskip("nautilus_trader")
pytestmark = [pytest.mark.slow, needs_nautilus1]

# It buys and sells by turns, so the position ends flat and the balance holds all of the PnL.
TRADING = """
import json, sys
from decimal import Decimal
fills, seen = [], []

def trade(strategy, quote):
    seen.append(quote)
    if len(seen) % 50 == 0:
        side = OrderSide.BUY if len(seen) % 100 else OrderSide.SELL
        size = Quantity.from_str("100000")
        strategy.submit_order(strategy.order_factory.market(quote.instrument_id, side, size))

def note(fill):
    fills.append([fill.ts_event, str(fill.last_px), str(fill.last_qty), str(fill.commission)])

def tell(account):
    pnl = account.balance_total(Currency.from_str("USD")).as_decimal() - 1_000_000
    print(json.dumps({"quotes": len(seen), "fills": fills, "pnl": f"{pnl:.2f}"}))
"""
OLD = """
from nautilus_trader.backtest.engine import BacktestEngine, BacktestEngineConfig
from nautilus_trader.config import LoggingConfig
from nautilus_trader.model import Currency, Money, Price, Quantity, QuoteTick
from nautilus_trader.model.enums import AccountType, OmsType, OrderSide
from nautilus_trader.model.instruments import CurrencyPair
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.test_kit.providers import TestInstrumentProvider
from nautilus_trader.trading.strategy import Strategy

catalog = ParquetDataCatalog(sys.argv[1])
usual = CurrencyPair.to_dict(TestInstrumentProvider.default_fx_ccy("EUR/USD"))
pair = CurrencyPair.from_dict(usual | {"maker_fee": "0.000011", "taker_fee": "0.000037"})

def quote(row):
    bid, time = 110_000 + row * row % 97, 1_704_153_600 * 10**9 + row * 10**9
    odd = "3" if row == 525 else ""
    prices = [Price.from_str(f"{Decimal(it).scaleb(-5)}{odd}") for it in (bid, bid + 2)]
    return QuoteTick(pair.id, *prices, *[Quantity.from_int(10**6)] * 2, time, time)

catalog.write_data([pair])
catalog.write_data([quote(row) for row in range(1000)])

class Trader(Strategy):
    def on_start(self):
        self.subscribe_quote_ticks(pair.id)
    def on_quote_tick(self, quote):
        trade(self, quote)
    def on_order_filled(self, fill):
        note(fill)

engine = BacktestEngine(BacktestEngineConfig(logging=LoggingConfig(bypass_logging=True)))
funds = [Money.from_str("1000000 USD")]
engine.add_venue(pair.id.venue, OmsType.NETTING, AccountType.MARGIN, funds)
engine.add_instrument(*catalog.instruments())
engine.add_data(catalog.quote_ticks())
engine.add_strategy(Trader())
engine.run()
tell(engine.cache.account_for_venue(pair.id.venue))
"""
NEW = """
from drydock.catalog import Catalog
from nautilus_trader import backtest, common, execution, trading
from nautilus_trader.model import Currency, InstrumentId, NautilusDataType, OrderSide, Quantity

pair = InstrumentId.from_str("EUR/USD.SIM")
rates = {InstrumentId.from_str(name): it for name, it in Catalog(sys.argv[1]).fee_rates().items()}
fees = execution.MakerTakerFeeModel(Decimal(0), Decimal(0), overrides=rates)

class Trader(trading.Strategy):
    def on_start(self):
        self.subscribe_quotes(pair)
    def on_quote(self, quote):
        trade(self, quote)
    def on_order_filled(self, fill):
        note(fill)
    def on_stop(self):
        tell(self.cache.account_for_venue(pair.venue))

config = backtest.BacktestRunConfig(
    [backtest.BacktestVenueConfig("SIM", "NETTING", "MARGIN", ["1000000 USD"], fee_model=fees)],
    [backtest.BacktestDataConfig(NautilusDataType.QuoteTick, sys.argv[1], instrument_id=pair)],
    engine=backtest.BacktestEngineConfig(logging=common.LoggerConfig(bypass_logging=True)),
    raise_exception=True,
)
node = backtest.BacktestNode([config])
node.build()
node.add_strategy(config.id, Trader())
node.run()
"""


def test_the_same_fills_and_pnl(old, new):
    before = json.loads(in_nautilus1(TRADING + OLD, old))
    assert (before["quotes"], len(before["fills"])) == (1000, 20)
    assert not any(fee.startswith("0.00 ") for *_, fee in before["fills"])
    migrate(old, new, off_step="round")
    shutil.rmtree(old)
    assert json.loads(run_program(sys.executable, TRADING + NEW, new)) == before
