"""What can be settled only once a file's rows of one instrument are in time order.

Each function takes tables that hold whole timestamps, and gives Nautilus's columns.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.ticks.block import ZERO, enum
from drydock.catalog.formats.books import LAST, SNAPSHOT
from drydock.catalog.formats.columns import ts_init, whole
from drydock.catalog.formats.rules import ENUM_NAMES

ADD, UPDATE, DELETE, CLEAR = range(1, 5)


def in_turn(tables: Iterable[pa.Table], tallies: Counter[str]) -> Iterator[pa.Table]:
    """Tied rows by the venue's serial number: Binance's futures files can be shuffled."""
    for table in tables:
        times, turns = ts_init(table), table["turn"].to_numpy()
        if ((times[1:] == times[:-1]) & (turns[1:] < turns[:-1])).any():
            table = table.take(np.lexsort((turns, times)))
        yield table.drop_columns("turn")


def from_snapshots(tables: Iterable[pa.Table], tallies: Counter[str]) -> Iterator[pa.Table]:
    """A CLEAR before each snapshot, and `LAST` at the end of each message.

    Changes before the first snapshot are to a book that is not known.
    """
    begun = False
    for table in tables:
        snapshot = table["flags"].to_numpy() == SNAPSHOT
        if not begun:
            early = int(snapshot.argmax()) if (begun := snapshot.any()) else len(table)
            tallies["Changes to a book before its file's first snapshot, left out"] += early
            table, snapshot = table.slice(early), snapshot[early:]
        if not begun:
            continue
        times = ts_init(table)
        last = np.append(times[1:] != times[:-1], True)
        opens = snapshot & np.append(True, last[:-1] | ~snapshot[:-1])
        table = _with(table, flags=pa.array(last * np.uint8(LAST)))
        if count := int(opens.sum()):
            clears = _with(
                table.filter(opens),
                action=enum(np.full(count, CLEAR), ENUM_NAMES["OrderBookDelta", "action"]),
                side=enum(np.zeros(count), ENUM_NAMES["OrderBookDelta", "side"]),
                price=pa.repeat(ZERO, count),
                size=pa.repeat(ZERO, count),
                flags=pa.array(np.full(count, SNAPSHOT, np.uint8)),
            )
            order = np.insert(np.arange(len(table)), np.flatnonzero(opens), np.arange(-count, 0))
            table = pa.concat_tables([table, clears]).take(order % len(order))
        yield table


def ending_events(tables: Iterable[pa.Table], tallies: Counter[str]) -> Iterator[pa.Table]:
    """A record that is no `change`, and only ends an event, gives its `LAST` to the one before."""
    waiting = None
    for table in tables:
        table = table if waiting is None else pa.concat_tables([waiting, table])
        change, flags = table["change"].to_numpy(), table["flags"].to_numpy()
        before = change.cumsum()[~change] - 1
        kept = flags[change]
        kept[before[before >= 0]] |= LAST
        table = _with(table.filter(pc.field("change")), flags=pa.array(kept))
        if len(table):
            waiting = table.slice(len(table) - 1)
            yield table.slice(0, len(table) - 1).drop_columns("change")
    if waiting is not None:
        yield waiting.drop_columns("change")


def _with(table: pa.Table, **changed: pa.Array) -> pa.Table:
    arrays = [changed[it] if it in changed else whole(table[it]) for it in table.column_names]
    return pa.Table.from_arrays(arrays, schema=table.schema)
