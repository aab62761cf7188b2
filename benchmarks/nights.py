"""Ten years of daily bars for 500 instruments, promoted day by day and consolidated each night.

    python benchmarks/nights.py [--scale 1.0]

It counts files, and fails if a night raises their number, if a second run changes anything, or if
an instrument ends with more than 25. Five instruments live through every night. To keep the run to
minutes, the others begin with a file of their history, and join for the last 25 trading days.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import DAY, HOUR, parse_instant
from support import tables
from support.staging import stage

INSTRUMENTS, FROM_THE_START, YEARS, LAST_DAYS, MOST_FILES = 500, 5, 10, 25, 25
LAST_DAY = "2024-01-12"


def files(root: Path) -> Counter[str]:
    return Counter(path.parent.name for path in root.glob("data/bars/*/*.parquet"))


def live_through(folder: Path, close: int, names: list[str], *, twice: bool) -> int:
    """A day and its night. Returns the most files that any instrument then has."""
    staging, root, clock = folder / "staging", folder / "catalog", itertools.count(close + HOUR)
    with mock.patch.object(time, "time_ns", lambda: next(clock)):
        stage(staging, *(tables.bars([close], name) for name in names), clock=close)
        assert promote(staging, root, remove_staged=True).promoted_rows == len(names)
        before, clock = files(root), itertools.count(close // DAY * DAY + DAY + HOUR)
        Catalog(root).consolidate(skip_current=True)
        after = files(root)
        assert not after - before
        assert not (twice and Catalog(root).consolidate(skip_current=True).directories)
    return max(after.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0)
    scale = parser.parse_args().scale
    os.environ["DRYDOCK_GUARD_SECONDS"] = "0"  # Nothing reads the catalog.
    known = calendar_named("XNYS").closes
    closes = known[known < parse_instant(LAST_DAY) + DAY][-round(252 * YEARS * scale) :].tolist()
    count = max(FROM_THE_START, round(INSTRUMENTS * scale))
    names = [f"S{number}.XNYS-1-DAY-LAST-EXTERNAL" for number in range(count)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, earlier, last = Path(scratch), closes[:-LAST_DAYS], closes[-LAST_DAYS:]
        most = [live_through(folder, it, names[:FROM_THE_START], twice=False) for it in earlier]
        for name in names[FROM_THE_START:]:
            tables.put(folder / "catalog", tables.bars(earlier, name))
        most += [live_through(folder, it, names, twice=True) for it in last]
        assert Catalog(folder / "catalog").query("bars").num_rows == len(names) * len(closes)
    print(f"{count} instruments, {len(closes):,} days: at most {most[-1]} files each at the end,")
    print(f"and {max(most)} after any night")
    assert most[-1] <= MOST_FILES


if __name__ == "__main__":
    main()
