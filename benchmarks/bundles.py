"""Lookups in a large bundle database, and the import of a large CSV file.

python benchmarks/bundles.py [--scale 0.1]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from measure import DRYDOCK, measure, measure_python

from drydock.catalog.bundles import BundleMetadata
from drydock.catalog.database.connection import transaction

CALLS = 2000
CHUNK_ROWS = 500_000
FLAGS = ("--venue", "BINANCE", "--stamp", "open", "--timezone", "UTC")
IMPORT = """
import sys
from drydock.catalog.bundles import ImportOptions, ingest
options = ImportOptions(venue="BINANCE", stamp="open", timezone="UTC")
report = ingest("direct", sys.argv[1], options=options)
assert report.bars_added == report.quality[0].rows == int(sys.argv[2]), report
"""


def lookups(scale: float) -> None:
    bundles = max(1, int(1000 * scale))
    with transaction() as database:
        for index in range(bundles):
            name = f"bundle-{index}"
            BundleMetadata.update(name, source_type="csv", missing_days_list=["2024-01-02"])
            BundleMetadata.add_symbols(name, [(f"S{n}.XNYS", "equity", "XNYS") for n in range(50)])
            for entry in range(10):
                BundleMetadata.add_cache_entry(name, f"{index}-{entry}", "s3://bucket/file", 1000)
        today = int(time.time()) // 86_400
        days = [((today - day) * 86_400,) for day in range(365)]
        database.executemany("INSERT INTO cache_statistics VALUES (?, 90, 10, 512, 40)", days)
    print(f"{bundles:,} bundles, {bundles * 50:,} symbols, {bundles * 10:,} cache rows")
    calls = {
        "bundle lookup": lambda index: BundleMetadata.get(f"bundle-{index}"),
        "symbols": lambda index: BundleMetadata.get_symbols(f"bundle-{index}"),
        "cache lookup": lambda index: BundleMetadata.get_cache_entry(f"{index}-7"),
        "30-day statistics": lambda _: BundleMetadata.get_cache_statistics(30),
    }
    for label, call in calls.items():
        seconds = []
        for index in np.random.default_rng(0).integers(bundles, size=CALLS).tolist():
            started = time.perf_counter()
            found = call(index)
            seconds.append(time.perf_counter() - started)
            assert found
        print(f"  {label}: median {statistics.median(seconds) * 1000:.3f} ms")


def write_csv(path: Path, rows: int) -> None:
    """A random walk in minute bars, with prices in cents and volumes in thousandths."""
    random = np.random.default_rng(0)
    walk = 5_000_000 + np.cumsum(random.integers(-300, 301, rows + 1))

    def text(units: np.ndarray, places: int) -> pa.Array:
        digits = pc.utf8_lpad(pa.array(units).cast(pa.string()), places + 1, "0")
        return pc.utf8_replace_slice(digits, -places, -places, ".")

    with path.open("wb") as file:
        file.write(b"timestamp,open,high,low,close,volume\n")
        for start in range(0, rows, CHUNK_ROWS):
            index = np.arange(start, min(start + CHUNK_ROWS, rows))
            opens, closes = walk[index], walk[index + 1]
            columns = {
                "timestamp": pa.array(1_420_070_400 + index * 60, pa.timestamp("s")),
                "open": text(opens, 2),
                "high": text(np.maximum(opens, closes) + random.integers(100, size=len(index)), 2),
                "low": text(np.minimum(opens, closes) - random.integers(100, size=len(index)), 2),
                "close": text(closes, 2),
                "volume": text(random.integers(10**6, size=len(index)), 3),
            }
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def imports(folder: Path, scale: float) -> None:
    rows, path = int(5_000_000 * scale), folder / "BTCUSDT.csv"
    write_csv(path, rows)
    print(f"{rows:,} rows of CSV, {path.stat().st_size / 1e6:,.0f} MB, with the quality check")
    print(f"  ingest(): {measure_python(IMPORT, path, rows)}")
    command = (DRYDOCK, "bundle", "ingest")
    # Prefect makes its database on the first run, once for each machine.
    write_csv(small := folder / "ETHUSDT.csv", 10)
    measure(*command, "first", small, *FLAGS)
    print(f"  drydock bundle ingest: {measure(*command, 'flow', path, *FLAGS)}")
    print(f"  the same again, adding nothing: {measure(*command, 'flow')}")
    print(f"  ten rows, for the flow's own cost: {measure(*command, 'second', small, *FLAGS)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DRYDOCK_HOME"] = f"{folder}/home"
        lookups(scale)
        imports(Path(folder), scale)


if __name__ == "__main__":
    main()
