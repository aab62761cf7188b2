"""Deleting a range of time, which splits files at its bounds, or the rows that meet a condition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated

import pyarrow as pa

from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    chosen,
    glob_notices,
    identifier_of,
    listed,
    require_catalog,
    select,
    selects_nothing,
)
from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.book_cuts import BookAtCut, book_at_cut
from drydock.catalog.engine.directories import DirectoryJob
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.edit_report import EditReport, FileChange
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.mends import Mend, mending
from drydock.catalog.engine.options import DryRun, End, Option, SelectionOptions, Start, Text, verb
from drydock.catalog.engine.run import run
from drydock.catalog.engine.sources import coverages, read_contents
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.books import DELTAS
from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import Mask, true_rows, ts_init
from drydock.catalog.formats.families import Kind, families_named
from drydock.catalog.formats.instants import LAST_INSTANT, Instant, format_instant
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, hull, missing
from drydock.catalog.formats.reader import naming
from drydock.catalog.formats.spool import Spool
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.deletions import DELETE
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.predicate import Predicate
from drydock.catalog.storage.store import Entry

DELETABLE = (Kind.MARKET_DATA, Kind.CUSTOM)
# `parse_instant` takes a year, or a UNIX time of the last century, for nanoseconds in early 1970.
OTHER_UNITS = Interval(1970, 10**16)


@dataclass(kw_only=True)
class DeletionReport(EditReport):
    job = DELETE


@dataclass(frozen=True)
class DeleteOptions(SelectionOptions):
    start: Start = None
    end: End = None
    _: KW_ONLY
    where: Annotated[
        Text, Option("Only the rows that meet this SQL condition. Coverage then stays.", "SQL")
    ] = None
    dry_run: DryRun = False


@verb(DELETE, DeleteOptions)
def delete_range(options: DeleteOptions) -> DeletionReport:
    """Delete the market and custom data of a range of time, or that meets a condition.

    Without a condition, that span becomes missing. The rows stay in the trash, for undo.
    """
    selection = options.types, options.identifiers, options.start, options.end, options.where
    if all(given is None for given in selection):
        raise RefusedError(
            "Say what to delete: give a type, an identifier, a start, an end or a condition."
        )
    for name in listed(options.types):
        if any(family.kind not in DELETABLE for family in families_named(name)):
            raise RefusedError(
                f"Ranges of {name} cannot be deleted: other data rests on instruments and "
                "records. Give a type of market data or custom data."
            )
    report = DeletionReport(catalog=options.store.uri, dry_run=options.dry_run)
    if options.where is None:
        return run(Deletion(options, report))
    return run(ConditionalDeletion(options, options.where, report))


class ConditionalDeletion(Mend[DeletionReport]):
    def __init__(self, options: DeleteOptions, where: str, report: DeletionReport) -> None:
        super().__init__(options.store, report, options.steps)
        self._options, self._where = options, where
        self._bounds = Interval.between(options.start, options.end)
        self._predicates: dict[pa.Schema, Predicate] = {}
        require_catalog(self.store)
        if selects_nothing(chosen(options.types), chosen(options.identifiers)):
            report.notices.append(EMPTY_LIST)

    def mends(self, attempt: Attempt) -> Iterator[Change]:
        options = self._options
        found = select(self.store, options.types, options.identifiers, self._bounds)
        due = [it for it in found if it.selected and it.family.kind in DELETABLE]
        _require_nanoseconds(options.start, due)
        attempt.notices += glob_notices(due)
        for directory in due:  # A condition that one type cannot take is refused before any work.
            if directory.family.columns:
                self._predicate(directory.family.columns)
        for directory in due:
            filled = [entry for entry in _as_named(attempt, directory).selected if entry.size]
            cuts = [
                cut
                for entry, name in coverages(self.store, filled).items()
                if (cut := self._cut(attempt.edit(directory), entry, name))
            ]
            yield from cuts
            if cuts and directory.family == DELTAS:
                attempt.notices.append(
                    f"{directory.path}: later deltas now build their book without these. To cut "
                    "a range out and keep the book, give its start and end, and no condition."
                )

    def _cut(self, edit: DirectoryEdit, entry: Entry, name: Interval) -> Change | None:
        facts = read_contents(self.store, entry)
        predicate = self._predicate(facts.schema)
        bounds = self._bounds.within(predicate.bounds)
        if not (facts.span and facts.span.intersects(bounds)):
            return None
        identifier = identifier_of(self.store, edit.directory.family, entry, facts)

        def meeting(table: pa.Table) -> Mask:
            if "identifier" not in table.column_names:
                names = pa.repeat(pa.scalar(identifier, pa.string()), len(table))
                table = table.append_column("identifier", names)
            times = ts_init(table)
            inside: Mask = (self._bounds.start <= times) & (times <= self._bounds.end)
            return inside & true_rows(predicate.matches(table))

        (draft,) = edit.read({entry: name}, compared=True)
        if not any(meeting(table).any() for table in draft.rows.between(bounds)):
            return None
        kept, gone = _parted(draft.rows, meeting)
        # The checksums prove only that the two make up the file.
        if any(meeting(it).any() for it in kept) or not all(meeting(it).all() for it in gone):
            raise mismatch(f"the rows to delete from {entry.path} are not those of the condition")
        edit.drop(gone, picked=True)
        edit.files.append(FileChange(entry.path, f"rewrite, keeping {kept.rows:,} rows", gone.rows))
        return mending(edit.finish([replace(draft, rows=kept)]), [gone.span])

    def _predicate(self, schema: pa.Schema) -> Predicate:
        """As in a query, it may name the rows' `identifier`."""
        if (schema := schema.remove_metadata()) not in self._predicates:
            own = [] if "identifier" in schema.names else [pa.field("identifier", pa.string())]
            self._predicates[schema] = Predicate(self._where, pa.schema([*schema, *own]))
        return self._predicates[schema]


