"""Pinning 50,000 files, and undoing their consolidation at a fifth of that number and at all of it.

    python benchmarks/snapshots.py [--scale 1.0]

The files are hourly, of one quote each, and in one directory, which is the worst case for `undo`.
The guard's waits for Nautilus's readers are left out.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from drydock.catalog import Catalog
from drydock.catalog.dataset.snapshots import remove_folder
from drydock.catalog.engine.batches import COMMIT_FILES
from drydock.catalog.engine.locking import changing
from drydock.catalog.formats.instants import HOUR, SECOND
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, hull
from drydock.catalog.journal.change import Change, NewFile

FILES, START = 50_000, 1_704_067_200 * SECOND


@contextmanager
def timed(label: str) -> Iterator[None]:
    os.sync()
    began, cpu = time.perf_counter(), time.process_time()
    yield
    seconds = time.perf_counter() - began
    print(f"  {label:<28}{seconds:.1f} s ({time.process_time() - cpu:.1f} s CPU)", flush=True)


def fill(root: Path, files: int) -> Catalog:
    """Every file has the same bytes, since no step here reads their rows."""
    values = {name: [Decimal(1)] for name in ("bid_price", "ask_price", "bid_size", "ask_size")}
    quote = pa.table({**values, "ts_event": [START], "ts_init": [START]})
    (catalog := Catalog(root)).write("quotes", quote, "A.SIM", price_precision=0, size_precision=0)
    (first,) = root.glob("data/*/*/*.parquet")
    content = first.read_bytes()
    for time_ in range(START + HOUR, START + files * HOUR, HOUR):
        first.with_name(file_name(Interval(time_, time_))).write_bytes(content)
    return catalog


def replace_all(catalog: Catalog) -> None:
    """The commits of a consolidation, each of which replaces a thousand files by one."""
    listed = catalog.store.files("data")
    with changing(catalog.store, "consolidate") as run:
        for start in range(0, len(listed), COMMIT_FILES):
            old = listed[start : start + COMMIT_FILES]
            name = file_name(hull(filter(None, (coverage_of(entry.path) for entry in old))))
            new = NewFile.copy_of(catalog.store, old[0], f"{old[0].directory}/{name}")
            run.commit(Change([new], old))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0)
    most = int(FILES * parser.parse_args().scale)
    os.environ["DRYDOCK_GUARD_SECONDS"] = "0"
    for files in (most // 5, most):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{files:,} files")
            catalog = fill(root := Path(folder, "catalog"), files)
            with timed("pinned(), in and out"), catalog.pinned():
                pass
            with timed("create_snapshot()"):
                path = Path(catalog.create_snapshot("all").path)
            links = sum(file.stat().st_nlink == 2 for file in path.rglob("*.parquet"))
            replace_all(catalog)
            with timed("undo()"):
                restored = len(catalog.undo().restored)
            if not links == restored == files:
                raise SystemExit(f"{links:,} files were linked, and {restored:,} restored.")
            remove_folder(root)


if __name__ == "__main__":
    main()
