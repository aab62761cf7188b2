"""Whether other writers' files have taken over the rows of known files."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.facts import has_times
from drydock.catalog.dataset.manifest.known import KnownFile, digest_and_checksum
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.checksums import MODULUS, Checksums
from drydock.catalog.formats.columns import by_ts_init
from drydock.catalog.formats.families import CUSTOM, DATA
from drydock.catalog.formats.intervals import ALL_TIME, coverage_of
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.storage.store import Entry, Store

IDENTITY, PRECISION = ("instrument_id", "bar_type"), ("price_precision", "size_precision")
CUSTOM_DATA = f"{DATA}/{CUSTOM}/"
BOOKS = ("data/order_book_deltas/", "data/order_book_depths/")


class Succession(NamedTuple):
    unlike: str | None = None
    """How the rows that took a file's place differ from its own, if anything shows that they do."""

    compared: bool = False
    """Whether their values are shown to be the same, and not only their number and times."""


def rewritten(store: Store, known: KnownFile, entry: Entry) -> KnownFile | None:
    """The file at a known one's path, if it has the very same rows in other bytes."""
    now = KnownFile(entry.path, entry.size).described(store)
    if known.checksum is not None and (now.rows, now.labels) == (known.rows, known.labels):
        with suppress(MissingError):
            digest, checksum = digest_and_checksum(store, entry)
            if checksum == known.checksum:
                return now._replace(digest=digest, checksum=checksum)
    return None


def replacements(
    store: Store, gone: Sequence[KnownFile], new: Iterable[KnownFile], staying: Sequence[KnownFile]
) -> dict[str, Succession]:
    """For each file in whose time others now hold at least as many rows, how those compare.

    Heirs are the `new` files, and those `staying` that another writer made, since they may have
    been adopted before their sources were removed.
    """
    if not gone:
        return {}
    starts, ends = _extents(gone)
    rows, at_start, at_end = found = np.zeros((3, len(gone)), np.int64)
    values = [0] * len(gone)
    columns = ["ts_init"] if all(file.checksum is None for file in gone) else None
    labels: list[list[Mapping[str, str]]] = [[] for _ in gone]
    covered, others = np.zeros(len(gone), bool), {file.path: file for file in (*gone, *staying)}
    for heir in [*new, *(file for file in staying if not file.origin)]:
        start, end = coverage_of(heir.path) or heir.span or ALL_TIME
        adopted = heir.path in others
        meets = (start <= starts) & (ends <= end) if adopted else (start <= ends) & (starts <= end)
        if meets.any():
            others.pop(heir.path, None)
            covered |= meets
            counts, checksums = _rows_in(store, heir, starts[meets], ends[meets], columns)
            found[:, meets] += counts
            for index, own in zip(np.flatnonzero(meets), checksums, strict=True):
                values[index] += own.total
                labels[index] += [heir.labels or {}] if own.rows else []

    # Where known files overlapped, an heir rightly has the rows of them all.
    other_starts, other_ends = _extents(others.values())
    other_rows = np.array([np.inf if it.labels is None else it.rows for it in others.values()])

    def succession(index: int, file: KnownFile) -> Succession:
        if file.labels is None or file.span is None:
            return Succession()
        if not any(_keeps_labels(file, theirs) for theirs in labels[index]):
            return Succession("they have another identifier or precision")
        if not (at_start[index] and at_end[index]):
            return Succession("its first or last ts_init is not among them")
        sharing = (other_starts <= file.span.end) & (file.span.start <= other_ends)
        if rows[index] > other_rows[sharing].sum():
            return Succession(f"there are {rows[index]:,} in its time, so some may be doubled")
        if values[index] % MODULUS == file.checksum:
            return Succession(compared=True)
        # Nautilus passes custom data through its class, which may respell the JSON in it.
        if file.checksum is None or sharing.sum() > 1 or file.path.startswith(CUSTOM_DATA):
            return Succession()
        return Succession("their values, or the order of ties, differ")

    return {
        file.path: succession(index, file)
        for index, file in enumerate(gone)
        if covered[index] and rows[index] >= file.rows
    }


def _extents(files: Iterable[KnownFile]) -> Integers:
    return np.array([file.extent for file in files], np.int64).reshape(-1, 2).T


def _rows_in(
    store: Store, file: KnownFile, starts: Integers, ends: Integers, columns: list[str] | None
) -> tuple[Integers, list[Checksums]]:
    """How many rows it has in each span, on its first instant and on its last, and their values."""
    firsts, lasts = np.stack([starts, starts, ends]), np.stack([ends, starts, ends])
    counts, checksums = np.zeros_like(firsts), [Checksums() for _ in starts]
    with suppress(DataError, MissingError, pa.ArrowException):
        for table in read_tables(store, Entry(file.path, file.size, ""), columns):
            if has_times(table.schema):
                table, times = by_ts_init(table)
                places = times.searchsorted(firsts)
                counts += (own := times.searchsorted(lasts, "right") - places)
                for index in np.flatnonzero(own[0]):
                    checksums[index].add(table.slice(places[0, index], own[0, index]))
    return counts, checksums


def _keeps_labels(file: KnownFile, theirs: Mapping[str, str]) -> bool:
    """A file of CLEARs or empty books is labelled 0/0, and takes the precision of what it joins."""
    ours = file.labels or {}
    priceless = file.path.startswith(BOOKS) and all(ours.get(key) == "0" for key in PRECISION)
    keys = IDENTITY if priceless else (*IDENTITY, *PRECISION)
    return all(ours[key] == theirs.get(key) for key in keys if key in ours)
