"""Save a catalog's state as this release writes it: python test_data/state/make.py RELEASE"""

import sys
from pathlib import Path

from nautilus_trader import model
from nautilus_trader.common import Cache, Clock
from nautilus_trader.persistence import StreamingFeatherWriter

from drydock.catalog import Catalog, promote

START = 1_704_067_200 * 10**9
INSTRUMENT = model.InstrumentId.from_str("A.X")
PRICE, SIZE = model.Price.from_str("1.5"), model.Quantity.from_int(2)
SIDES = (model.OrderSide.BUY, model.OrderSide.SELL)


def trade(number, second):
    side, time = model.AggressorSide.BUY, START + second * 10**9
    return model.TradeTick(INSTRUMENT, PRICE, SIZE, side, model.TradeId(f"T{number}"), time, time)


def book():
    bids, asks = ([model.BookOrder(side, PRICE, SIZE, 0)] for side in SIDES)
    return model.OrderBookDepth(INSTRUMENT, bids, asks, [1], [1], 0, 1, START, START)


root = Path(__file__).parent.absolute() / sys.argv[1]
root.mkdir()
clock = Clock.new_test()
clock.set_time(START)
for rows in ([book(), trade(1, 0), trade(2, 1)], [trade(3, 1), trade(4, 2)]):
    writer = StreamingFeatherWriter(str(root / "staging/live/node"), Cache(), clock)
    for row in rows:
        writer.write(row)
    writer.close()
    promote(root / "staging", root / "catalog")
Catalog(root / "catalog").delete_range(end=START)

(root / "catalog/_drydock/lock").unlink(missing_ok=True)
for path in root.glob("catalog/_drydock/journal/*/*.json"):
    path.write_text(path.read_text().replace(str(root), "/srv/example"))
