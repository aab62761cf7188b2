"""Whether other writers' files have taken over the rows of known files that have gone.

The manifest keeps no values, so only labels, numbers of rows and first and last times are compared.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from drydock.catalog.dataset.manifest.known import KnownFile
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.intervals import ALL_TIME, coverage_of
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.storage.store import Entry, Store

IDENTITY, PRECISION = ("instrument_id", "bar_type"), ("price_precision", "size_precision")
BOOKS = ("data/order_book_deltas/", "data/order_book_depths/")


def replacements(
    store: Store, gone: Sequence[KnownFile], new: Iterable[KnownFile], staying: Sequence[KnownFile]
) -> dict[str, str | None]:
    """For each file in whose time others now hold at least as many rows, how those differ from it.

    None if nothing shows that they do. Heirs are the `new` files, and those `staying` that another
    writer made, since they may have been adopted before their sources were removed.
    """
    if not gone:
        return {}
    starts, ends = _extents(gone)
    rows, at_start, at_end = found = np.zeros((3, len(gone)), np.int64)
    labels: list[list[Mapping[str, str]]] = [[] for _ in gone]
    covered, others = np.zeros(len(gone), bool), {file.path: file for file in (*gone, *staying)}
    for heir in [*new, *(file for file in staying if not file.origin)]:
        start, end = coverage_of(heir.path) or heir.span or ALL_TIME
        adopted = heir.path in others
        meets = (start <= starts) & (ends <= end) if adopted else (start <= ends) & (starts <= end)
        if meets.any():
            others.pop(heir.path, None)
            covered |= meets
            found += (counts := meets * _rows_in(store, heir, starts, ends))
            for index in np.flatnonzero(counts[0]):
                labels[index].append(heir.labels or {})

    # Where known files overlapped, an heir rightly has the rows of them all.
    other_starts, other_ends = _extents(others.values())
    other_rows = np.array([np.inf if it.labels is None else it.rows for it in others.values()])

    def difference(index: int, file: KnownFile) -> str | None:
        if file.labels is None or file.span is None:
            return None
        if not any(_keeps_labels(file, theirs) for theirs in labels[index]):
            return "they have another identifier or precision"
        if not (at_start[index] and at_end[index]):
            return "its first or last ts_init is not among them"
        sharing = (other_starts <= file.span.end) & (file.span.start <= other_ends)
        if rows[index] > other_rows[sharing].sum():
            return f"there are {rows[index]:,} in its time, so some may be doubled"
        return None

    return {
        file.path: difference(index, file)
        for index, file in enumerate(gone)
        if covered[index] and rows[index] >= file.rows
    }


def _extents(files: Iterable[KnownFile]) -> Integers:
    return np.array([file.extent for file in files], np.int64).reshape(-1, 2).T


def _rows_in(store: Store, file: KnownFile, starts: Integers, ends: Integers) -> Integers:
    """How many rows it has in each span, on the span's first instant, and on its last."""
    firsts, lasts = np.stack([starts, starts, ends]), np.stack([ends, starts, ends])
    counts = np.zeros_like(firsts)
    with suppress(DataError, MissingError):
        for table in read_tables(store, Entry(file.path, file.size, ""), ["ts_init"]):
            if table.num_columns:
                times = np.sort(ts_init(table))
                counts += times.searchsorted(lasts, "right") - times.searchsorted(firsts)
    return counts


def _keeps_labels(file: KnownFile, theirs: Mapping[str, str]) -> bool:
    """A file of CLEARs or empty books is labelled 0/0, and takes the precision of what it joins."""
    ours = file.labels or {}
    priceless = file.path.startswith(BOOKS) and all(ours.get(key) == "0" for key in PRECISION)
    keys = IDENTITY if priceless else (*IDENTITY, *PRECISION)
    return all(ours[key] == theirs.get(key) for key in keys if key in ours)
