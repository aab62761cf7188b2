"""The instruments by which a 1.x run is converted. A live node often stages none."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

from drydock.catalog.dataset.selection import families_in
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.legacy.context import Context, Instrument
from drydock.catalog.storage.store import Store


class Definitions(dict[str, Instrument]):
    """Those that the run staged, and for any other instrument the catalog's, read on demand."""

    def __init__(self, staged: Context, catalog: Store) -> None:
        super().__init__(staged.instruments)
        self._catalog = catalog
        self._sought = set(self)

    def get(self, identifier: str, default: Any = None, /) -> Any:
        if identifier not in self._sought:
            found = Context()
            for family in self._families:
                # A bad definition is for `check` to report.
                with suppress(DataError, MissingError, KeyError):
                    for entry in self._catalog.files(family.path(identifier)):
                        if entry.name.endswith(".parquet"):
                            found.learn(read_tables(self._catalog, entry))
            self._sought.add(identifier)
            if identifier in found.instruments:
                self[identifier] = found.instruments[identifier]
        return super().get(identifier, default)

    @cached_property
    def _families(self) -> list[Family]:
        return [family for family in families_in(self._catalog) if family.kind is Kind.INSTRUMENT]
