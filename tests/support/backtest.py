"""Running a real Nautilus `BacktestNode` on a catalog."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("nautilus_trader")

# In a process of its own, since Nautilus logs to the real standard output and only starts once.
BACKTEST = """
import json, sys
from decimal import Decimal
from nautilus_trader import backtest, common, execution, model

root, instrument, bar_type, result = sys.argv[1:]
instrument = model.InstrumentId.from_str(instrument)
seen = {"quotes": [], "bars": []}

class Recorder(common.DataActor):
    def on_start(self):
        self.subscribe_quotes(instrument)
        self.subscribe_bars(model.BarType.from_str(bar_type))

    def on_quote(self, quote):
        seen["quotes"].append([quote.ts_init, str(quote.bid_price)])

    def on_bar(self, bar):
        seen["bars"].append([bar.ts_init, str(bar.close)])

kinds = model.NautilusDataType
venue = backtest.BacktestVenueConfig(
    name=str(instrument.venue),
    oms_type=model.OmsType.NETTING,
    account_type=model.AccountType.MARGIN,
    book_type=model.BookType.L1_MBP,
    starting_balances=["1000000 USD"],
    fee_model=execution.MakerTakerFeeModel(maker_rate=Decimal(0), taker_rate=Decimal(0)),
)
data = [
    backtest.BacktestDataConfig(kinds.QuoteTick, root, instrument_id=instrument),
    backtest.BacktestDataConfig(kinds.Bar, root, bar_types=[bar_type]),
]
config = backtest.BacktestRunConfig(venues=[venue], data=data, raise_exception=True)
node = backtest.BacktestNode([config])
node.build()
node.add_actor(config.id, Recorder())
node.run()
with open(result, "w") as file:
    json.dump(seen, file)
"""


def backtest(root, instrument_id, bar_type):
    """The `[ts_init, price]` of the "quotes" and "bars" received, and log lines about skips."""
    result = root.with_name("backtest.json")
    command = [sys.executable, "-c", BACKTEST, root, instrument_id, bar_type, result]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    log = process.stdout + process.stderr
    assert process.returncode == 0, log[-2000:]
    return json.loads(result.read_text()), [
        line for line in log.splitlines() if "skip" in line.lower()
    ]
