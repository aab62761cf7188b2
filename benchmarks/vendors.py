"""Importing vendors' ticks, beside Nautilus's own loaders followed by its catalog's writer.

python benchmarks/vendors.py [--scale 0.1] [--formats others | tardis-quotes,dbn-mbo]

Tardis trades, the default, are 20 million rows in four daily files. The others are 2 million in
one, but for snapshots, of which Nautilus could not hold so many.
"""

import argparse
import gzip
import json
import os
import tempfile
import zipfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import databento_dbn as dbn
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from measure import measure_python

from drydock.catalog.bundles.importing.ticks import dbn_records
from drydock.catalog.parallel import ordered_map

FIRST_DAY, MIDNIGHT, DAY = date(2025, 1, 2), 1_735_776_000 * 10**9, 86_400 * 10**9
CHUNK_ROWS = 500_000
DAYS_AND_ROWS = {"tardis-trades": (4, 5_000_000), "tardis-snapshots": (1, 300_000)}
IMPORT = """
import sys
from drydock.catalog.bundles import ImportOptions, ingest
name, folder, rows = sys.argv[1:]
future = {"instrument_class": "future", "multiplier": "5", "expiration": "2025-03-01"}
given = future | {"currency": "USD"} if "dbn" in name else {"instrument_id": "BTCUSDT-PERP.BINANCE"}
report = ingest(name, folder, options=ImportOptions(**given))
assert int(rows) <= report.ticks_added <= int(rows) + 1, report
"""
NAUTILUS = """
import sys
from pathlib import Path
from nautilus_trader.adapters import databento, tardis
from nautilus_trader.persistence import ParquetDataCatalog
folder, load, write = sys.argv[1:]
(root := Path(folder + "-nautilus")).mkdir()
catalog = ParquetDataCatalog(str(root))
for path in sorted(Path(folder).iterdir()):
    if "tardis" in load:
        rows = getattr(tardis, load)(path, 2, 3)
    else:
        loader = databento.DatabentoDataLoader(root.with_name("publishers.json"))
        rows = getattr(loader, load)(path, price_precision=2)
    getattr(catalog, write)(rows)
    del rows
"""
# Nautilus's loader and writer, where it has them.
FORMATS = {
    "tardis-trades": ("load_tardis_trades", "write_trade_ticks"),
    "tardis-quotes": ("load_tardis_quotes", "write_quote_ticks"),
    "tardis-deltas": ("load_tardis_deltas", "write_order_book_deltas"),
    "tardis-snapshots": ("load_tardis_depth_from_snapshot5", "write_order_book_depths"),
    "binance-trades": None,
    "generic-trades": None,
    "dbn-trades": ("load_trades", "write_trade_ticks"),
    "dbn-mbo": ("load_order_book_deltas", "write_order_book_deltas"),
}


def text(units: np.ndarray, places: int) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(units).cast(pa.string()), places + 1, "0")
    return pc.utf8_replace_slice(digits, -places, -places, ".")


