"""`drydock demo --serve`: everything that `serve` does, kept apart from any real installation."""

import os
from pathlib import Path

from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.flows.settings import FILE_NAME, PREFIX

SETTINGS = """\
# `drydock settings --example` explains every key.
[catalogs.demo]
path = "new"
consolidate_cron = "*/2 * * * *"
"""


def isolate_demo(directory: Path) -> Path:
    """Give this process its own state and settings in `directory`. Returns the settings file."""
    file = directory / FILE_NAME
    for existing in filter(Path.exists, (file, directory / ".env")):
        raise RefusedError(f"{existing} exists already. Give the demo a new directory.")
    with explaining_storage(file):
        directory.mkdir(parents=True, exist_ok=True)
        file.write_text(SETTINGS)
    for name in list(os.environ):
        if name.upper().startswith((PREFIX, "PREFECT_")):
            del os.environ[name]
    os.environ["DRYDOCK_HOME"] = str(directory.absolute() / "state")
    return file
