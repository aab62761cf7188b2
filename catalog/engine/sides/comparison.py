"""Comparing the rows of two sides of a directory as multisets, however their files are cut.

"Theirs" are the source's drafts, and "ours" those of the side that may change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.engine.closes import time_bar_type
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import identity, merge, priceless_rows
from drydock.catalog.errors import DataError
from drydock.catalog.formats.books import made_rows
from drydock.catalog.formats.checksums import Checksums, Hashes
from drydock.catalog.formats.columns import Mask, true_rows, ts_event, ts_init
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.identity import pair, row_keys, windows
from drydock.catalog.formats.instants import LAST_INSTANT, format_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft

Instants = npt.NDArray[np.int64]

WINDOW_ROWS = 200_000
WINDOW_BYTES = 32 << 20
SPANS_IN_WINDOW = 20


class Where(StrEnum):
    THEIRS = "theirs"
    OURS = "ours"
    BOTH = "both"
    """Each side has a row on that timestamp that the other lacks."""


class Difference(NamedTuple):
    where: Where
    span: Interval
    rows: int


class DisagreementError(DataError):
    """Two sides give different accounts of the same time, so their union would be wrong."""


class Comparison:
    """Snapshots that Drydock wrote at a cut are not rows of the series, and are kept apart."""

    def __init__(self, theirs: Sequence[Draft], ours: Sequence[Draft]) -> None:
        self.theirs, self.ours = theirs, ours
        self.lacking, self.extra = _emptied(theirs), _emptied(ours)
        """For each of their drafts, and of ours, the rows that the other side does not have."""

        self.their_books: dict[int, Draft] = {}
        self.our_books: dict[int, Draft] = {}
        self.differences: list[Difference] = []

        self.alike = True
        """Whether a reader gets the very same rows from both, snapshots and order of ties too."""

        self._arriving = _emptied(theirs)
        self._restated: list[Instants] = []
        kinds: dict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, drafts in enumerate((theirs, ours)):
            for index, draft in enumerate(drafts):
                if draft.rows.rows:
                    kinds[identity(draft), draft.schema.remove_metadata()][side].append(index)
        for their_indexes, our_indexes in kinds.values():
            drafts = [*(theirs[i] for i in their_indexes), *(ours[i] for i in our_indexes)]
            for window in _windows(drafts):
                self._compare(
                    _Rows(theirs, their_indexes, window, drafts[0].schema),
                    _Rows(ours, our_indexes, window, drafts[0].schema),
                )

    @property
    def rows_lacking(self) -> int:
        return sum(draft.rows.rows for draft in self.lacking)

    @property
    def rows_extra(self) -> int:
        return sum(draft.rows.rows for draft in self.extra)

    def require_agreement(self) -> None:
        """Raise `DisagreementError` unless the union of both sides is a sound series."""
        lacking, extra = (
            [it for it in side if it.rows.rows] for side in (self.lacking, self.extra)
        )
        if lacking and extra and time_bar_type(lacking[0].schema):
            require_other_closes(closes_in(lacking), closes_in(extra))
        for theirs in lacking:
            for ours in (it for it in extra if it.coverage.intersects(theirs.coverage)):
                span = theirs.coverage.within(ours.coverage)
                counts = theirs.rows.between(span).rows, ours.rows.between(span).rows
                if all(counts) and not _is_seam(theirs.coverage, ours.coverage):
                    raise DisagreementError(
                        f"both sides cover {span}, with different rows: {counts[0]:,} are only in "
                        f"the source, and {counts[1]:,} only in the destination."
                    )

    def united(
        self, edit: DirectoryEdit, books: Sequence[Draft] = (), stale: Sequence[int] = ()
    ) -> list[Draft]:
        """Our drafts with the rows and coverage that they lack, for the `edit` that read them.

        Those of `their_books` that are given come too, and `our_books` at `stale` instants go.
        """
        restated = np.concatenate([np.empty(0, np.int64), *self._restated])
        kept = [_without(draft, restated, stale) for draft in self.ours]
        expected = Checksums()
        for draft in (*books, *self.lacking):
            expected.include(Checksums.of(draft.rows))
        for instant in stale:
            edit.drop(self.our_books[instant].rows)
        after_books = [draft.rows.between(book.coverage) for book in books for draft in kept]
        arriving = [draft.rows for draft in self._arriving]
        edit.gain(expected, [*(book.rows for book in books), *after_books, *arriving])
        return merge([*books, *kept, *self._arriving])

    def _compare(self, theirs: _Rows, ours: _Rows) -> None:
        self.their_books |= theirs.books()
        self.our_books |= ours.books()
        if np.array_equal(theirs.labels, ours.labels) and theirs.table.equals(ours.table):
            return
        their_keys, our_keys = theirs.keys(), ours.keys()
        self.alike &= np.array_equal(their_keys, our_keys)
        lacking, extra = ~theirs.made, ~ours.made
        partners = pair(their_keys[lacking], our_keys[extra])
        extra[np.flatnonzero(extra)[partners[partners >= 0]]] = False
        lacking[lacking] = partners < 0
        # No row is passed over on the word of one hash.
        shared = Checksums.of([theirs.table.filter(~lacking & ~theirs.made)])
        shared.require_in(Checksums.of([ours.table.filter(~extra & ~ours.made)]))
        theirs.share_out(lacking, self.lacking)
        ours.share_out(extra, self.extra)
        # Where they have all of our rows of a timestamp and more, their order is the true one.
        restated = np.intersect1d(theirs.times[lacking], ours.times)
        restated = np.setdiff1d(restated, ours.times[extra])
        self._restated.append(restated)
        theirs.share_out(lacking | (np.isin(theirs.times, restated) & ~theirs.made), self._arriving)
        instants = np.union1d(theirs.times[~theirs.made], ours.times[~ours.made])
        self.differences += _differences(instants, theirs.times[lacking], ours.times[extra])


def closes_in(drafts: Sequence[Draft]) -> Instants:
    closes = (ts_event(table) for draft in drafts for table in draft.rows)
    return np.concatenate([np.empty(0, np.int64), *closes])


def require_other_closes(lacking: Instants, extra: Instants) -> None:
    if len(shared := np.intersect1d(lacking, extra)):
        raise DisagreementError(
            f"the two sides have different versions of {len(shared):,} bars, the first of which "
            f"closes at {format_instant(int(shared[0]))}."
        )


class _Rows:
    """One side's rows of one window, in order, and the draft that each came from."""

    def __init__(
        self, drafts: Sequence[Draft], indexes: Sequence[int], window: Interval, schema: pa.Schema
    ) -> None:
        self._drafts = drafts
        parts = [
            (index, table) for index in indexes for table in drafts[index].rows.between(window)
        ]
        table = pa.concat_tables([schema.empty_table(), *(table for _, table in parts)])
        sizes = [len(table) for _, table in parts]
        owners = np.repeat(np.array([index for index, _ in parts], np.int64), sizes)
        labels = [hash(Precision.of(drafts[index].schema)) for index, _ in parts]
        self.table, self.owners = table.combine_chunks(), owners
        self.labels = np.repeat(np.array(labels, np.int64), sizes).view(np.uint64)
        if (np.diff(times := ts_init(self.table)) < 0).any():
            order = times.argsort(kind="stable")
            self.table, self.owners = self.table.take(order), owners[order]
            self.labels = self.labels[order]
        self.times, self.made = ts_init(self.table), made_rows(self.table)

    def keys(self) -> Hashes:
        """Nautilus gives a price its file's precision, so that is part of the row."""
        if not len(self.table):
            return self.labels
        priceless = priceless_rows(self.table)
        labels = self.labels if priceless is None else self.labels * ~true_rows(priceless)
        return row_keys(self.table) + labels

    def share_out(self, chosen: Mask, drafts: Sequence[Draft]) -> None:
        for owner in np.unique(self.owners[chosen]).tolist():
            drafts[owner].rows.append(self.table.filter(chosen & (self.owners == owner)))

    def books(self) -> Iterator[tuple[int, Draft]]:
        for instant in np.unique(self.times[self.made]).tolist():
            chosen = self.made & (self.times == instant)
            draft = self._drafts[self.owners[chosen][-1]]
            rows = Spool(draft.rows.workspace, [self.table.filter(chosen)])
            yield instant, replace(draft, rows=rows, coverage=Interval(instant, instant))


