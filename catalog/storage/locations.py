"""From a path or URI to its store."""

import os
from collections.abc import Mapping
from pathlib import Path

from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import Store

Location = str | os.PathLike[str] | Store
StorageOptions = Mapping[str, str] | None


def open_store(location: Location, options: StorageOptions = None) -> Store:
    if isinstance(location, Store):
        return location
    return LocalStore(Path(location))
