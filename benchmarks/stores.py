"""Migrating 1,000 small files on S3 with 30 ms added to each request, beside Nautilus's migrator.

    python benchmarks/stores.py [--scale 1.0] [--repeats 3]

Needs the test extra and `.ci/install-servers`. The emulator and the delaying proxy share the
machine with what is measured. `drydock migrate` runs against a `drydock serve` that this starts.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import workloads
from measure import DRYDOCK, Usage, measure, measure_python, median
from migration import serving

from support.proxy import Proxy
from support.servers import Place, Servers

DELAY_SECONDS = 0.03
DATA_FILE = re.compile(r"Z\.parquet")
ARGUMENTS = "import json, sys; old, old_options, new, new_options = json.loads(sys.argv[1])\n"
NAUTILUS = """
from nautilus_trader.persistence import ParquetDataCatalog
catalog = ParquetDataCatalog(new, storage_options=new_options)
catalog.migrate_from_legacy_parquet_path(old, old_options or None)
"""
LIBRARY = """
from drydock.catalog import migrate
migrate(old, new, source_options=old_options, target_options=new_options)
"""


def in_python(code: str) -> Callable[[Place, Place], Usage]:
    return lambda old, new: measure_python(
        ARGUMENTS + code, json.dumps([old.uri, old.options, new.uri, new.options])
    )


def command(old: Place, new: Place) -> Usage:
    options = [*old.flags("--source-option"), *new.flags("--target-option")]
    return measure(DRYDOCK, "migrate", old.uri, new.uri, *options)


TOOLS = {
    "Nautilus": in_python(NAUTILUS),
    "drydock migrate": command,
    "migrate()": in_python(LIBRARY),
}


def run(tool: str, folder: Path, from_s3: bool) -> tuple[Usage, str]:
    """Its usage and its requests. Each run has a new server, as a full one is slower."""
    files = sum(1 for _ in folder.rglob("*.parquet"))
    with Servers() as servers:
        new = servers.place("s3")
        with Proxy(new.port, DELAY_SECONDS) as proxy:
            old = Place("local", str(folder))
            if from_s3:
                old = replace(servers.place("s3").upload(folder), port=proxy.server_port)
            usage = TOOLS[tool](old, replace(new, port=proxy.server_port))
        if (written := len(new.store().files("data"))) != files:
            raise SystemExit(f"{tool} wrote {written} files of {files}")
    others = sum(1 for _, target in proxy.requests if not DATA_FILE.search(target))
    return usage, f"{len(proxy.requests):,} requests, {others} of them for no data file"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch, "home")):
        folder = Path(scratch, "old")
        files = max(1, round(250 * arguments.scale))
        workloads.write(
            folder, workloads.bars, symbols=4, files=files, rows=390, span=workloads.DAY
        )
        for from_s3 in (False, True):
            print(f"{4 * files:,} files, {'S3' if from_s3 else 'local'} to S3")
            seconds = {}
            for tool in TOOLS:
                runs = [run(tool, folder, from_s3) for _ in range(arguments.repeats)]
                usage = median([usage for usage, _ in runs])
                seconds[tool] = usage.seconds
                print(
                    f"  {tool}: {usage}, {runs[0][1]}, {seconds['Nautilus'] / usage.seconds:.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
