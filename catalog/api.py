"""A catalog as one object. Each method hands over to the module that does the work."""

from __future__ import annotations

from drydock.catalog.storage.locations import Location, StorageOptions, open_store


class Catalog:
    """A NautilusTrader Parquet catalog at a path or URI. Opening it creates nothing."""

    def __init__(self, location: Location, storage_options: StorageOptions = None) -> None:
        self.store = open_store(location, storage_options)

    def __repr__(self) -> str:
        return f"Catalog({self.store.uri!r})"

    # Maintenance
