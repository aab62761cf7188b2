"""Deciding which rows of one series the catalog lacks, and adding them to their directory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import merge
from drydock.catalog.engine.names import FileNames
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import Mask, ts_init, words
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.intervals import Interval, hull, is_data_file
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import Tradable, by_precision, timed_labels
from drydock.catalog.jobs.promote.ledger import renamed_spans
from drydock.catalog.jobs.promote.matching import Match, Tail, masked, match
from drydock.catalog.jobs.promote.relabelling import one_precision_per_tie
from drydock.catalog.jobs.promote.segments import (
    Segment,
    StagedSeries,
    event_times,
    labels_in,
    origins_in,
    untagged,
)
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.storage.store import Store


@dataclass
class Lineup:
    """A series' new segments, with what else of its run can bear on them."""

    series: StagedSeries
    segments: list[Segment]
    tails: list[Tail] = field(default_factory=list)
    unseen: list[Interval] = field(default_factory=list)
    """Where files that have gone had rows which these could repeat, and which no tail holds."""

    stays_internal: bool = False
    deleted: Mapping[str, Sequence[Interval]] = field(default_factory=dict)
    """By directory, the spans that were deleted after these rows had been promoted."""

    tradable: Tradable = lambda: None

    def in_turn(self) -> list[Segment]:
        return sorted(self.segments, key=lambda segment: segment.file.turn)


class Placed(NamedTuple):
    identifier: str | None
    directory: str
    added: int
    found: int
    """Rows that the catalog held already."""

    doubtful: int
    """Those of the found rows whose copy may be that of an equal row in a file that has gone."""

    gone: int
    """Rows that Nautilus promoted, and that have since been deleted."""

    alterations: Alterations
    instead_of: str | None
    """For bars that stay `INTERNAL`, the type that they would have become."""

    span: Interval
    """Of the rows that were considered."""


@dataclass
class StagedAgainstHeld:
    identifier: str | None
    edit: DirectoryEdit
    staged: Spool
    """Every segment's rows, sorted, with ties in the order written."""

    fresh: Mask
    """Not in the promotion record."""

    settled: Mask
    bounds: Interval
    held: list[Draft]
    match: Match

    @property
    def lacking(self) -> Mask:
        return ~self.match.found & ~self.settled

    def found_within(self, spans: Sequence[Interval]) -> int:
        """How many rows in these spans were left out only because the catalog has a copy."""
        tables = masked(self.staged, self.match.found & ~self.settled) if spans else ()
        return sum(int(np.count_nonzero(found & _within(table, spans))) for table, found in tables)

    def has_rows_under(self, bounds: Interval) -> bool:
        """Whether a file that is not empty has a name that meets `bounds`."""
        return any(span.intersects(bounds) for span in self.edit.coverage(filled=True))

    @property
    def would_mix(self) -> bool:
        """Whether there are rows to add in a span that rows from elsewhere cover."""
        others = self.match.strangers or not self.match.own
        return bool(others and self.has_rows_under(self.bounds) and self.lacking.any())


class Placement:
    """An edit for each directory that staged rows are compared with, or added to.

    Only the files whose names cover a staged row are read, and only those that gain one change.
    """

    def __init__(
        self,
        catalog: Store,
        workspace: Workspace,
        forecast: Mapping[str, DirectoryEdit],
        custody: Custody | None = None,
    ) -> None:
        """In a dry run, `forecast` has the edits that earlier commits would have made."""
        self._catalog, self._workspace, self._forecast = catalog, workspace, forecast
        self._custody = custody or Custody(catalog)
        self._aliases = Aliases(catalog)
        self.edits: dict[str, DirectoryEdit] = {}

    def edit(self, family: Family, identifier: str | None) -> DirectoryEdit:
        path = self._aliases.home(family.path(identifier))
        if path in self.edits:
            return self.edits[path]
        if path in self._forecast:
            edit = self._forecast[path].fork()
        else:
            listed = self._custody.files(path)
            files = tuple(e for e in listed if is_data_file(e.path))
            names = FileNames(Directory(family, path, files, files))
            edit = DirectoryEdit(self._catalog, self._workspace, names, custody=self._custody)
        return self.edits.setdefault(path, edit)

    def compare(
        self, lineup: Lineup, identifier: str | None, bounds: Interval
    ) -> StagedAgainstHeld:
        family = lineup.series.family
        edit = self.edit(family, identifier)
        segments = lineup.in_turn()
        staged = Spool.joined([segment.rows for segment in segments]).sorted()
        fresh, settled = _standing(staged, segments, lineup.deleted.get(edit.directory.path, ()))
        held = [
            draft
            for draft in edit.rows(bounds, staged)
            # A custom row holds its own identity.
            if family.identifier_in(draft.schema) in (identifier, None)
        ]
        paired = match(staged, settled, lineup.tails, [draft.rows for draft in held], bounds)
        return StagedAgainstHeld(identifier, edit, staged, fresh, settled, bounds, held, paired)

    def place(self, lineup: Lineup) -> Placed:
        series, alterations = lineup.series, Alterations()
        bounds = hull(
            segment.span for segment in lineup.segments if segment.settled < segment.rows.rows
        )
        if series.external is None:
            compared = self.compare(lineup, series.identifier, bounds)
            self._require_unmixed(series, compared)
        else:
            compared = self._compare_internal(lineup, bounds)
        added = int(np.count_nonzero(compared.lacking))
        if series.external == compared.identifier != series.identifier:
            alterations.note(Altered.RENAMED, f"{series.identifier} to {series.external}", added)
        if added:
            _add(lineup, compared, alterations)
        found = int(np.count_nonzero(compared.fresh & compared.match.found))
        gone = int(np.count_nonzero(compared.fresh)) - added - found
        identifier, directory = compared.identifier, compared.edit.directory.path
        instead_of = series.external if identifier == series.identifier else None
        doubtful = compared.found_within(lineup.unseen)
        return Placed(
            identifier, directory, added, found, doubtful, gone, alterations, instead_of, bounds
        )

    def in_other_timing(self, segment: Segment) -> Segment | None:
        """The segment under the other setting of `use_ts_event_for_ts_init`, if it is all there."""
        series, span = segment.series, _other_span(segment)
        identifier = series.external or series.identifier
        if span is None:
            return None
        coverage = self.edit(series.family, identifier).coverage()
        if not all(any(start <= time <= end for start, end in coverage) for time in span):
            return None
        other = segment.original if segment.is_retimed else segment.retimed()
        compared = self.compare(Lineup(series, [other]), identifier, other.span)
        return other if compared.match.found.all() else None

    def _compare_internal(self, lineup: Lineup, bounds: Interval) -> StagedAgainstHeld:
        if not lineup.stays_internal:
            compared = self.compare(lineup, lineup.series.external, bounds)
            if not compared.would_mix:
                return compared
        return self.compare(lineup, lineup.series.identifier, bounds)

    def _require_unmixed(self, series: StagedSeries, compared: StagedAgainstHeld) -> None:
        if series.family.name != "Bar" or not compared.would_mix:
            return
        for span in renamed_spans(self._catalog, series.identifier, compared.bounds):
            shared = span.within(compared.bounds)
            if shared.start <= shared.end and compared.has_rows_under(shared):
                raise DataError(
                    f"from {span} it holds bars that were INTERNAL when they were staged, and two "
                    "series are never mixed. Remove those with drydock delete, then promote with "
                    "--refill, which brings them back as INTERNAL."
                )


