#!/usr/bin/env python3
"""Migrating 1,000 instrument files of one row each, as Nautilus 1.231 writes them.

    instruments.py [--scale 1.0]

The figure is the library's CPU time for each file, beyond that of migrating a single one.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import Usage, measure_python, median

FIXTURES = Path(__file__).parents[1] / "test_data/legacy/1.231.0-cython"
MIGRATE = "import sys; from drydock.catalog import migrate; migrate(*sys.argv[1:])"
REPEATS = 3


def write(root: Path, files: int) -> None:
    sample = min(FIXTURES.glob("*/data/currency_pair/*/*.parquet"))
    table = pq.ParquetFile(sample).read()
    for number in range(files):
        name = pa.array([f"S{number}/USDT.SIM"], table.field("id").type)
        (directory := root / f"data/currency_pair/S{number}USDT.SIM").mkdir(parents=True)
        pq.write_table(table.set_column(0, "id", name), directory / sample.name)


def usage(files: int) -> Usage:
    with tempfile.TemporaryDirectory(prefix="drydock-benchmark-") as scratch:
        old, new, usages = Path(scratch, "old"), Path(scratch, "new"), []
        write(old, files)
        for _ in range(REPEATS):
            usages.append(measure_python(MIGRATE, old, new))
            assert len(list(new.glob("data/*/*/*.parquet"))) == files
            shutil.rmtree(new)
    return median(usages)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    count = max(2, round(1000 * parser.parse_args().scale))
    one, many = usage(1), usage(count)
    each = (many.cpu_seconds - one.cpu_seconds) / (count - 1) * 1000
    print(f"{count:,} instrument files: {many}; {each:.1f} ms of CPU each, median of {REPEATS}")
