"""A full check of the `ticks` workload, and then a check that finds no new file.

python benchmarks/check.py [--scale 0.1] [--catalog MIGRATED_TICKS]
"""

import argparse
import os
import tempfile
from pathlib import Path

from measure import DRYDOCK, measure, measure_python
from workloads import ticks

from drydock.catalog import Catalog

MIGRATE = "import sys; from drydock.catalog import migrate; migrate(*sys.argv[1:])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--catalog", type=Path, help="Check this one, and generate nothing.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DRYDOCK_HOME"] = f"{folder}/home"
        catalog = given.catalog or Path(folder, "new")
        if not given.catalog:
            ticks(Path(folder, "old"), given.scale)
            measure_python(MIGRATE, Path(folder, "old"), catalog)
        rows = Catalog(catalog).check(quick=True).rows
        full = measure(DRYDOCK, "check", catalog)
        print(
            f"check, {rows:,} rows: {full}, {rows / full.seconds / 1e6:.1f} million rows a second"
        )
        print(f"check --new, with no new file: {measure(DRYDOCK, 'check', catalog, '--new')}")


if __name__ == "__main__":
    main()