def chunk(name: str, day: int, first: int, rows: int) -> bytes:
    """A random walk, in bursts of about three rows that share a time."""
    random, index = np.random.default_rng([day, first]), np.arange(first, first + CHUNK_ROWS)
    index = index[index < rows]
    count = len(index)
    bursts = np.maximum.accumulate(np.where(random.random(count) < 0.35, index, first))
    times = (MIDNIGHT + day * DAY + bursts * (DAY // rows)) // 1000
    cents = 9_500_000 + np.cumsum(random.integers(-1, 2, count)) * 10
    sizes, sold = random.geometric(0.01, count), random.random(count) < 0.5
    ids = 5 * 10**9 + day * rows + index
    if name.startswith("dbn"):
        schema = dbn_records.SCHEMAS[name.removeprefix("dbn-")]
        records = np.zeros(count, dbn_records.layout(schema, 0))
        fields = {"kind": schema.kind | records.itemsize // 4, "publisher": 1, "instrument": 7}
        fields |= {"ts_event": times * 1000, "ts_recv": times * 1000, "sequence": index}
        fields |= {"price": cents * 10**7, "size": sizes, "side": np.where(sold, 65, 66)}
        fields |= {"action": 65, "order_id": ids} if name == "dbn-mbo" else {"action": 84}
        for field, values in fields.items():
            records[field] = values
        return records.tobytes()

    price, size, side = text(cents, 2), text(sizes, 3), pc.if_else(sold, "sell", "buy")
    columns = {"exchange": pa.repeat("binance-futures", count)}
    columns |= {"symbol": pa.repeat("BTCUSDT", count)}
    columns |= {"timestamp": times // 1000 * 1000, "local_timestamp": times}
    if name == "tardis-trades":
        columns |= {"id": ids, "side": side, "price": price, "amount": size}
    elif name == "tardis-quotes":
        columns |= {"ask_amount": size, "ask_price": text(cents + 10, 2)}
        columns |= {"bid_price": price, "bid_amount": size[::-1]}
    elif name == "tardis-deltas":
        columns |= {"is_snapshot": index == 0, "side": pc.if_else(sold, "ask", "bid")}
        columns |= {"price": price, "amount": size}
    elif name == "tardis-snapshots":
        for level in range(5):
            for book, step in (("asks", 10 + 10 * level), ("bids", -10 * level)):
                columns[f"{book}[{level}].price"] = text(cents + step, 2)
                columns[f"{book}[{level}].amount"] = text(np.roll(sizes, step), 3)
    elif name == "binance-trades":
        columns = {"id": ids, "price": price, "qty": size, "quote_qty": text(cents * sizes, 5)}
        columns |= {"time": times // 1000, "is_buyer_maker": sold}
    else:
        columns = {"time": pa.array(times, pa.timestamp("us", "UTC")), "price": price, "size": size}
    sink = pa.BufferOutputStream()
    sink.write(b"" if first else f"{','.join(columns)}\n".encode())
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), sink, options)
    return sink.getvalue().to_pybytes()


def write_day(folder: Path, day: int, rows: int) -> None:
    name, today = folder.name, FIRST_DAY + timedelta(day)
    chunks = (chunk(name, day, first, rows) for first in range(0, rows, CHUNK_ROWS))
    if name.startswith("dbn"):
        dates = SimpleNamespace(start_date=today, end_date=today + timedelta(1), symbol="7")
        metadata = dbn.Metadata(
            *("GLBX.MDP3", MIDNIGHT, dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID),
            dbn.Schema(name.removeprefix("dbn-")),
            mappings=[SimpleNamespace(raw_symbol="BTCH5", intervals=[dates])],
        )
        with pa.output_stream(folder / f"{today}.dbn.zst") as file:
            file.writelines([bytes(metadata), *chunks])
    elif name.startswith("binance"):
        path = folder / f"BTCUSDT-trades-{today}.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(f"{path.stem}.csv", b"".join(chunks))
    else:
        with gzip.open(folder / f"{today}.csv.gz", "wb", compresslevel=1) as file:
            file.writelines(chunks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--formats", default="tardis-trades")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DRYDOCK_HOME"] = f"{scratch}/home"
        publisher = {"publisher_id": 1, "dataset": "GLBX.MDP3", "venue": "GLBX", "description": ""}
        Path(scratch, "publishers.json").write_text(json.dumps([publisher]))
        for name in list(FORMATS)[1:] if given.formats == "others" else given.formats.split(","):
            days, rows = DAYS_AND_ROWS.get(name, (1, 2_000_000))
            rows, folder = int(rows * given.scale), Path(scratch, name)
            folder.mkdir()
            list(ordered_map(partial(write_day, folder, rows=rows), range(days), days))
            ours = measure_python(IMPORT, name, folder, days * rows)
            print(f"{name}, {days * rows:,} rows\n  Drydock: {ours}", flush=True)
            if FORMATS[name]:
                theirs = measure_python(NAUTILUS, folder, *FORMATS[name])
                print(f"  Nautilus: {theirs}. Speed: {theirs.seconds / ours.seconds:.1f} times")


if __name__ == "__main__":
    main()
