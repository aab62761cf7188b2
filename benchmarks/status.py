"""`drydock status` on ten catalogs of 50,000 files, each 100 series of 500 days.

python benchmarks/status.py [--scale 0.1]
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from measure import DRYDOCK, measure, measure_python
from workloads import DAY, bars, quotes, write

CATALOGS = 10
MIGRATE = "import sys; from drydock.catalog import migrate; migrate(*sys.argv[1:])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    symbols = max(1, round(50 * parser.parse_args().scale))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DRYDOCK_HOME"] = f"{folder}/home"
        old, first, config = Path(folder, "old"), Path(folder, "0"), Path(folder, "drydock.toml")
        for family in (quotes, bars):
            write(old, family, symbols=1, files=500, rows=60, span=DAY)
        measure_python(MIGRATE, old, Path(folder, "one"))
        fill(Path(folder, "one"), first, symbols)
        for number in range(1, CATALOGS):
            shutil.copytree(first, Path(folder, str(number)), copy_function=os.link)
        config.write_text("".join(f'[catalogs.c{n}]\npath = "{n}"\n' for n in range(CATALOGS)))
        usage = measure(DRYDOCK, "status", "--config", config)
        print(f"status, {CATALOGS} catalogs of {1000 * symbols:,} files: {usage}")


def fill(one: Path, catalog: Path, symbols: int) -> None:
    """Link one symbol's files under many names, and give the manifest all of them."""
    from drydock.catalog.dataset.manifest.folding import Manifest
    from drydock.catalog.storage.locations import open_store

    source, store = Manifest(open_store(one)), open_store(catalog)
    manifest = Manifest(store)
    for directory in source.directories():
        for number in range(symbols):
            note = manifest.note(directory.replace("COIN0", f"COIN{number}"))
            shutil.copytree(one / directory, catalog / note.directory, copy_function=os.link)
            note.files += (
                file._replace(path=file.path.replace(directory, note.directory))
                for file in source.files(directory).values()
            )
            manifest.learn([note])
    lock = store.try_lock()
    assert lock is not None
    manifest.checkpoint(lock)
    lock.release()


if __name__ == "__main__":
    main()
