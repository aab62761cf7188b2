#!/usr/bin/env python3
"""Queries against NautilusTrader 2.x's, and selection in a catalog of many files.

query.py [--scale 1.0] [--repeats 3]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import workloads

from drydock.catalog import Catalog, migrate
from drydock.catalog.dataset.selection import select
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.storage.local import LocalStore

# Each prints its rows and its seconds, wall and CPU, from opening the catalog to the last batch.
SCAN = """
import sys, time, pyarrow as pa
pa.array([1])  # It imports pandas, which neither side should pay for.
root, name, identifiers = sys.argv[1], sys.argv[2], sys.argv[3:] or None
{imports}
wall, cpu = time.perf_counter(), time.process_time()
rows = sum(batch.num_rows for batch in {stream})
print(rows, time.perf_counter() - wall, time.process_time() - cpu)
"""
READERS = {
    "Drydock": SCAN.format(
        imports="from drydock.catalog import Catalog",
        stream="Catalog(root).stream(name, identifiers)",
    ),
    "Nautilus": SCAN.format(
        imports="""
from nautilus_trader.model import NautilusDataType
from nautilus_trader.persistence import ParquetDataCatalog
class Exported:
    def __init__(self, capsule): self.capsule = capsule
    def __arrow_c_stream__(self, requested_schema=None): return self.capsule
""",
        stream="pa.RecordBatchReader.from_stream(Exported(ParquetDataCatalog(root)"
        ".query_data_arrow_stream(getattr(NautilusDataType, name), identifiers, display=False)))",
    ),
}
COIN = "COIN0USDT.BINANCE"
SCANS = [
    ("ticks", "QuoteTick", [COIN]),
    ("ticks", "QuoteTick", []),
    ("ticks", "TradeTick", []),
    ("ticks", "OrderBookDelta", []),
    ("books", "OrderBookDepth", []),
    ("hourly", "QuoteTick", []),
    ("small", "Bar", []),
]


class Watched(LocalStore):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.touched: set[str] = set()

    def read(self, path, start=0, stop=None):
        self.touched.add(path)
        return super().read(path, start, stop)

    def open(self, entry):
        self.touched.add(entry.path)
        return super().open(entry)


def full_scan(root: Path, name: str, identifiers: list[str], repeats: int) -> None:
    runs: dict[str, list[list[float]]] = {reader: [] for reader in READERS}
    for _ in range(repeats):
        for reader, code in READERS.items():
            command = [sys.executable, "-c", code, root, name, *identifiers]
            runs[reader].append(list(map(float, subprocess.check_output(command).split())))
    [rows] = {run[0] for results in runs.values() for run in results}  # Both must agree.
    print(f"{root.name} {name}, {'one instrument' if identifiers else 'all'}: {rows:,.0f} rows")
    for reader, results in runs.items():
        _, wall, cpu = map(statistics.median, zip(*results, strict=True))
        print(f"  {reader:<9} {wall:.2f} s ({cpu:.2f} s CPU)", flush=True)


def one_hour(root: Path) -> None:
    store, start = Watched(root), workloads.START + 5 * HOUR
    seconds, table = timed(partial(Catalog(store).query, "quotes", COIN, start, start + HOUR - 1))
    opened = sum(path.startswith("data/") for path in store.touched)
    print(
        f"{root.name}, one hour of one instrument: {table.num_rows:,} rows from "
        f"{opened} of {len(store.files('data/quotes')):,} files, {seconds * 1e3:.0f} ms"
    )


def many_files(root: Path, identifiers: int) -> None:
    names = [file_name(Interval(hour, hour + HOUR - 1)) for hour in range(0, 100 * HOUR, HOUR)]
    for number in range(identifiers):
        (directory := root / "data" / "quotes" / f"S{number}.SIM").mkdir(parents=True)
        for name in names:
            (directory / name).touch()
    everything, _ = timed(partial(select, LocalStore(root)))
    one, _ = timed(partial(select, LocalStore(root), None, "S0.SIM"))
    print(
        f"selecting among {identifiers * len(names):,} files: "
        f"all in {everything:.2f} s, one identifier's in {one * 1e3:.0f} ms"
    )


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for workload in dict.fromkeys(workload for workload, _, _ in SCANS):
        with tempfile.TemporaryDirectory() as scratch:
            old, root = Path(scratch, "old"), Path(scratch, workload)
            workloads.WORKLOADS[workload](old, args.scale)
            migrate(old, root)
            os.sync()
            for _, name, identifiers in (scan for scan in SCANS if scan[0] == workload):
                full_scan(root, name, identifiers, args.repeats)
            if workload in ("ticks", "hourly"):
                one_hour(root)
    with tempfile.TemporaryDirectory() as scratch:
        many_files(Path(scratch), max(1, round(1000 * args.scale)))


if __name__ == "__main__":
    main()