def _parted(rows: Spool, meeting: Callable[[pa.Table], Mask]) -> tuple[Spool, Spool]:
    kept, gone = Spool(rows.workspace), Spool(rows.workspace)
    for table in rows:
        gone.append(table.filter(mask := meeting(table)))
        kept.append(table.filter(~mask))
    return kept, gone


class Deletion(DirectoryJob[DeletionReport]):
    def __init__(self, options: DeleteOptions, report: DeletionReport) -> None:
        self._start = options.start
        super().__init__(options, report, Interval.between(options.start, options.end))

    def due(self, directories: list[Directory]) -> list[Directory]:
        due = [it for it in directories if it.selected and it.family.kind in DELETABLE]
        _require_nanoseconds(self._start, due)
        return due

    def edit(self, attempt: Attempt, directory: Directory) -> Iterator[Change]:
        def cut(entry: Entry) -> tuple[Change, list[Interval]] | None:
            return attempt.alone(partial(self._cut, attempt.edit(directory), entry))

        cuts, files = [], _as_named(attempt, directory).selected
        after = Interval(self.bounds.end + 1, LAST_INSTANT)
        # The selection has left out the files of other identifiers, but only within the bounds.
        own = [*files, *(e for e in directory.files if not _meets(e, self.bounds))]
        book = book_at_cut(self.store, own, after, attempt.workspace)
        if book and book.last_row >= self.bounds.start:
            # First, so that no kill leaves the later rows without their book.
            cuts.append(self._split(attempt.edit(directory), book.host, book))
            files = tuple(entry for entry in files if entry != book.host)
        cuts += filter(None, ordered_map(cut, files, self.store.concurrency))
        retired = {entry for change, _ in cuts for entry in change.retired}
        staying = {e: coverage_of(e.path) for e in directory.files if e not in retired}
        remnants = [file.added for change, _ in cuts for file in change.added]
        if any(entry.size for entry in retired) and not (
            any(entry.size for entry in staying) or any(file.size or file.rows for file in remnants)
        ):
            # A directory of nothing but zero-byte files fails Nautilus's every query of that type.
            edit = attempt.edit(directory)
            for entry in staying:
                edit.remove(entry, 0)
            cuts = [(edit.finish(), []), *((replace(change, added=[]), []) for change, _ in cuts)]
        for change, spans in cuts:
            yield joined([change, *(_fold(attempt.edit(directory), it, staying) for it in spans)])
        attempt.afterwards.append(partial(self.store.prune, directory.path))

    def _cut(self, edit: DirectoryEdit, entry: Entry) -> tuple[Change, list[Interval]] | None:
        """The change to one file, and the parts of its name that are left without rows."""
        bounds, named = self.bounds, coverage_of(entry.path)
        if named and not named.intersects(bounds):
            return None
        facts = read_contents(self.store, entry)
        rows, span = facts.rows, facts.span
        coverage = named or span
        if coverage is None or not coverage.intersects(bounds):
            return None
        if bounds.covers(coverage) and bounds.covers(span or coverage):
            edit.remove(entry, rows)
            return edit.finish(), []
        return self._split(edit, entry)

    def _split(
        self, edit: DirectoryEdit, entry: Entry, book: BookAtCut | None = None
    ) -> tuple[Change, list[Interval]]:
        (draft,) = edit.read(coverages(self.store, [entry]), compared=book is not None)
        edit.drop(draft.rows.between(self.bounds))
        action = f"split, keeping {draft.rows.rows - edit.rows_removed:,} rows"
        action = action if draft.coverage.intersects(self.bounds) else "begin with the book"
        edit.files.append(FileChange(entry.path, action, edit.rows_removed))
        parts = missing(draft.coverage, [self.bounds])
        remnants = [replace(draft, rows=draft.rows.between(part), coverage=part) for part in parts]
        if book:
            remnants = book.ahead_of(remnants, edit)
        # As in Nautilus, a remnant without rows gets no file of its own.
        change = edit.finish(it for it in remnants if it.rows.rows or not entry.size)
        return change, [it.coverage for it in remnants if entry.size and not it.rows.rows]


