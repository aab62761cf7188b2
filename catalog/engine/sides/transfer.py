"""The changes that give one directory what the same directory of another catalog has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

from drydock.catalog.dataset.facts import describe
from drydock.catalog.engine.book_cuts import book_at_cut
from drydock.catalog.engine.closes import time_bar_type
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.edit_report import EditDetails
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.merge import merge
from drydock.catalog.engine.sides.agreements import Agreements
from drydock.catalog.engine.sides.comparison import (
    Comparison,
    DisagreementError,
    Instants,
    closes_in,
    require_other_closes,
)
from drydock.catalog.engine.sides.pairs import Counterparts, DirectoryPair, unselected
from drydock.catalog.engine.sides.reading import cut_to, read_ours, read_theirs, same_bytes
from drydock.catalog.engine.sources import read_contents, require_rules
from drydock.catalog.errors import DataError, FileError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import LAST_INSTANT, format_instant
from drydock.catalog.formats.intervals import Interval, beyond, missing
from drydock.catalog.formats.reader import naming
from drydock.catalog.formats.writer import Draft, Encoded
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.records import Added
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry

COPIES_AT_ONCE = 8


class TransferDetails(EditDetails):
    rows_added: int
    files_copied: int


@dataclass
class _Outcome:
    overlap: Counterparts
    change: Change | None = None

    alike: bool = True
    """Whether both sides then read the same. If not, the destination has more."""

    needs_earlier_rows: bool = False
    """Whether it takes away a snapshot, which the rows before it must first make needless."""

    closes: tuple[Instants, Instants] | None = None
    """Of the time bars that only the source has, and only the destination."""


@dataclass
class Transfer:
    """Adds what the destination lacks. As a `mirror`, it also removes what the source lacks."""

    attempt: Attempt
    pair: DirectoryPair
    agreements: Agreements
    mirror: bool
    _done: list[_Outcome] = field(default_factory=list)

    def changes(self) -> Iterator[Change]:
        """In order of time. A `DisagreementError` comes before the first."""
        overlaps = self.agreements.in_doubt(self.pair, adding=not self.mirror)
        self._require_room(overlaps)
        compared = {id(it): self._alone(self._compare, it) for it in overlaps if it.ours}
        if not self.mirror and self.pair.ours.family == FAMILIES["Bar"] and self.pair.ours.files:
            self._require_one_bar_for_each_close(overlaps, compared)

        def outcome_of(overlap: Counterparts) -> _Outcome | None:
            return compared.pop(id(overlap)) if overlap.ours else self._alone(self._bring, overlap)

        # Even between disks, one file can be hashed while the next is copied.
        at_once = max(self.pair.source.concurrency, self.pair.target.concurrency, 2)
        outcomes = ordered_map(outcome_of, overlaps, min(at_once, COPIES_AT_ONCE))
        for outcome in filter(None, outcomes):
            if outcome.needs_earlier_rows and self.attempt.failures:
                continue
            if change := outcome.change:
                yield change
                # The files' bytes need not outlive their commit.
                added = [NewFile(file.added, Encoded(b"")) for file in change.added]
                outcome.change = replace(change, added=added)
            self._done.append(outcome)

    def conclude(self) -> None:
        """Once its changes are committed, note which files agree. Another writer's may not."""
        pair, directory = self.pair, self.pair.ours.path
        if not pair.theirs.files:
            pair.target.prune(directory)
        changes = [outcome.change for outcome in self._done if outcome.change]
        if changes:
            gone = {entry for change in changes for entry in change.retired}
            new = {(it.added.path, it.added.size) for change in changes for it in change.added}
            come = (it for it in pair.target.files(directory) if (it.path, it.size) in new)
            files = (*(entry for entry in pair.ours.selected if entry not in gone), *come)
            others = set(pair.ours.files).difference(pair.ours.selected)
            pair = replace(pair, ours=replace(pair.ours, files=(*files, *others), selected=files))
        alike = {entry: it.alike for it in self._done for entry in it.overlap.theirs}
        for overlap in pair.overlaps:
            if overlap.theirs and overlap.ours and overlap.theirs.keys() <= alike.keys():
                self.agreements.learn(pair, [overlap], alike=all(map(alike.get, overlap.theirs)))

    def _alone(
        self, work: Callable[[Counterparts], _Outcome], overlap: Counterparts
    ) -> _Outcome | None:
        """A bad file fails alone, but a disagreement stops its whole directory."""

        def tried() -> _Outcome | DisagreementError:
            try:
                return work(overlap)
            except DisagreementError as error:
                return error

        if isinstance(outcome := self.attempt.alone(tried), DisagreementError):
            raise outcome
        return outcome

    def _bring(self, overlap: Counterparts) -> _Outcome:
        return _Outcome(overlap, self._replaced(overlap, *self._book(overlap)))

    def _compare(self, overlap: Counterparts) -> _Outcome:
        pair, workspace = self.pair, self.attempt.workspace
        if not overlap.theirs:
            return _Outcome(overlap, self._replaced(overlap, [], []))
        if same_bytes(pair, overlap):
            return _Outcome(overlap)
        book, notices = self._book(overlap)
        theirs = read_theirs(pair, overlap.theirs, workspace)
        if not self.mirror:
            return self._add(overlap, book, notices, theirs)
        try:
            ours = read_ours(pair, overlap.ours, workspace)
        except FileError as error:
            notices.append(f"{error.path.rpartition('/')[2]} is damaged, and is replaced.")
            return _Outcome(overlap, self._replaced(overlap, book, notices))
        found = Comparison([*book, *theirs], ours)
        if found.alike and pair.their_coverage(overlap) == pair.our_coverage(overlap):
            return _Outcome(overlap)
        stale = [it for it in found.our_books if it not in found.their_books]
        notices += map(_snapshot_removed, stale)
        change = self._replaced(overlap, book, notices, found)
        return _Outcome(overlap, change, needs_earlier_rows=bool(stale))

    def _add(
        self, overlap: Counterparts, book: list[Draft], notices: list[str], theirs: list[Draft]
    ) -> _Outcome:
        pair, edit = self.pair, self.attempt.edit(self.pair.ours)
        found = Comparison([*book, *theirs], list(edit.read(overlap.ours, compared=True)))
        found.require_agreement()
        outcome = _Outcome(overlap, alike=False)
        if time_bar_type(theirs[0].schema):
            outcome.closes = closes_in(found.lacking), closes_in(found.extra)
        new, old = set(found.their_books), set(found.our_books)
        cut = [draft.coverage.start for draft in book]
        arriving = [it for it in sorted(new - old) if it in cut or not pair.reaches(it - 1)]
        stale = [it for it in sorted(old - new) if self._is_needless(found.our_books[it])]
        theirs_covered, ours_covered = pair.their_coverage(overlap), list(overlap.ours.values())
        more = bool(found.rows_extra or beyond(ours_covered, theirs_covered))
        if not (found.rows_lacking or arriving or stale or beyond(theirs_covered, ours_covered)):
            return replace(outcome, alike=found.alike and not more)
        notices = [*(notices if set(cut) & {*arriving} else ()), *map(_snapshot_removed, stale)]
        same_books = not old.difference(stale) and len(arriving) == len(new)
        # Their files serve as they are, unless ours have more or are consolidated further.
        if not more and same_books and len(overlap.theirs) <= len(overlap.ours):
            change, outcome.alike = self._replaced(overlap, book, notices, found), True
        else:
            for draft in found.lacking:
                require_rules(draft.directory, draft.schema, draft.rows, 0)
            edit.notices += notices
            drafts = found.united(edit, [found.their_books[it] for it in arriving], stale)
            change = _counted(edit.finish(drafts), found.rows_lacking, 0, 0)
        return replace(outcome, change=change, needs_earlier_rows=bool(stale))

    def _replaced(
        self,
        overlap: Counterparts,
        book: list[Draft],
        notices: list[str],
        found: Comparison | None = None,
    ) -> Change:
        """The source's rows in place of ours. Files that nothing cuts are copied as they are."""
        pair, edit = self.pair, self.attempt.edit(self.pair.ours)
        edit.notices += notices
        drafts = self._cleared(edit, overlap)
        whole = [
            entry
            for entry, name in overlap.theirs.items()
            if pair.bounds.covers(name) and not any(name.covers(it.coverage) for it in book)
        ]
        cut = {entry: name for entry, name in overlap.theirs.items() if entry not in whole}
        parts = read_theirs(pair, cut, self.attempt.workspace)
        for draft in (*book, *parts):
            edit.gain(Checksums.of(draft.rows), [draft.rows])
        rows = {entry: self._rows_in(entry, overlap.theirs[entry]) for entry in whole}
        dry_run = self.attempt.dry_run
        copied = [entry for entry in whole if dry_run or not edit.copy(pair.source, entry)]
        change = edit.finish([*drafts, *(merge([*book, *parts]) if book else parts)])
        if dry_run:
            paths = (Added(f"{pair.ours.path}/{it.name}", it.size, "", rows[it]) for it in copied)
            planned = [NewFile(added, Encoded(b"")) for added in paths]
            change = replace(change, added=[*change.added, *planned])
        else:
            self._require_sound(copied, change)
        if found:
            return _counted(change, found.rows_lacking, found.rows_extra, len(copied))
        added = sum(rows.values()) + sum(draft.rows.rows for draft in parts)
        return _counted(change, added, edit.rows_removed, len(copied))

    def _cleared(self, edit: DirectoryEdit, overlap: Counterparts) -> list[Draft]:
        """Take out our rows within the bounds. Returns what is left of the files that cross one."""
        bounds, crossing = self.pair.our_bounds, {}
        for entry, name in overlap.ours.items():
            if not bounds.covers(name):
                crossing[entry] = name
                continue
            rows = 0
            with suppress(DataError):
                rows = describe(self.pair.target, entry).rows
            edit.remove(entry, rows, "replace" if overlap.theirs else "remove")
        left: list[Draft] = []
        for draft in edit.read(crossing, compared=True):
            edit.drop(draft.rows.between(bounds))
            left += (cut_to(draft, part) for part in missing(draft.coverage, [bounds]))
        return left

    def _rows_in(self, entry: Entry, name: Interval) -> int:
        source = self.pair.source
        with naming(entry):
            facts = describe(source, entry)
            if facts.span and self.pair.ours.files and not name.covers(facts.span):
                raise DataError(
                    f"in {source.uri}, its rows run outside the interval in its name, so a copy "
                    "could double some. Mend the name there with drydock repair."
                )
        return facts.rows

    def _require_sound(self, copied: Sequence[Entry], change: Change) -> None:
        """Damage must not spread from a catalog to its backup. A change lists its copies first."""
        for entry, copy in zip(copied, change.added, strict=False):
            with naming(entry):
                self.pair.their_custody.verify(entry, copy.added.digest)

    def _book(self, overlap: Counterparts) -> tuple[list[Draft], list[str]]:
        """The book at the cut, if it belongs here, and what to say of it."""
        pair, workspace = self.pair, self.attempt.workspace
        files = pair.theirs.files if overlap.opens_book else ()
        book = book_at_cut(pair.source, files, pair.bounds, workspace)
        return ([book.draft], [book.notice]) if book and book.host in overlap.theirs else ([], [])

    def _is_needless(self, snapshot: Draft) -> bool:
        """Whether the rows that are now selected before it rebuild this very book."""
        pair, instant = self.pair, snapshot.coverage.start
        first = next((it for it in pair.overlaps if any(entry.size for entry in it.theirs)), None)
        if first is None or not pair.their_coverage(first)[0].start < instant <= pair.bounds.end:
            return False
        kept = Interval(instant, LAST_INSTANT)
        book = book_at_cut(pair.source, pair.theirs.files, kept, self.attempt.workspace)
        return book is not None and Comparison([book.draft], [snapshot]).alike

    def _require_room(self, overlaps: Sequence[Counterparts]) -> None:
        others = unselected(self.pair)
        for overlap in overlaps if others else ():
            for span in self.pair.their_coverage(overlap):
                if missing(span, others) != [span]:
                    raise DisagreementError(
                        f"the destination has another identifier's rows there, within {span}."
                    )

    def _require_one_bar_for_each_close(
        self, overlaps: Sequence[Counterparts], compared: dict[int, _Outcome | None]
    ) -> None:
        """Two versions of a bar can arrive at different times, and so lie in neighbouring files."""
        pair, in_doubt = self.pair, set(map(id, overlaps))

        def closes(overlap: Counterparts, side: int) -> Instants:
            if overlap.theirs and overlap.ours:
                outcome = compared.get(id(overlap))
                return outcome.closes[side] if outcome and outcome.closes else closes_in([])
            store, files = ((pair.source, overlap.theirs), (pair.target, overlap.ours))[side]
            with suppress(DataError):  # Whatever copies or checks the file reports it.
                if any(time_bar_type(read_contents(store, it).schema) for it in files):
                    read = read_ours if side else read_theirs
                    return closes_in(read(pair, files, self.attempt.workspace))
            return closes_in([])

        for neighbours in pairwise(pair.overlaps):
            for new, old in (neighbours, neighbours[::-1]):
                if id(new) in in_doubt and old.ours and len(extra := closes(old, 1)):
                    require_other_closes(closes(new, 0), extra)


def _counted(change: Change, added: int, removed: int, copied: int) -> Change:
    counts = {"rows_added": added, "rows_removed": removed, "files_copied": copied}
    return replace(change, details={**change.details, **counts})


def _snapshot_removed(instant: int) -> str:
    return f"the book that was written at a cut, at {format_instant(instant)}, is removed."
