"""Decoding the start of the next source file while this one is encoded, which takes one core."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from drydock.catalog.formats.reader import read_tables
from drydock.catalog.storage.store import Entry, Store

AHEAD_BYTES = 128 << 20


class Prefetcher:
    """Gives the same tables and errors as `read_tables`, sooner for a file that was expected."""

    def __init__(self) -> None:
        self._begun: dict[Entry, tuple[Future[list[pa.Table]], Iterator[pa.Table]]] = {}

    def expect(self, store: Store, entry: Entry) -> None:
        tables, pool = read_tables(store, entry), ThreadPoolExecutor(1)
        self._begun = {entry: (pool.submit(_head, tables), tables)}
        pool.shutdown(wait=False)

    def tables(self, store: Store, entry: Entry) -> Iterator[pa.Table]:
        if entry not in self._begun:
            yield from read_tables(store, entry)
            return
        coming, rest = self._begun.pop(entry)
        head = coming.result()
        while head:
            yield head.pop(0)
        yield from rest


def _head(tables: Iterator[pa.Table]) -> list[pa.Table]:
    head, size = [], 0
    while size < AHEAD_BYTES and (table := next(tables, None)) is not None:
        head.append(table)
        size += table.nbytes
    return head
