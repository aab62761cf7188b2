"""Laying out the sample. Its data is invented, and NautilusTrader 1.231.0 wrote it."""

from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

from drydock.catalog.errors import RefusedError, explaining_storage


def unpack_sample(directory: Path) -> tuple[Path, Path]:
    """Returns the 1.x catalog's root, and a free one to migrate to.

    Beside them go a stream in `staging/` and daily bars in a CSV file.
    """
    archive = files("drydock.catalog.sample") / "sample.zip"
    with explaining_storage(directory), archive.open("rb") as file, ZipFile(file) as sample:
        for name in sorted({"new", *(name.partition("/")[0] for name in sample.namelist())}):
            if (path := directory / name).exists():
                raise RefusedError(f"{path} exists already. Give the demo a new directory.")
        sample.extractall(directory)
    return directory / "old", directory / "new"
