"""Random order-book deltas, and the books that the real Nautilus builds from a catalog's."""

import random

from support.nautilus import model, open_catalog
from support.tables import EURUSD, START, deltas

FEEDS = ("levels", "orders", "serial IDs", "anything")


def random_deltas(feed, seed, count=120):
    """Several rows on most timestamps, which are 10 ns apart from START on."""
    rng, resting, rows, time = random.Random(seed), {}, [], START
    for number in range(1, count + 1):
        time += 10 * (rng.random() < 0.5)
        side, price = rng.choice(["BUY", "SELL"]), f"1.1000{rng.randrange(6)}"
        action, flags = rng.choice(["ADD", "ADD", "UPDATE", "DELETE"]), rng.choice([0, 128])
        order = {"levels": 0, "anything": rng.randrange(8)}.get(feed, number)
        if feed == "anything":
            flags |= rng.choice([0, 0, 0, 16, 64])
        if feed == "orders" and action != "ADD" and resting:
            order = rng.choice(list(resting))
            side, held = resting.pop(order)
            price = price if action == "UPDATE" and rng.random() < 0.3 else held
        if action != "DELETE":
            resting[order] = side, price
        if rng.random() < 0.01:
            action, side, price, order, resting = "CLEAR", "NO_ORDER_SIDE", "0", 0, {}
        size = rng.randrange(1, 99) * (action != "CLEAR")
        rows.append((time, action, side, price, size, order, flags))
    times, *columns = zip(*rows, strict=True)
    names = "action", "side", "price", "size", "order_id", "flags"
    return deltas(times, **dict(zip(names, columns, strict=True)))


def books(root, kinds=("L2_MBP", "L3_MBO")):
    """By reading and sequence number: every order in its queue, once that event is applied."""
    found = {}
    for kind in kinds:
        book = model.OrderBook(model.InstrumentId.from_str(EURUSD), getattr(model.BookType, kind))
        for delta in open_catalog(root).query_order_book_deltas([EURUSD]):
            book.apply_delta(delta)
            orders = (it for level in (*book.bids(), *book.asks()) for it in level.get_orders())
            found[kind, delta.sequence] = [
                (str(it.side), it.price.raw, it.size.raw, it.order_id) for it in orders
            ]
    return found
