"""Learning a source's instruments many files at a time, since each file has a row or so."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DataError
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.legacy.origin import Origin
from drydock.catalog.legacy.shape import SourceRows

FILES_AT_ONCE = 256
HELD_BYTES = 64 << 20


class DefinitionReader:
    def __init__(self, instruments: Instruments) -> None:
        self._instruments, self._room = instruments, HELD_BYTES
        self._origin: Origin | None = None
        self._files: list[list[pa.Table]] = []

    def add(self, origin: Origin, tables: list[pa.Table]) -> None:
        """Take a file's rows. The list is left with a compact copy, or empty if memory is short."""
        if origin is not self._origin or len(self._files) == FILES_AT_ONCE:
            self.flush()
        self._origin = origin
        self._files.append(tables)

    def flush(self) -> None:
        files, self._files = self._files, []
        if not (self._origin and files):
            return
        parts = [table for tables in files for table in tables]
        try:
            joined = pa.concat_tables(parts).combine_chunks()
            self._learn(self._origin, [joined])
            self._room -= joined.nbytes
        except (DataError, pa.ArrowInvalid):
            joined = None
            for tables in files:
                # A bad value fails its file when that is converted. It need not stop the others.
                with suppress(DataError):
                    self._learn(self._origin, tables)
        start = 0
        for tables in files:
            rows = sum(map(len, tables))
            tables[:] = [joined.slice(start, rows)] if joined and self._room > 0 else []
            start += rows

    def _learn(self, origin: Origin, tables: Sequence[pa.Table]) -> None:
        for table in tables:
            source = SourceRows(table, self._instruments, Alterations(), origin.supplied)
            converted = origin.converter.convert(origin.converter.adjust(source))
            self._instruments.learn(origin.family, [converted])