def _emptied(drafts: Sequence[Draft]) -> list[Draft]:
    return [replace(draft, rows=Spool(draft.rows.workspace)) for draft in drafts]


def _windows(drafts: Sequence[Draft]) -> Iterator[Interval]:
    """Spans in which each side's rows fit in memory."""
    every = Spool.joined([draft.rows for draft in drafts])
    size = max(1, min(WINDOW_ROWS, WINDOW_BYTES * every.rows // every.size))
    ends, held = {-1, LAST_INSTANT}, 0
    for draft in sorted(drafts, key=lambda draft: draft.coverage.end):
        ends.update(window.end for window in windows(draft.rows, ALL_TIME, size))
        if (held := held + draft.rows.rows) >= size:
            ends.add(min(draft.coverage.end, LAST_INSTANT))
            held = 0
    return (Interval(start + 1, end) for start, end in pairwise(sorted(ends)))


def _differences(instants: Instants, lacking: Instants, extra: Instants) -> Iterator[Difference]:
    """Each run of timestamps with one kind of difference. Many runs are given as one span."""
    theirs, ours = (
        times.searchsorted(instants, "right") - times.searchsorted(instants)
        for times in (lacking, extra)
    )
    both = np.minimum(theirs, ours)
    for where, counts in zip(Where, (theirs - both, ours - both, both), strict=True):
        if len(places := np.flatnonzero(counts)):
            breaks = np.flatnonzero(np.diff(places) > 1) + 1
            for run in np.split(places, breaks) if len(breaks) < SPANS_IN_WINDOW else [places]:
                span = Interval(int(instants[run[0]]), int(instants[run[-1]]))
                yield Difference(where, span, int(counts[run].sum()))


def _is_seam(one: Interval, other: Interval) -> bool:
    """A writer can end a file and begin the next within a timestamp, so neither has all of it."""
    first, second = sorted((one, other))
    return first.start < first.end == second.start < second.end


def _without(draft: Draft, restated: Instants, books: Sequence[int]) -> Draft:
    """Less its rows on the `restated` instants, and its snapshots on those of `books`."""
    instants = np.append(restated, np.array(books, np.int64))
    span = draft.rows.span
    if span is None or not ((span.start <= instants) & (instants <= span.end)).any():
        return draft
    rows = Spool(draft.rows.workspace)
    for window in windows(draft.rows, ALL_TIME, WINDOW_ROWS):
        if tables := list(draft.rows.between(window)):
            times = ts_init(table := pa.concat_tables(tables))
            going = np.where(made_rows(table), np.isin(times, books), np.isin(times, restated))
            rows.append(table.filter(~going))
    return replace(draft, rows=rows)