def _as_named(attempt: Attempt, directory: Directory) -> Directory:
    if linked := directory.linked:
        with naming(linked[0]):
            other = identifier_of(attempt.store, directory.family, linked[0])
        attempt.notices.append(
            f"{directory.path}: {len(linked):,} files stay, as they hold an identifier that shares "
            f"the directory through a link and was not named. To delete its rows too, name {other}."
        )
    return directory.as_named()


def _meets(entry: Entry, bounds: Interval) -> bool:
    return (coverage_of(entry.path) or bounds).intersects(bounds)


def _require_nanoseconds(given: Instant | None, directories: Sequence[Directory]) -> None:
    """A start in the wrong unit would delete everything before the time that was meant."""
    start = int(text) if (text := str(given).strip()).isdigit() else 0
    if not OTHER_UNITS.start <= start <= OTHER_UNITS.end:
        return
    spans = (coverage_of(entry.path) for directory in directories for entry in directory.files)
    earliest = min((span.start for span in spans if span), default=0)
    if earliest > OTHER_UNITS.end:
        raise RefusedError(
            f"As UNIX nanoseconds, the start {start} is {format_instant(start)}, long before this "
            "data. Give it in ISO 8601, or leave it out to delete from the beginning."
        )


def _fold(edit: DirectoryEdit, span: Interval, staying: dict[Entry, Interval | None]) -> Change:
    """Keep a span without rows covered, in the name of a contiguous file if there is one."""
    for entry, named in staying.items():
        if named and named.adjoins(span):
            del staying[entry]
            edit.rename(entry, wider := hull([named, span]))
            edit.files.append(FileChange(entry.path, f"rename to {file_name(wider)}", 0))
            break
    return edit.finish()
