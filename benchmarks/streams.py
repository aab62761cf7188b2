"""Promoting a million staged quotes, beside Nautilus's `convert_stream_to_data`.

    python benchmarks/streams.py [--scale 1.0] [--repeats 3] [--no-tenfold]

Nautilus writes the quotes one at a time, and makes a batch of those that arrive between two
flushes. So a quiet market gives one-row batches, and a busy one batches of a thousand rows. Memory
is then measured at ten times the size, for which the one-row batches need 18 GB in TMPDIR.
`drydock promote` uses PREFECT_API_URL if that is set, and otherwise starts its embedded server,
whose time is then included.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measure import DRYDOCK, Usage, measure, measure_python, median

ROWS = 1_000_000
SPACINGS = {"one-row batches": 10**9, "1,000-row batches": 10**6}
STAGE = """
import sys
from nautilus_trader.common import Cache, Clock
from nautilus_trader.model import InstrumentId, Price, Quantity, QuoteTick
from nautilus_trader.persistence import StreamingFeatherWriter

rows, spacing = int(sys.argv[2]), int(sys.argv[3])
clock, start = Clock.new_test(), 1_704_067_200 * 10**9
clock.set_time(start)
writer = StreamingFeatherWriter(sys.argv[1] + "/live/run", Cache(), clock)
instrument = InstrumentId.from_str("EUR/USD.SIM")
prices = [Price.from_str(f"1.{10_000 + step}") for step in range(1000)]
sizes = [Quantity.from_int(100_000 * (step + 1)) for step in range(50)]
for row in range(rows):
    clock.set_time(now := start + row * spacing)
    bid = row * 7919 % 997
    sides = prices[bid], prices[bid + 2], sizes[row % 47], sizes[row % 43]
    writer.write(QuoteTick(instrument, *sides, now - 1000, now))
writer.close()
"""
NAUTILUS = """
import sys
from nautilus_trader.common import Environment
from nautilus_trader.model import NautilusDataType
from nautilus_trader.persistence import ParquetDataCatalog

catalog = ParquetDataCatalog(sys.argv[1])
catalog.convert_stream_to_data("run", NautilusDataType.QuoteTick, Environment.LIVE)
"""
LIBRARY = "import sys; from drydock.catalog import promote; promote(sys.argv[1], sys.argv[1])"
TOOLS = {
    "Nautilus": lambda root: measure_python(NAUTILUS, root),
    "promote()": lambda root: measure_python(LIBRARY, root),
    "drydock promote": lambda root: measure(DRYDOCK, "promote", root, root),
}


def run(tool: str, root: Path, rows: int) -> Usage:
    for made in ("data", "_drydock", "_nautilus_promotions"):
        shutil.rmtree(root / made, ignore_errors=True)
    usage = TOOLS[tool](root)
    written = sum(pq.read_metadata(path).num_rows for path in root.glob("data/**/*.parquet"))
    if written != rows:
        raise SystemExit(f"{tool} wrote {written:,} rows of {rows:,}.")
    return usage


def compare(layout: str, rows: int, tools: list[str], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        measure_python(STAGE, root, rows, SPACINGS[layout])
        size = sum(path.stat().st_size for path in root.rglob("*.feather"))
        print(f"{rows:,} quotes in {layout}, {size / 1e6:,.0f} MB staged")
        for tool in tools:
            print(f"  {tool:<26}{median([run(tool, root, rows) for _ in range(repeats)])}")
        print(f"  {'promote(), nothing new':<26}{TOOLS['promote()'](root)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tenfold", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    rows = int(ROWS * arguments.scale)
    for layout in SPACINGS:
        compare(layout, rows, list(TOOLS), arguments.repeats)
    for layout in SPACINGS if arguments.tenfold else ():
        compare(layout, 10 * rows, ["drydock promote"], 1)


if __name__ == "__main__":
    main()
