"""`drydock migrate` beside Nautilus's own migrator, as whole processes, on the seeded workloads.

    migration.py [WORKLOAD ...] [--scale 1.0] [--repeats 3] [--scratch DIR]

Drydock runs against a `drydock serve` that this starts, and once on its embedded server.
Prints a Markdown table. Needs nautilus_trader 2.x, and about 5 GB of disk at full scale.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import DRYDOCK, Usage, data_bytes, measure, measure_python, median
from workloads import WORKLOADS

PEER = """
import os, sys
from nautilus_trader.persistence import ParquetDataCatalog
os.makedirs(sys.argv[2])
ParquetDataCatalog(sys.argv[2]).migrate_from_legacy_parquet_path(sys.argv[1])
"""
# Nautilus decodes every row into its own objects, a day at a time to bound the memory.
READ = """
import os, sys
from nautilus_trader.model import NautilusDataType as Type
from nautilus_trader.persistence import ParquetDataCatalog
DAY = 86_400 * 10**9
types = {"quotes": Type.QuoteTick, "trades": Type.TradeTick, "bars": Type.Bar,
         "order_book_deltas": Type.OrderBookDelta, "order_book_depths": Type.OrderBookDepth}
catalog = ParquetDataCatalog(sys.argv[1])
for family in os.listdir(f"{sys.argv[1]}/data"):
    for identifier in os.listdir(f"{sys.argv[1]}/data/{family}"):
        spans = catalog.get_intervals(types[family], identifier)
        step = 1000 * DAY if family == "bars" else DAY
        for start in range(spans[0][0], spans[-1][1] + 1, step):
            assert catalog.query(types[family], [identifier], start, start + step - 1)
"""
COLUMNS = (
    "Workload",
    "rc6",
    "Drydock",
    "`--workers 2`",
    "Embedded server",
    "Output size",
    "rc6 reading it",
)


@contextmanager
def serving(home: Path) -> Iterator[None]:
    os.environ["DRYDOCK_HOME"] = str(home)
    command = [DRYDOCK, "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=home.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("http://" in line for line in server.stdout):
                raise SystemExit("drydock serve did not start.")
            yield
        finally:
            server.terminate()
            server.communicate()


def migrate(source: Path, target: Path, *options: str) -> Usage:
    shutil.rmtree(target, ignore_errors=True)
    return measure(DRYDOCK, "migrate", source, target, *options)


def row(name: str, scratch: Path, scale: float, repeats: int) -> list[str]:
    source, ours, theirs = scratch / name, scratch / "ours", scratch / "theirs"
    WORKLOADS[name](source, scale)
    rounds = []
    with serving(scratch / "home"):
        for _ in range(repeats):
            shutil.rmtree(theirs, ignore_errors=True)
            peer = measure_python(PEER, source, theirs)
            rounds.append((peer, migrate(source, ours), migrate(source, ours, "--workers", "2")))
    peer, *drydock = (median(list(usages)) for usages in zip(*rounds, strict=True))
    drydock.append(migrate(source, ours))
    if name == "small":
        print(f"Dry run on small: {migrate(source, scratch / 'unused', '--dry-run')}", flush=True)
    reads = [[measure_python(READ, root) for root in (ours, theirs)] for _ in range(repeats)]
    reading = [median(list(usages)).seconds for usages in zip(*reads, strict=True)]
    cells = [
        f"`{name}`",
        f"{peer.seconds:.1f} s, {peer.megabytes:,.0f} MB",
        *(
            f"{u.seconds:.1f} s ({peer.seconds / u.seconds:.2f}x), {u.megabytes:,.0f} MB"
            for u in drydock
        ),
        f"{data_bytes(ours) / data_bytes(theirs) - 1:+.1%}",
        f"{reading[0] / reading[1] - 1:+.0%}",
    ]
    for directory in (source, ours, theirs):
        shutil.rmtree(directory)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a directory on the disk to measure")
    arguments = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)
    print(f"drydock --help: {median([measure(DRYDOCK, '--help') for _ in range(5)]).seconds:.2f} s")
    table = [COLUMNS, ["---"] * len(COLUMNS)]
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        for name in arguments.names or WORKLOADS:
            table.append(row(name, Path(scratch), arguments.scale, arguments.repeats))
    print("\n".join(f"| {' | '.join(cells)} |" for cells in table))


if __name__ == "__main__":
    main()
