"""Ten years of daily bars for 500 instruments, promoted day by day and consolidated at night.

    python benchmarks/nights.py [--instruments 500] [--every 1] [--years 10]

It counts files, and fails if a consolidation raises their number, if a second run changes anything,
or if an instrument ends with more than 25. In full it takes hours. `--every 20` shortens that, by
consolidating only every twentieth night until the last 25.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import DAY, HOUR, parse_instant
from support import tables
from support.staging import stage

DAYS_IN_A_YEAR, LAST_DAYS, MOST_FILES = 252, 25, 25
LAST_DAY = "2024-01-12"


def files(root: Path) -> Counter[str]:
    return Counter(path.parent.name for path in root.glob("data/bars/*/*.parquet"))


def clock_at(instant: int) -> AbstractContextManager[object]:
    return mock.patch.object(time, "time_ns", itertools.count(instant).__next__)


def day(staging: Path, root: Path, close: int, names: list[str]) -> None:
    with clock_at(close + HOUR):
        stage(staging, *(tables.bars([close], name) for name in names), clock=close)
        assert promote(staging, root).promoted_rows == len(names)


def night(root: Path, close: int, *, twice: bool) -> int:
    """Returns the most files that any instrument then has."""
    with clock_at(close // DAY * DAY + DAY + HOUR):
        before = files(root)
        Catalog(root).consolidate(skip_current=True)
        after = files(root)
        assert not after - before
        assert not (twice and Catalog(root).consolidate(skip_current=True).directories)
    return max(after.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--instruments", type=int, default=500)
    parser.add_argument("--every", type=int, default=1, metavar="NIGHTS")
    parser.add_argument("--years", type=int, default=10)
    arguments = parser.parse_args()
    os.environ["DRYDOCK_GUARD_SECONDS"] = "0"  # Nothing reads the catalog.
    known = calendar_named("XNYS").closes
    closes = known[known < parse_instant(LAST_DAY) + DAY][-DAYS_IN_A_YEAR * arguments.years :]
    names = [f"S{number}.XNYS-1-DAY-LAST-EXTERNAL" for number in range(arguments.instruments)]
    most = []
    with tempfile.TemporaryDirectory() as scratch:
        staging, root = Path(scratch, "staging"), Path(scratch, "catalog")
        for number, close in enumerate(closes.tolist(), 1):
            day(staging, root, close, names)
            if (last := len(closes) - number < LAST_DAYS) or number % arguments.every == 0:
                most.append(night(root, close, twice=last))
                print(f"Day {number}: {most[-1]} files, {time.process_time():.0f} s", flush=True)
        for name in names:
            times = Catalog(root).query("bars", name)["ts_init"].cast("int64")
            assert times.to_pylist() == closes.tolist()
    print(f"{len(names)} instruments, {len(closes):,} days: at most {most[-1]} files each at the")
    print(f"end, and {max(most)} after any consolidation")
    assert most[-1] <= MOST_FILES


if __name__ == "__main__":
    main()
