"""Processes to be killed: a Nautilus writer that rotates, and a loop that promotes what it stages.

python -m support.node write ROOT FIRST        python -m support.node promote ROOT CATALOG
"""

import itertools
import sys
import time

START = 1_704_067_200 * 10**9
INSTRUMENTS = ("AAA.SIM", "BAAA.SIM")


def write(root, first):
    """Trades numbered from `first`. Six share a timestamp, and each is sent twice."""
    from nautilus_trader import model
    from nautilus_trader.common import Cache, Clock
    from nautilus_trader.persistence import RotationConfig, StreamingFeatherWriter

    clock = Clock.new_test()
    clock.set_time(START + int(first) * 10**9)
    rotation = RotationConfig.size(9000)
    writer = StreamingFeatherWriter(f"{root}/live/node", Cache(), clock, rotation_config=rotation)
    for count in itertools.count():
        number = int(first) + count // 2
        clock.set_time(now := START + (number - count // 2 % 6) * 10**9)
        instrument = model.InstrumentId.from_str(INSTRUMENTS[number % 5 == 0])
        price, size = model.Price.from_str(f"{100 + number % 7}.5"), model.Quantity.from_int(1)
        side, trade_id = model.AggressorSide.BUY, model.TradeId(str(number))
        writer.write(model.TradeTick(instrument, price, size, side, trade_id, now, now))
        writer.flush()
        time.sleep(0.01)


def promote_forever(root, catalog):
    from drydock.catalog import Catalog, promote

    while True:
        if promote(root, catalog).promoted_rows:
            Catalog(catalog).consolidate(period="all")


if __name__ == "__main__":
    {"write": write, "promote": promote_forever}[sys.argv[1]](*sys.argv[2:])
