"""`sync` and `diff` from Python, as whole processes.

    sync.py [--scale 1.0] [--scratch DIR] [ticks] [idle]

`ticks` is a first local sync, beside the migration that made its source. `idle` has 100,000 files
on each side and nothing to do, and fails if a data file is opened.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import workloads
from measure import measure_python

from drydock.catalog import Catalog
from drydock.catalog.engine.custody import in_custody
from drydock.catalog.engine.locking import changing
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.storage import local

DIRECTORIES, FILES = 400, 250
RUN = """
import sys
from drydock.catalog import diff, migrate, sync
from drydock.catalog.storage.local import LocalStore

def refuse(store, file, *span):
    assert not getattr(file, "path", file).startswith("data/"), f"{file} was opened"
    return read(store, file, *span)

a, b, job = sys.argv[1:4]
if "idle" in sys.argv[4:]:
    read, LocalStore.read, LocalStore.open = LocalStore.read, refuse, refuse
report = {"migrate": migrate, "sync": sync, "diff": diff}[job](a, b)
assert report.equal if job == "diff" else ("idle" in sys.argv[4:]) == (report.run_id is None)
"""


def ticks(scratch: Path, scale: float) -> None:
    old, new, copy = (scratch / name for name in ("old", "new", "copy"))
    workloads.ticks(old, scale)
    migration = measure_python(RUN, old, new, "migrate")
    print(f"| Migrate `ticks` | {migration} |", flush=True)
    first = measure_python(RUN, new, copy, "sync")
    share = first.seconds / migration.seconds
    print(f"| First sync of `ticks` | {first}, {share:.0%} of the migration |", flush=True)


def idle(scratch: Path, scale: float) -> None:
    """No file is opened, so all have the same bytes. Each side's journal knows their hashes."""
    times = pa.array(workloads.START + np.arange(3), pa.timestamp("ns", "UTC"))
    sample = Catalog(scratch / "sample")
    rows = pa.table({"value": [1, 2, 3], "ts_event": times, "ts_init": times})
    sample.write("mark_prices", rows, "A.SIM")
    content = Encoded(sample.store.read(sample.store.files("data")[0].path))
    days = range(workloads.START, workloads.START + FILES * workloads.DAY, workloads.DAY)
    names = [file_name(Interval(day, day + workloads.DAY - 1)) for day in days]
    directories = [f"data/mark_prices/S{n}.SIM" for n in range(max(1, round(DIRECTORIES * scale)))]
    local._flush = lambda paths: None
    a, b = scratch / "a", scratch / "b"
    paths = [f"{directory}/{name}" for directory in directories for name in names]
    for root in a, b:
        with changing(Catalog(root).store, "write") as run, in_custody(run):
            run.commit(Change([NewFile.of(path, content, 3) for path in paths]))
    for label, job in ("diff", "diff"), ("sync", "sync"), ("sync again", "sync"):
        usage = measure_python(RUN, a, b, job, "idle")
        print(f"| {label}, {len(paths):,} files | {usage} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (ticks, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    print("| Job | Time and memory |\n| --- | --- |")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            parts[name](Path(scratch), options.scale)


if __name__ == "__main__":
    main()
