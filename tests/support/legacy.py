"""Files as NautilusTrader 1.x wrote them, made from plain integers."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.formats.intervals import Interval, file_name
from support.tables import EURUSD, START

QUOTES = "data/quote_tick/EURUSD.SIM"
UNIT = 10**16


def raws(values, signed=True, layout="wide"):
    """`layout` is "wide" (16 bytes), "narrow" (8 bytes) or "integer"."""
    if layout == "integer":
        return pa.array(values, pa.int64() if signed else pa.uint64())
    width = 16 if layout == "wide" else 8
    return pa.array([v.to_bytes(width, "little", signed=signed) for v in values], pa.binary(width))


def legacy_table(columns, times, identifier=EURUSD, precision=(2, 0), **labels):
    stamps = {name: pa.array(times, pa.uint64()) for name in ("ts_event", "ts_init")}
    labels |= {f"{k}_precision": str(v) for k, v in zip(("price", "size"), precision, strict=False)}
    return pa.table(columns | stamps, metadata={"instrument_id": identifier, **labels})


def legacy_quotes(times=(START, START + 1, START + 2), bids=None, first=1, layout="wide", **labels):
    """Whole-numbered quotes that differ in every row and column, unless `bids` gives raws."""
    unit = UNIT if layout == "wide" else 10**9
    rows = range(first, first + len(times))
    columns = {
        "bid_price": raws(bids or [row * unit for row in rows], layout=layout),
        "ask_price": raws([(row + 1) * unit for row in rows], layout=layout),
        "bid_size": raws([(row + 10) * unit for row in rows], False, layout),
        "ask_size": raws([(row + 20) * unit for row in rows], False, layout),
    }
    return legacy_table(columns, list(times), **labels)


def legacy_trades(sides=(1, 2, 0), ids=("a", "b", "c")):
    columns = {
        "price": raws([UNIT] * len(sides)),
        "size": raws([UNIT] * len(sides), False),
        "aggressor_side": pa.array(sides, pa.uint8()),
        "trade_id": pa.array(ids),
    }
    return legacy_table(columns, list(range(START, START + len(sides))))


def write_legacy(root, table, directory=QUOTES, name=None, **options):
    """Returns the file's path from the root. It is named from its rows unless `name` is given."""
    times = table["ts_init"].to_pylist()
    path = f"{directory}/{name or file_name(Interval(min(times), max(times)))}"
    Path(root, path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, Path(root, path), **options)
    return path


def legacy_days(root, count=3):
    """Quote files that do not overlap. Returns their paths."""
    starts = [START + day * 86_400 * 10**9 for day in range(count)]
    return [write_legacy(root, legacy_quotes(range(start, start + 3))) for start in starts]
