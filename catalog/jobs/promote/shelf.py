"""One catalog directory while rows are added to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.edit import Rewrite
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import NO_SCHEMA, read_contents
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    hull,
    missing,
    overlapping,
)
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import (
    by_precision,
    keeps_changing,
    label_of,
    row_labels,
    timed_labels,
)
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.storage.store import Entry, Store


class Shelf:
    """Only the files whose names cover a staged row are read, and only those that gain one change.

    Rows between files become files of their own, so a long run does not swallow its neighbours.
    """

    def __init__(
        self, store: Store, workspace: Workspace, family: Family, path: str, dry_run: bool
    ) -> None:
        self.family, self.path = family, path
        self.listing = store.files(path)
        files = tuple(
            e for e in self.listing if e.directory == path and e.name.endswith(".parquet")
        )
        site = Site(store, workspace, Directory(family, path, files, files), id, dry_run)
        self._rewrite = Rewrite(site)
        self._drafts: list[Draft] = []
        self._unread: dict[Entry, Interval] = {}
        self._changed = False
        for entry in files:
            if coverage := coverage_of(entry.path) or read_contents(store, entry).span:
                self._unread[entry] = coverage

    def covers(self, time: int) -> bool:
        return any(start <= time <= end for start, end in self._clusters())

    def meeting(self, identifier: str | None, rows: Spool, bounds: Interval) -> list[Draft]:
        """An identifier's files in `bounds`, after reading those that cover any of `rows`."""
        clusters = [cluster for cluster in self._clusters() if cluster.intersects(bounds)]
        for cluster in _holding(clusters, rows):
            files = {entry: span for entry, span in self._unread.items() if cluster.covers(span)}
            for entry, draft in zip(files, self._rewrite.read(files, compared=True), strict=True):
                del self._unread[entry]
                self._drafts.append(draft)
        return [
            draft
            for draft in self._drafts
            if draft.coverage.intersects(bounds)
            # A custom row holds its own identity.
            and (self.family.identifier_in(draft.schema) in (identifier, None))
        ]

    def has_rows_under(self, bounds: Interval) -> bool:
        """Whether a file that is not empty has a name that meets `bounds`."""
        filled = [span for entry, span in self._unread.items() if entry.size]
        filled += [draft.coverage for draft in self._drafts if draft.rows.rows]
        return any(span.intersects(bounds) for span in filled)

    def add(
        self,
        new: Sequence[Draft],
        shortened: Sequence[tuple[Draft, Spool]],
        checksums: Checksums,
        alterations: Alterations,
    ) -> None:
        """Merge in drafts whose files have been read by `meeting`. On an error, nothing changes.

        `shortened` gives files that lose rows to the new drafts, with the rows that they keep.
        `checksums` is what the directory gains.
        """
        keeps = {id(draft): rows for draft, rows in shortened}
        drafts = [replace(d, rows=keeps[id(d)]) if id(d) in keeps else d for d in self._drafts]
        clusters = self._clusters()
        cells = sorted([*clusters, *missing(ALL_TIME, clusters)])
        arriving: dict[Interval, list[Draft]] = {}
        for draft in new:
            for cell in _holding(cells, draft.rows):
                part = replace(draft, rows=draft.rows.between(cell))
                arriving.setdefault(cell, []).append(replace(part, coverage=span_of(part)))
        for cell, parts in arriving.items():
            there = [draft for draft in drafts if cell.covers(draft.coverage)]
            drafts = [draft for draft in drafts if not cell.covers(draft.coverage)]
            drafts += merge(self._untied([*there, *parts], alterations))
        self._drafts, self._changed = drafts, True
        self._rewrite.gain(checksums)

    def finish(self) -> Work:
        """Encode the files that change, and hold them against the old files and the staged rows."""
        return self._rewrite.finish(self._drafts) if self._changed else Work()

    def _clusters(self) -> list[Interval]:
        spans = sorted([*self._unread.values(), *(draft.coverage for draft in self._drafts)])
        return [hull(group) for group in overlapping(spans, lambda span: span)]

    def _untied(self, drafts: list[Draft], alterations: Alterations) -> list[Draft]:
        """Where old and new rows differ in precision on one timestamp, give them one label."""
        filled = [draft for draft in drafts if draft.rows.rows]
        identifiers = {self.family.identifier_in(draft.schema) for draft in filled}
        if (
            self.family.kind is not Kind.MARKET_DATA
            or len({Precision.of(draft.schema) for draft in filled}) == 1
            or len(identifiers) > 1
            or not all(draft.schema.equals(self.family.columns) for draft in filled)
        ):
            return drafts
        labelled = Spool(filled[0].rows.workspace)
        for draft in filled:
            label = label_of(Precision.of(draft.schema))
            for table in draft.rows:
                labelled.append(timed_labels(table, row_labels(self.family, table, label)))
        labelled = labelled.sorted()
        if keeps_changing(labelled):  # Rows already in the catalog are not relabelled wholesale.
            return drafts
        rows, identifier = Spool.joined([d.rows for d in filled]).sorted(), identifiers.pop()
        covered = [Draft(self.path, NO_SCHEMA, Spool(rows.workspace), d.coverage) for d in drafts]
        for span, precision in by_precision(self.family, labelled, alterations):
            if (part := rows.between(span)).span:
                schema = self.family.schema(identifier, precision)
                covered.append(Draft(self.path, schema, part, part.span))
        return covered


def _holding(spans: Sequence[Interval], rows: Spool) -> Iterator[Interval]:
    """Those of the disjoint `spans` that hold any of the sorted `rows`."""
    spans = [span for span in spans if rows.span and span.intersects(rows.span)]
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    holding = np.zeros(len(spans), np.bool_)
    for table in rows if spans else ():
        times = ts_init(table)
        holding |= times.searchsorted(starts) < times.searchsorted(ends, "right")
    return (span for span, holds in zip(spans, holding, strict=True) if holds)
