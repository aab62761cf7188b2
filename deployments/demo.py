"""`drydock demo --serve`: everything that `serve` does, kept apart from any real installation."""

import os
from pathlib import Path

from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.journal.records import JOURNAL, UNFINISHED_MIGRATION
from drydock.catalog.sample.unpack import unpack_sample
from drydock.flows.settings import FILE_NAME, PREFIX

SETTINGS = """\
# `drydock settings --example` explains every key.
[catalogs.demo]
path = "new"
staging = "staging"
# These are left for you to run from the dashboard.
promote_cron = "off"
consolidate_cron = "off"
"""
MARK = "state/demo"


def open_demo(directory: Path) -> Path:
    """Lay the demo out unless it is there, and isolate this process. Returns its settings file."""
    file, mark = directory / FILE_NAME, directory / MARK
    if not mark.is_file():
        for existing in filter(Path.exists, (file, directory / ".env", mark.parent)):
            raise RefusedError(f"{existing} exists already. Give the demo a new directory.")
        unpack_sample(directory)
        with explaining_storage(file):
            file.write_text(SETTINGS)
            mark.parent.mkdir()
            mark.touch()
    for name in list(os.environ):
        if name.upper().startswith((PREFIX, "PREFECT_")):
            del os.environ[name]
    os.environ["DRYDOCK_HOME"] = str(mark.parent.absolute())
    return file


def is_migrated(catalog: Path) -> bool:
    return (catalog / JOURNAL).exists() and not (catalog / UNFINISHED_MIGRATION).exists()
