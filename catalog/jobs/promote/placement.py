"""Deciding which rows of one series the catalog lacks, and adding them to their directory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import Mask, ts_init, words
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import by_precision, timed_labels
from drydock.catalog.jobs.promote.ledger import renamed_spans
from drydock.catalog.jobs.promote.matching import Match, Tail, masked, match
from drydock.catalog.jobs.promote.pieces import (
    Piece,
    Series,
    event_times,
    labels_in,
    origins_in,
    untagged,
)
from drydock.catalog.jobs.promote.shelf import Shelf
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.storage.store import Store


@dataclass
class Lineup:
    """A series' new pieces, with what else of its run can bear on them."""

    series: Series
    pieces: list[Piece]
    tails: list[Tail] = field(default_factory=list)
    stays_internal: bool = False
    deleted: Mapping[str, Sequence[Interval]] = field(default_factory=dict)
    """By directory, the spans that were deleted after Nautilus had promoted these rows."""


class Placed(NamedTuple):
    identifier: str | None
    directory: str
    added: int
    found: int
    """Rows that the catalog held already."""

    gone: int
    """Rows that Nautilus promoted, and that have since been deleted."""

    alterations: Alterations
    instead_of: str | None
    """For bars that stay `INTERNAL`, the type that they would have become."""

    span: Interval
    """Of the rows that were considered."""


@dataclass
class Comparison:
    identifier: str | None
    shelf: Shelf
    staged: Spool
    """Every piece's rows, sorted, with ties in the order written."""

    fresh: Mask
    """Not in the promotion record."""

    settled: Mask
    bounds: Interval
    held: list[Draft]
    match: Match

    @property
    def lacking(self) -> Mask:
        return ~self.match.found & ~self.settled

    @property
    def would_mix(self) -> bool:
        """Whether there are rows to add in a span that rows from elsewhere cover."""
        others = self.match.strangers or not self.match.own
        return bool(others and self.shelf.has_rows_under(self.bounds) and self.lacking.any())


class Shelves:
    """The catalog's directories, as they will be once the work in hand is committed."""

    def __init__(self, catalog: Store, workspace: Workspace, dry_run: bool) -> None:
        self._catalog, self._workspace, self._dry_run = catalog, workspace, dry_run
        self._aliases = Aliases(catalog)
        self.opened: dict[str, Shelf] = {}

    def shelf(self, family: Family, identifier: str | None) -> Shelf:
        if (path := self._aliases.home(family.path(identifier))) not in self.opened:
            self.opened[path] = Shelf(self._catalog, self._workspace, family, path, self._dry_run)
        return self.opened[path]

    def compare(self, lineup: Lineup, identifier: str | None, bounds: Interval) -> Comparison:
        shelf = self.shelf(lineup.series.family, identifier)
        pieces = sorted(lineup.pieces, key=lambda piece: piece.file.turn)
        staged = Spool.joined([piece.rows for piece in pieces]).sorted()
        fresh, settled = _standing(staged, pieces, lineup.deleted.get(shelf.path, ()))
        held = shelf.meeting(identifier, staged, bounds)
        paired = match(staged, settled, lineup.tails, [draft.rows for draft in held], bounds)
        return Comparison(identifier, shelf, staged, fresh, settled, bounds, held, paired)

    def place(self, lineup: Lineup) -> Placed:
        series, alterations = lineup.series, Alterations()
        bounds = hull(piece.span for piece in lineup.pieces if piece.settled < piece.rows.rows)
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
        identifier, directory = compared.identifier, compared.shelf.path
        instead_of = series.external if identifier == series.identifier else None
        return Placed(identifier, directory, added, found, gone, alterations, instead_of, bounds)

    def in_other_timing(self, piece: Piece) -> Piece | None:
        """The piece under the other setting of `use_ts_event_for_ts_init`, if it is all there."""
        series, span = piece.series, _other_span(piece)
        identifier = series.external or series.identifier
        if span is None or not all(map(self.shelf(series.family, identifier).covers, span)):
            return None
        other = piece.original if piece.is_retimed else piece.retimed()
        compared = self.compare(Lineup(series, [other]), identifier, other.span)
        return other if compared.match.found.all() else None

    def _compare_internal(self, lineup: Lineup, bounds: Interval) -> Comparison:
        if not lineup.stays_internal:
            compared = self.compare(lineup, lineup.series.external, bounds)
            if not compared.would_mix:
                return compared
        return self.compare(lineup, lineup.series.identifier, bounds)

    def _require_unmixed(self, series: Series, compared: Comparison) -> None:
        if series.family.name != "Bar" or not compared.would_mix:
            return
        for span in renamed_spans(self._catalog, series.identifier):
            shared = span.within(compared.bounds)
            if shared.start <= shared.end and compared.shelf.has_rows_under(shared):
                raise DataError(
                    f"from {span} it holds bars that were INTERNAL when they were staged, and two "
                    "series are never mixed. Remove those with drydock delete, then promote with "
                    "--refill, which brings them back as INTERNAL."
                )


def _standing(
    staged: Spool, pieces: Sequence[Piece], deleted: Sequence[Interval]
) -> tuple[Mask, Mask]:
    """Which rows are not in the record, and which must not be added even if they are missing."""
    pieces = sorted(pieces, key=lambda piece: piece.serial)
    serials = np.array([piece.serial for piece in pieces])
    counts = np.array([piece.settled for piece in pieces])
    marked = np.array([piece.marked for piece in pieces])
    if not (deleted or counts.any() or marked.any()):
        return np.ones(staged.rows, np.bool_), np.zeros(staged.rows, np.bool_)
    fresh, settled = [], []
    for table in staged:
        owners, places = origins_in(table)
        owners, times = serials.searchsorted(owners), ts_init(table)
        fresh.append(places >= counts[owners])
        settled.append(~fresh[-1] | marked[owners])
        for start, end in deleted:
            settled[-1] |= (times >= start) & (times <= end)
    return np.concatenate(fresh), np.concatenate(settled)


def _add(lineup: Lineup, compared: Comparison, alterations: Alterations) -> None:
    workspace, series = compared.staged.workspace, lineup.series
    gained = Checksums()
    for piece in lineup.pieces:
        gained.include(piece.checksums)
    rows, labelled = Spool(workspace), Spool(workspace)
    for table, written in masked(compared.staged, compared.lacking | compared.match.displaced):
        if not written.all():
            gained.remove(untagged(table.filter(~written)))
            table = table.filter(written)
        rows.append(untagged(table))
        labelled.append(timed_labels(table, labels_in(table)))
    drafts = [
        Draft(compared.shelf.path, series.schema(compared.identifier, precision), part, part.span)
        for span, precision in by_precision(series.family, labelled, alterations)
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
    compared.shelf.add(drafts, shortened, gained, alterations)


def _other_span(piece: Piece) -> Interval | None:
    """None if the setting makes no difference to it."""
    if piece.series.family.kind is Kind.INSTRUMENT:  # A definition is often sent again, unchanged.
        return None
    spans, differs = [], False
    for table in piece.original.rows:
        if (times := event_times(table)) is None:
            return None
        events = words(times).view(np.int64)
        spans.append(Interval(int(events.min()), int(events.max())))
        differs |= bool((events != ts_init(table)).any())
    if not differs:
        return None
    return piece.original.span if piece.is_retimed else hull(spans)
