"""Putting new rows in the place of those that a span has."""

from collections.abc import Sequence
from dataclasses import replace

from drydock.catalog.engine.book_cuts import book_at_cut
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.merge import identity
from drydock.catalog.engine.sources import coverages
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.books import DELTAS, has_action
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, hull, is_data_file, missing
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.storage.store import Entry


def make_room(attempt: Attempt, edit: DirectoryEdit, new: Draft) -> tuple[Draft, list[Draft]]:
    """Drop the rows within the draft's coverage. Gives the draft, and what remains of their files.

    A remnant without rows goes into the draft's name, so that no span becomes missing.
    """
    span, is_book = new.coverage, edit.directory.family == DELTAS
    files = [entry for entry in edit.directory.files if is_data_file(entry.path)]
    names = coverages(attempt.store, files)
    meeting = {entry: name for entry, name in names.items() if name.intersects(span)}
    remnants: list[Draft] = []
    had_snapshot = False
    for entry, old in zip(meeting, edit.read(meeting, compared=True), strict=True):
        if old.rows.rows and identity(old) != identity(new):
            raise RefusedError(
                f"{span} overlaps {entry.path}, which holds the rows of {identity(old)}. Only rows "
                "of one identifier are replaced. Delete those, or rename them with drydock edit."
            )
        edit.drop(replaced := old.rows.between(span))
        had_snapshot |= is_book and _has_snapshot(replaced)
        for part in missing(old.coverage, [span]):
            remnants.append(replace(old, rows=old.rows.between(part), coverage=part))
    if had_snapshot and not _has_snapshot(new.rows):
        remnants = _with_book(attempt, edit, files, span, remnants)
    filled = [draft for draft in remnants if draft.rows.rows]
    empty = (draft.coverage for draft in remnants if not draft.rows.rows)
    free = [it for it in empty if not any(it.intersects(draft.coverage) for draft in filled)]
    return replace(new, coverage=hull([span, *free])), filled


def _has_snapshot(deltas: Spool) -> bool:
    return any(has_action(table, "CLEAR").any() for table in deltas)


def _with_book(
    attempt: Attempt,
    edit: DirectoryEdit,
    files: Sequence[Entry],
    span: Interval,
    remnants: list[Draft],
) -> list[Draft]:
    """The later deltas would otherwise be cut off from their snapshot."""
    book = book_at_cut(
        attempt.store, files, Interval(span.end + 1, LAST_INSTANT), attempt.workspace
    )
    if book is None:
        return remnants
    host = coverages(attempt.store, [book.host])
    later = [] if host[book.host].intersects(span) else edit.read(host, compared=True)
    return book.ahead_of([*remnants, *later], edit)
