"""Rewriting each file, and merging its rows with those where they land."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.closes import bars_in, conflicts, time_bar_type
from drydock.catalog.engine.duplicates import sift
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.edit_report import FileChange
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.mends import mending
from drydock.catalog.engine.merge import merge, priceless
from drydock.catalog.engine.sources import read_source, require_rules
from drydock.catalog.errors import DataError
from drydock.catalog.formats.books import DELTAS
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.families import Family, Precision
from drydock.catalog.formats.instants import format_duration, format_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, hull, overlapping
from drydock.catalog.formats.reader import naming, read_tables
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.edit.audit import EditAudit
from drydock.catalog.jobs.edit.options import Request
from drydock.catalog.jobs.edit.plan import Destination, EditPlan, Held, Piece
from drydock.catalog.jobs.edit.rewriting import (
    edited_schema,
    fitted_rows,
    renamed_rows,
    shifted_rows,
)
from drydock.catalog.journal.change import Change
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.storage.store import Entry


class Rewriter:
    """It holds the rows of one group of overlapping files at a time."""

    def __init__(self, attempt: Attempt, request: Request) -> None:
        self._attempt, self._store, self._request = attempt, attempt.store, request
        self._taken: dict[Entry, int] = defaultdict(int)
        self._changed: dict[Entry, Interval] = {}
        self.rounded: dict[str, int] = {}
        self.labels: set[Precision] = set()

    def changes(self, destination: Destination, plan: EditPlan) -> Iterator[Change]:
        directory, request = destination.directory, self._request
        leaving = plan.leaving.get(directory.path, {})
        staying = [file for file in plan.held_in(directory) if file.facts.entry not in leaving]
        owners = {request.renamed(it.file.owner) for it in destination.pieces if it.file.owner}
        others = [file for file in staying if file.owner and file.owner not in owners]
        for piece in destination.pieces:
            _require_room(piece, directory, others)
        if request.shift and directory.family == DELTAS:
            self._require_order(directory, destination.pieces, staying)
        parts: list[Piece | Held] = [*(it for it in staying if not it.owner or it.owner in owners)]
        parts += destination.pieces
        for group in overlapping(sorted(parts, key=_coverage), _coverage):
            if pieces := [it for it in group if isinstance(it, Piece)]:
                there = {it.facts.entry: it.coverage for it in group if isinstance(it, Held)}
                yield self._merged(self._attempt.edit(directory), there, pieces)

    def retirement(self, directory: Directory, files: Mapping[Entry, Held]) -> Change:
        edit = self._attempt.edit(directory)
        for entry, file in files.items():
            if self._taken[entry] != file.facts.rows:
                raise mismatch(f"{self._taken[entry]:,} rows of {entry.path} would be written")
            edit.remove(entry, 0)
        edit.files = [FileChange(e.path, self._action(), self._taken[e]) for e in files]
        return mending(edit.finish(), map(self._changed.get, files))

    def _action(self) -> str:
        request = self._request
        way = "back" if request.shift < 0 else "forward"
        actions = {
            f"rename to {request.new}": request.new,
            "relabel": request.precision != Precision(),
            f"shift {format_duration(abs(request.shift))} {way}": request.shift,
        }
        return ", ".join(action for action, asked in actions.items() if asked)

    def _merged(
        self, edit: DirectoryEdit, there: Mapping[Entry, Interval], pieces: Sequence[Piece]
    ) -> Change:
        def combine(drafts: Sequence[Draft]) -> Spool:
            sifted = sift(drafts, spare_seams=not time_bar_type(drafts[0].schema))
            edit.drop(sifted.copies)
            edit.notices += sifted.notices()
            if count := sifted.copies.rows:
                edit.notices.append(f"{count:,} rows were there already, and are not doubled.")
            return sifted.kept

        drafts = list(edit.read(there, compared=True))
        for piece in pieces:
            drafts.append(draft := self._rewritten(edit.directory, piece))
            edit.gain(Checksums.of(draft.rows), [draft.rows])
        try:
            _require_one_bar_a_close(drafts)
            change = edit.finish(merge(drafts, combine))
        except DataError as error:
            mixed = len({Precision.of(it.schema) for it in drafts if it.rows.rows}) > 1
            way_out = " Or give them one --precision." if mixed else ""
            raise DataError(f"{edit.directory.path}: {error}{way_out}") from error
        paths = [file.added.path for file in change.added]
        self._attempt.context.custody.require_no_loss_under(edit.directory.path, paths)
        return change

    def _source(self, piece: Piece) -> Draft:
        attempt, entry = self._attempt, piece.file.facts.entry
        workspace, custody = attempt.workspace, attempt.context.custody
        loaded = read_source(self._store, entry, workspace, custody=custody, ruled=False)
        rows = loaded.draft.rows
        loaded.checksums.require_in(held := Checksums.of(rows))
        if not loaded.checksums.same_order(held):
            require_tie_order([read_tables(self._store, entry)], [rows], rows.rows, workspace)
        return replace(loaded.draft, rows=rows.between(piece.span), coverage=piece.span)

    def _rewritten(self, directory: Directory, piece: Piece) -> Draft:
        request, family, entry = self._request, directory.family, piece.file.facts.entry
        before, rounded = self._source(piece), Alterations()
        schema = edited_schema(request, family, before.schema, piece.timed)
        with naming(entry):
            tables = self._edited_rows(family, piece, before.rows, Precision.of(schema), rounded)
            rows = Spool(self._attempt.workspace, tables)
            require_rules(directory.path, schema, rows)
        after = Draft(directory.path, schema, rows, piece.coverage)
        audit = EditAudit(request, timed=piece.timed, labelled=bool(family.labelled))
        audit.require_draft(before, after)
        if audit.rounded != rounded.total():
            raise mismatch(f"{audit.rounded:,} values were rounded, not {rounded.total():,}")
        self._taken[entry] += rows.rows
        if audit.rounded:
            self.rounded[directory.path] = self.rounded.get(directory.path, 0) + audit.rounded
        if request.new or audit.rounded or (piece.timed and request.shift):
            self._changed[entry] = piece.span
        if piece.timed and family.labelled and rows.rows and not priceless(after):
            self.labels.add(Precision.of(schema))
        return after

    def _edited_rows(
        self, family: Family, piece: Piece, rows: Spool, label: Precision, rounded: Alterations
    ) -> Iterator[pa.Table]:
        request = self._request
        tables: Iterator[pa.Table] = map(partial(renamed_rows, request), rows)
        if piece.timed and request.shift:
            tables = (shifted_rows(table, request.shift) for table in tables)
        if piece.timed and family.labelled and request.precision != Precision():
            tables = fitted_rows(request, tables, label, rounded)
        return tables

    def _require_order(
        self, directory: Directory, pieces: Sequence[Piece], staying: Sequence[Held]
    ) -> None:
        """Each delta builds on all before it, so none may pass another."""

        def span(piece: Piece) -> Interval | None:
            rows = piece.file.facts.span
            whole = rows is None or piece.span.covers(rows)
            return rows if whole else self._source(piece).rows.span

        if self._request.bounds == ALL_TIME:
            return
        if not (moving := list(filter(None, (span(it) for it in pieces if it.timed)))):
            return
        swept = hull([*moving, self._request.shifted(hull(moving))])
        still = [it.facts.span for it in staying] + [span(it) for it in pieces if not it.timed]
        if any(it and it.intersects(swept) for it in still):
            raise DataError(
                f"{directory.path}: the deltas would pass others, which would change the book. "
                "Shift those too, or delete them first."
            )


def _coverage(part: Piece | Held) -> Interval:
    return part.coverage


def _require_room(piece: Piece, directory: Directory, others: Sequence[Held]) -> None:
    stays = piece.coverage == piece.span and piece.file.facts.entry.directory == directory.path
    for file in () if stays else others:
        if file.coverage.intersects(piece.coverage):
            raise DataError(
                f"{file.facts.entry.path} holds {file.owner} for the same time, and two "
                "identifiers' rows are never mixed. Rename or delete those rows first."
            )


def _require_one_bar_a_close(drafts: Sequence[Draft]) -> None:
    bars = [it.rows for it in drafts if it.rows.rows and time_bar_type(it.schema)]
    if len(bars) > 1:
        each = [bars_in(rows) for rows in bars]
        known = np.concatenate([conflicts(it) for it in each])
        if len(closes := np.setdiff1d(conflicts(np.concatenate(each)), known)):
            raise DataError(
                f"different bars would share a close, {len(closes):,} times from "
                f"{format_instant(int(closes[0]))} to {format_instant(int(closes[-1]))}. "
                "First delete the ones that you do not want."
            )
