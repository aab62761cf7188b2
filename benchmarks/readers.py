"""Nautilus's answers beside continuous changes, and how long a normal night guards a directory.

    python benchmarks/readers.py [--store local|s3] [--scale 1.0] [--pause 0]

It fails on any wrong answer. Needs the test extra, and for S3 `.ci/install-servers`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from drydock.catalog import Catalog
from drydock.catalog.formats.instants import MINUTE
from drydock.catalog.journal.guard import Guard
from support import readers, tables
from support.servers import Place, Servers

QUERIES = 20_000
FILES_A_DAY = 288
DIRECTORIES = {"local": 10, "s3": 2}


def night(place: Place, directories: int) -> None:
    """Consolidate a day of five-minute files in each directory."""
    store, span = place.store(), 5 * MINUTE
    for number in range(directories):
        for start in range(tables.START, tables.START + FILES_A_DAY * span, span):
            tables.put(store, tables.quotes([start], f"I{number}.SIM"), (start, start + span - 1))
    placed: dict[Guard, float] = {}
    held: list[float] = []
    place_guard, lift_guard = Guard.place, Guard.lift

    def placing(guard: Guard) -> None:
        placed[guard] = time.perf_counter()
        place_guard(guard)

    def lifting(guard: Guard) -> None:
        lift_guard(guard)
        held.append(time.perf_counter() - placed[guard])

    started = time.perf_counter()
    with mock.patch.multiple(Guard, place=placing, lift=lifting):
        Catalog(store).consolidate(period="1d")
    print(
        f"A night of {directories} directories of {FILES_A_DAY} files took "
        f"{time.perf_counter() - started:.1f} s. Each was guarded for "
        f"{statistics.median(held):.1f} s (median), and at most {max(held):.1f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=list(DIRECTORIES), default="local")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--pause", type=float, default=0.0, help="Seconds after each error.")
    given = parser.parse_args()
    with Servers() as servers, tempfile.TemporaryDirectory() as staging:
        queries = int(QUERIES * given.scale)
        live = readers.beside_changes(servers.place(given.store), queries, 1, 2, given.pause)
        print(f"Beside {live.pop('commits')} changes: {dict(live)}")
        print(f"Errors: {live['error'] / live.total():.0%} of {live.total():,}", flush=True)
        with mock.patch.dict("os.environ", DRYDOCK_GUARD_SECONDS="0"):
            stopped = readers.at_every_step(servers.place(given.store), staging)
        print(f"After each write: {dict(stopped)}", flush=True)
        night(servers.place(given.store), max(1, int(DIRECTORIES[given.store] * given.scale)))
    if live["wrong"] or stopped["wrong"]:
        raise SystemExit("Nautilus gave a wrong answer.")


if __name__ == "__main__":
    main()