def _standing(
    staged: Spool, segments: Sequence[Segment], deleted: Sequence[Interval]
) -> tuple[Mask, Mask]:
    """Which rows are not in the record, and which must not be added even if they are missing."""
    segments = sorted(segments, key=lambda segment: segment.serial)
    serials = np.array([segment.serial for segment in segments])
    counts = np.array([segment.settled for segment in segments])
    marked = np.array([segment.marked for segment in segments])
    if not (deleted or counts.any() or marked.any()):
        return np.ones(staged.rows, np.bool_), np.zeros(staged.rows, np.bool_)
    fresh, settled = [], []
    for table in staged:
        owners, places = origins_in(table)
        owners = serials.searchsorted(owners)
        fresh.append(places >= counts[owners])
        settled.append(~fresh[-1] | marked[owners] | _within(table, deleted))
    return np.concatenate(fresh), np.concatenate(settled)


def _within(table: pa.Table, spans: Sequence[Interval]) -> Mask:
    times, inside = ts_init(table), np.zeros(table.num_rows, np.bool_)
    for start, end in spans:
        inside |= (times >= start) & (times <= end)
    return inside


def _add(lineup: Lineup, compared: StagedAgainstHeld, alterations: Alterations) -> None:
    workspace, series = compared.staged.workspace, lineup.series
    gained = Checksums()
    for segment in lineup.segments:
        gained.include(segment.checksums)
    rows, labelled = Spool(workspace), Spool(workspace)
    for table, written in masked(compared.staged, compared.lacking | compared.match.displaced):
        if not written.all():
            gained.remove(untagged(table.filter(~written)))
            table = table.filter(written)
        rows.append(untagged(table))
        labelled.append(timed_labels(table, labels_in(table)))
    drafts = [
        Draft(
            compared.edit.directory.path,
            series.schema(compared.identifier, precision),
            part,
            part.span,
        )
        for span, precision in by_precision(series.family, labelled, alterations, lineup.tradable)
        if (part := rows.between(span)).span
    ]
    shortened = []
    for index, positions in compared.match.vacated.items():
        draft, kept = compared.held[index], Spool(workspace)
        leaving = np.zeros(draft.rows.rows, np.bool_)
        leaving[np.concatenate(positions)] = True
        if leaving.any():
            for table, leaves in masked(draft.rows, leaving):
                gained.remove(table.filter(leaves))
                kept.append(table.filter(~leaves))
            shortened.append((draft, kept))

    def arrange(meeting: list[Draft]) -> list[Draft]:
        return merge(one_precision_per_tie(series.family, meeting, alterations, lineup.tradable))

    given = [map(untagged, segment.rows) for segment in lineup.in_turn()]
    compared.edit.add(drafts, gained, shortened=shortened, arrange=arrange, given=given)


def _other_span(segment: Segment) -> Interval | None:
    """Its span under the other `use_ts_event_for_ts_init`. None if that changes no row."""
    # A definition is often sent again unchanged, so a match would prove nothing.
    if segment.series.family.kind is Kind.INSTRUMENT:
        return None
    spans, differs = [], False
    for table in segment.original.rows:
        if (times := event_times(table)) is None:
            return None
        events = words(times).view(np.int64)
        spans.append(Interval(int(events.min()), int(events.max())))
        differs |= bool((events != ts_init(table)).any())
    if not differs:
        return None
    return segment.original.span if segment.is_retimed else hull(spans)
