"""Clean data with each kind of finding planted in it."""

from decimal import Decimal
from functools import cache
from itertools import pairwise

import numpy as np

from drydock.catalog import Catalog
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE
from drydock.catalog.quality.judging import NO_INSTRUMENT
from support.tables import EURUSD, START, bars, deltas, depths, put, quotes, trades

TUESDAY = START + DAY
TIMES = list(range(TUESDAY, TUESDAY + 600 * MINUTE, MINUTE))
AT = 300


def found(root, **options):
    report = despite_failures(lambda: Catalog(root).check(**options))
    return [it for it in report.findings if it.kind != NO_INSTRUMENT]


def walk(count, start=110_000, places=5, step=3):
    steps = np.random.default_rng(1).integers(-step, step + 1, count)
    return [Decimal(int(it)).scaleb(-places) for it in start + steps.cumsum()]


def quoted(times=TIMES, bids=None, identifier=EURUSD, **columns):
    bids = bids or walk(len(times))
    asks = [bid + Decimal("0.0002") for bid in bids]
    return quotes(times, identifier, **{"bid_price": bids, "ask_price": asks} | columns)


def traded(times=TIMES, identifier=EURUSD, **columns):
    return trades(times, identifier, **{"price": walk(len(times))} | columns)


def changed(values, *new, at=AT):
    return [*values[:at], *new, *values[at + len(new) :]]


def frozen():
    bids = changed(walk(600), *[Decimal("1.1005")] * 100, at=AT - 50)
    return quoted(bids=bids, bid_size=["5"] * 600, ask_size=["5"] * 600)


def two_recorders():
    rows = [*range(AT), *range(AT - 20, 600 - 20)]
    return traded(trade_id=[str(row) for row in rows], ts_event=[TIMES[row] for row in rows])


def crossed_depths():
    table = depths(TIMES)
    bids, asks = table["bids"].to_pylist(), table["asks"].to_pylist()
    return depths(
        TIMES, bids=changed(bids, *asks[AT : AT + 2]), asks=changed(asks, *bids[AT : AT + 2])
    )


def book(**columns):
    return deltas(TIMES, **{"flags": changed([128] * 600, 32, at=0)} | columns)


def twice(table, *rows):
    return table.take(sorted([*range(len(table)), *rows]))


D = Decimal
PLANTED = {
    "silence": (lambda: quoted(TIMES[:AT] + TIMES[AT + 90 :]), AT - 1, AT + 90, 1),
    "frozen quote": (frozen, AT - 50, AT + 49, 100),
    "bad price": (lambda: traded(price=changed(walk(600), D(0), D(-1), D(0))), AT, AT + 2, 3),
    "crossed quote": (lambda: quoted(bid_price=changed(walk(600), D(2), D(2))), AT, AT + 1, 2),
    "spike": (lambda: traded(price=changed(walk(600), D(2), D(2))), AT, AT + 1, 2),
    "future event": (
        lambda: quoted(ts_event=changed(TIMES, *(it + 5 * HOUR for it in TIMES[AT : AT + 4]))),
        *(AT, AT + 3, 4),
    ),
    "date in 1970": (lambda: quoted(ts_event=changed(TIMES, 0, 1_700_000_000)), AT, AT + 1, 2),
    "doubled tick": (lambda: twice(quoted(), AT - 1, AT, AT + 1), AT - 1, AT + 1, 3),
    "doubled trade ID": (two_recorders, AT, AT + 19, 20),
    "repeated bar": (lambda: twice(bars(TIMES), AT - 1, AT), AT - 1, AT, 2),
    "conflicting bars": (
        lambda: bars(TIMES, ts_event=changed(TIMES, *TIMES[AT - 5 : AT - 3])),
        *(AT, AT + 1, 2),
    ),
    "impossible bar": (
        lambda: bars(TIMES, high=changed(bars(TIMES)["high"].to_pylist(), D("1.1"))),
        *(AT, AT, 1),
    ),
    "no snapshot": (lambda: book(flags=changed([128] * 600, 32, at=AT + 9)), 0, AT + 8, AT + 9),
    "crossed depth": (crossed_depths, AT, AT + 1, 2),
    "sequence goes back": (lambda: book(sequence=changed(range(600), 7)), AT, AT, 1),
}


@cache
def planted(kind):
    return PLANTED[kind][0]()


def put_in_parts(root, table, *cuts):
    """Cut only where the time changes, so that no two names overlap."""
    times = table["ts_init"].cast("int64").to_numpy()
    edges = [0, *sorted({int(times.searchsorted(TIMES[cut])) for cut in cuts}), len(table)]
    return [put(root, table[a:b]) for a, b in pairwise(edges)]
