#!/usr/bin/env python3
"""Consolidation: against Nautilus, in one huge directory, with nothing to do, and of daily bars.

    maintenance.py [hourly] [huge] [idle] [daily] [--scale 1.0]

Each figure is a whole process, imports and verification included.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import workloads
from measure import DRYDOCK, Usage, measure, measure_python, median

from drydock.catalog import Catalog, migrate
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import DAY, HOUR
from drydock.catalog.formats.intervals import Interval, file_name

LIBRARY = """
import sys
from drydock.catalog import Catalog
Catalog(sys.argv[1]).consolidate(period=sys.argv[2])
"""
NAUTILUS = f"""
import sys
from nautilus_trader.persistence import ParquetDataCatalog
ParquetDataCatalog(sys.argv[1]).consolidate_catalog_by_period(period_nanos={DAY})
"""
REPEATS = 3


def files_in(catalog: Path) -> int:
    return sum(1 for _ in (catalog / "data").rglob("*.parquet"))


def migrated(old: Path) -> Path:
    migrate(old, new := old.with_name("new"), workers=2)
    shutil.rmtree(old)
    return new


def hourly(scratch: Path, scale: float) -> None:
    workloads.hourly(scratch / "old", scale)
    template, copy = migrated(scratch / "old"), scratch / "copy"
    contenders = {
        "Nautilus": lambda: measure_python(NAUTILUS, copy),
        "Drydock, library": lambda: measure_python(LIBRARY, copy, "1d"),
        "Drydock, command": lambda: measure(DRYDOCK, "consolidate", copy, "--period", "1d"),
    }
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    for _ in range(REPEATS):
        for name, run in contenders.items():
            shutil.copytree(template, copy)
            usages[name].append(run())
            assert files_in(copy) == files_in(template) // 24
            shutil.rmtree(copy)
    print(f"hourly: {files_in(template):,} files into days, median of {REPEATS}")
    for name, runs in usages.items():
        share = median(runs).seconds / median(usages["Nautilus"]).seconds
        print(f"  {name}: {median(runs)}; {share:.2f} of Nautilus's time")


def huge(scratch: Path, scale: float) -> None:
    rows = round(10**6 * scale)
    workloads.write(scratch / "old", workloads.quotes, symbols=1, files=30, rows=rows, span=DAY)
    catalog = migrated(scratch / "old")
    usage = measure(DRYDOCK, "consolidate", catalog, "--period", "all")
    assert files_in(catalog) == 1
    print(f"huge: {30 * rows:,} rows into one file, by the command: {usage}")


def idle(scratch: Path, scale: float) -> None:
    """A finished day is known by its name, so its content does not matter."""
    workloads.write(scratch / "old", workloads.quotes, symbols=1, files=3, rows=100, span=8 * HOUR)
    template = migrated(scratch / "old")
    (directory,) = (template / "data/quotes").iterdir()
    sorted(directory.iterdir())[1].unlink()  # An outage, which each directory has to remember.
    for symbol in range(max(1, round(100 * scale))):
        shutil.copytree(directory, copy := scratch / f"idle/data/quotes/S{symbol}.SIM")
        sample = min(copy.iterdir())
        for start in range(workloads.START - 998 * DAY, workloads.START, DAY):
            os.link(sample, copy / file_name(Interval(start, start + DAY - 1)))
    catalog = scratch / "idle"
    assert not Catalog(catalog).consolidate(period="1d").directories
    print(f"idle: {files_in(catalog):,} files with nothing to do")
    print(f"  library: {measure_python(LIBRARY, catalog, '1d')}")
    print(f"  command: {measure(DRYDOCK, 'consolidate', catalog, '--period', '1d')}")


def daily(scratch: Path, scale: float) -> None:
    """Ten years of daily bars. At a scale of 1, one in 100 instruments has a file for each bar."""
    closes = calendar_named("XNYS").closes
    closes = closes[closes <= workloads.START][-10 * 252 :].tolist()
    prices = dict.fromkeys(("open", "high", "low", "close", "volume"), "1.00")
    catalog, instruments = Catalog(scratch / "daily"), max(1, round(500 * scale))
    for number in range(instruments):
        bar_type = f"S{number}.XNYS-1-DAY-LAST-EXTERNAL"
        rows = {name: [value] * len(closes) for name, value in prices.items()}
        catalog.write_bars(rows | {"ts_event": closes, "ts_init": closes}, bar_type)
        if number % 100 == 0:
            (whole,) = (scratch / "daily/data/bars" / bar_type).iterdir()
            table = pq.read_table(whole)
            whole.unlink()
            for row, close in enumerate(closes):
                pq.write_table(
                    table.slice(row, 1), whole.with_name(file_name(Interval(close, close)))
                )
    shutil.rmtree(scratch / "daily/_drydock")  # As if Nautilus had written them all.
    directories = list((scratch / "daily/data/bars").iterdir())
    before = [len([*directory.iterdir()]) for directory in directories]
    usage = measure(DRYDOCK, "consolidate", scratch / "daily", "--skip-current")
    after = [len([*directory.iterdir()]) for directory in directories]
    assert all(now <= min(was, 25) for was, now in zip(before, after, strict=True))
    assert not catalog.consolidate(skip_current=True).directories
    print(f"daily: {instruments} instruments, {sum(before):,} files into {sum(after):,}: {usage}")
    print(f"  at most {max(after)} files for each, and a second run changes nothing")


CASES = {case.__name__: case for case in (hourly, huge, idle, daily)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1.0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="drydock-home-") as home:
        os.environ["DRYDOCK_HOME"] = home
        for name in args.names or CASES:
            with tempfile.TemporaryDirectory(prefix="drydock-benchmark-") as scratch:
                CASES[name](Path(scratch), args.scale)
