"""The order book that a run of deltas leaves, as a snapshot that Nautilus can start from.

Deltas do not say whether they will be read by price (L2) or by order (L3). So a snapshot is those
of the rows, in their order, that either reading still depends on.
"""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import DECIMAL, ENUM, Mask, true_rows, ts_init, whole, words
from drydock.catalog.formats.families import FAMILIES

Indexes = npt.NDArray[np.int64]

DELTAS = FAMILIES["OrderBookDelta"]
LAST, TOP_OF_BOOK, SNAPSHOT, BY_PRICE = 128, 64, 32, 16
MADE = 1
"""A flag that Nautilus does not use. It marks a snapshot of ours, wherever its rows are copied."""

MOST_ORDERS = 1_000_000
"""No venue's book is so large. The IDs of such a series are serial numbers, and name no order."""


def snapshot_of(deltas: Iterable[pa.Table], instant: int) -> pa.Table | None:
    """A CLEAR and the book that these sorted rows leave, all at `instant`. None without rows."""
    resting, latest, by_order = DELTAS.columns.empty_table(), None, True
    for table in filter(len, deltas):
        latest = table.take([len(table) - 1])
        rows = pa.concat_tables([resting, table.select(resting.column_names).cast(resting.schema)])
        if len(clears := np.flatnonzero(has_action(rows, "CLEAR"))):
            rows = rows.slice(clears[-1] + 1)
        resting = _resting(_applicable(rows), by_order)
        by_order &= len(resting) <= MOST_ORDERS
    if latest is None:
        return None
    return _as_snapshot(_resting(resting, by_order, final=True), latest, instant)


def made_rows(table: pa.Table) -> Mask:
    """Which rows are of a snapshot that Drydock wrote. The table must hold whole timestamps."""
    if table.column_names != DELTAS.columns.names:
        return np.zeros(len(table), bool)
    flags = whole(table["flags"]).to_numpy()
    marked: Mask = flags | (LAST | TOP_OF_BOOK | BY_PRICE) == 0xF0 | MADE
    if marked.any():
        times = ts_init(table)
        marked &= np.isin(times, times[marked & has_action(table, "CLEAR")])
    return marked


def has_action(table: pa.Table, action: str) -> Mask:
    return true_rows(pc.equal(table["action"], action))


def _applicable(rows: pa.Table) -> pa.Table:
    """Those that change a book. One without a side takes that of the order that it names."""
    empty = true_rows(pc.equal(rows["size"], pa.scalar(0, DECIMAL)))
    void = true_rows(rows["price"].is_null()) & ~has_action(rows, "DELETE")
    rows = rows.filter(~(void | (empty & has_action(rows, "ADD"))))
    sideless = true_rows(pc.equal(rows["side"], "NO_ORDER_SIDE"))
    if not sideless.any():
        return rows
    ids, removes = words(whole(rows["order_id"])), _removes(rows)
    order = ids.argsort(kind="stable")
    settled = np.where((~sideless | removes)[order], np.arange(len(rows)), 0)
    earlier = np.empty_like(order)
    earlier[order] = order[np.append(0, np.maximum.accumulate(settled)[:-1])]
    known = (ids[earlier] == ids) & (ids != 0) & ~removes[earlier] & ~sideless[earlier]
    sides = rows["side"].take(np.where(sideless, earlier, np.arange(len(rows))))
    rows = rows.set_column(1, rows.field("side"), sides)
    return rows.filter(~sideless | (known & ~has_action(rows, "ADD")))


def _removes(rows: pa.Table) -> Mask:
    return has_action(rows, "DELETE") | true_rows(pc.equal(rows["size"], pa.scalar(0, DECIMAL)))


def _resting(rows: pa.Table, by_order: bool, *, final: bool = False) -> pa.Table:
    """The fewest of these rows that leave the same book, by price and by order."""
    if not len(rows):
        return rows
    removes, bids = _removes(rows), true_rows(pc.equal(rows["side"], "BUY"))
    prices = words(whole(rows["price"].fill_null(pa.scalar(0, DECIMAL))), 2)
    level = _last_alike(*_grouped(bids, prices[::2], prices[1::2]))
    keep = np.zeros(len(rows), bool)
    keep[level] = ~removes[level]

    ids, flags = words(whole(rows["order_id"])), whole(rows["flags"]).to_numpy()
    top = flags & TOP_OF_BOOK != 0
    named = top | ((ids != 0) & (flags & BY_PRICE == 0))
    follows = np.zeros(len(rows), bool)
    if by_order and named.any():
        # As in Nautilus, the top of a side is order 1 or 2, and an order without an ID is a price.
        keys = np.where(named & ~top, ids, np.where(top, 2 - bids, level).astype(np.uint64))
        order, begins = _grouped(bids, named, keys)
        last = _last_alike(order, begins)
        standing = order[np.append(begins[1:], True) & ~removes[order]]
        # An order keeps its place in the queue until it is removed or changes its price.
        joins = begins | np.roll(removes[order], 1) | (np.diff(level[order], prepend=-1) != 0)
        joined = np.empty_like(order)
        joined[order] = order[np.maximum.accumulate(np.where(joins, np.arange(len(rows)), 0))]
        queued = np.bincount(level[standing])[level[standing]] > (1 if final else 0)
        keep[standing] = keep[joined[standing[queued]]] = True
        # What one reading keeps, the other may have to remove again.
        keep[np.concatenate([level[keep], last[keep]])] = True
        kept = order[keep[order]]
        follows[kept[1:]] = (last[kept[1:]] == last[kept[:-1]]) & ~removes[kept[:-1]]
    actions = pa.array(np.where(removes, 2, follows)[keep].astype(np.int8))
    names = pa.DictionaryArray.from_arrays(actions, ["ADD", "UPDATE", "DELETE"])
    return rows.filter(keep).set_column(0, rows.field("action"), names).combine_chunks()


def _grouped(*keys: npt.NDArray[np.generic]) -> tuple[Indexes, Mask]:
    """The rows in groups of equal keys, each in its own order, and where each group begins."""
    order = np.lexsort(keys)
    begins = np.arange(len(order)) == 0
    for key in keys:
        begins[1:] |= key[order[1:]] != key[order[:-1]]
    return order, begins


def _last_alike(order: Indexes, begins: Mask) -> Indexes:
    """For each row, the last of its group."""
    last = np.empty_like(order)
    last[order] = order[np.append(begins[1:], True)][begins.cumsum() - 1]
    return last


def _as_snapshot(resting: pa.Table, latest: pa.Table, instant: int) -> pa.Table:
    """It bears the sequence and `ts_event` of the `latest` row, as the book itself would."""
    count = len(resting) + 1
    kinds = whole(resting["flags"]).to_numpy() & (TOP_OF_BOOK | BY_PRICE)
    flags = np.append(np.uint8(0), kinds) | (SNAPSHOT | MADE)
    flags[-1] |= LAST
    clear = {"action": "CLEAR", "side": "NO_ORDER_SIDE", "price": 0, "size": 0, "order_id": 0}
    columns = {}
    for name, value in clear.items():
        kind = resting.field(name).type
        stored = pa.string() if kind == ENUM else kind
        values = [pa.array([value], stored), whole(resting[name].cast(stored))]
        columns[name] = pa.concat_arrays(values).cast(kind)
    columns["flags"] = pa.array(flags)
    columns |= {name: pa.repeat(latest[name][0], count) for name in ("sequence", "ts_event")}
    return pa.table(columns | {"ts_init": np.full(count, instant)}, DELTAS.columns)
