"""Laying out the sample: invented data, written by NautilusTrader 1.231.0."""

from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

from drydock.catalog.errors import RefusedError, explaining_storage


def unpack_sample(directory: Path) -> tuple[Path, Path]:
    """Returns the sample's root, and a free one beside it to migrate to."""
    old, new = directory / "old", directory / "new"
    for path in (old, new):
        if path.exists():
            raise RefusedError(f"{path} exists already. Give the demo a new directory.")
    archive = files("drydock.catalog.sample") / "catalog.zip"
    with explaining_storage(directory), archive.open("rb") as file, ZipFile(file) as sample:
        sample.extractall(old)
    return old, new
