"""Mending overlaps, copies, wrong names, disorder and what interrupted writers left behind."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated
from urllib.parse import unquote

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import FileFacts
from drydock.catalog.dataset.globs import Globs
from drydock.catalog.dataset.leftovers import TEMPORARY
from drydock.catalog.dataset.manifest.audit import audit
from drydock.catalog.dataset.manifest.comparison import Damage
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.closes import require_repeats, shared_closes, time_bar_type
from drydock.catalog.engine.directories import DirectoryJob
from drydock.catalog.engine.duplicates import sift, sift_repeats
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.edit_report import EditDetails, EditReport, FileChange
from drydock.catalog.engine.findings import examined
from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.mends import mending
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.engine.options import DryRun, Option, SelectionOptions, verb
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.restoring import Copies, accept, restore
from drydock.catalog.engine.run import run
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.formats.coverage_files import placeholder_schema
from drydock.catalog.formats.families import DATA, Kind, families_named, family_at
from drydock.catalog.formats.intervals import (
    Interval,
    coverage_of,
    hull,
    is_data_file,
    is_guard,
    overlapping,
)
from drydock.catalog.formats.reader import WAY_OUT, naming, read_footer
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.guard import stray_guards
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry

STALE_SECONDS = 3600


@dataclass(kw_only=True)
class RepairReport(EditReport):
    job = "repair"


@dataclass(frozen=True, kw_only=True)
class RepairOptions(SelectionOptions):
    accept: Annotated[
        bool, Option("Take lost and changed files as they are, and trash unreadable ones.")
    ] = False
    dry_run: DryRun = False


@verb("repair", RepairOptions)
def repair(options: RepairOptions) -> RepairReport:
    """Mend overlaps, copied rows, wrong names, unsorted files and stale temporary files.

    Rows that one file repeats from another are dropped. Repeats within a file are kept, except
    of a time bar. A lost or changed file is restored, if the trash or a snapshot has a good copy.
    """
    return run(Repair(options))


class Repair(DirectoryJob[RepairReport]):
    def __init__(self, options: RepairOptions) -> None:
        super().__init__(options, RepairReport(catalog=options.store.uri, dry_run=options.dry_run))
        self._accept = options.accept
        self._damaged: set[str] = set()

    def has_lost_files(self) -> bool:
        found = audit(
            self.store, self.types, self.identifiers, hashing=lambda _: False, recording=False
        )
        self.forgiving = bool(found.damage or found.strays)
        return self.forgiving

    def plan(self, context: Context) -> list[Directory]:
        self.steps.run("checksums", self.store.uri, partial(self._mend_damage, context))
        return super().plan(context)

    def _mend_damage(self, context: Context) -> None:
        if context.run:
            context.run.settle()
        found = audit(self.store, self.types, self.identifiers, recording=not context.dry_run)
        copies, report, left = Copies(found.manifest, context.workspace), self.report, []
        for damage in found.damage:
            if files := copies.of(damage):
                restore(self.store, damage, files, partial(self._commit, context, damage))
                if context.run and not damage.found and files[0].added.path != damage.known.path:
                    accept(Manifest(self.store), [damage])  # Its rows are back, in other files.
            else:
                left.append(damage)
        if self._accept and context.run and left:
            context.run.lock.confirm()
            accept(found.manifest, left)
        if found.damage:
            context.custody.refresh()
        for damage in left:
            path, known = damage.known.path, damage.known
            if not self._accept:
                report.failures.append(Failure(path, damage.explained(self.store, copies=False)))
            else:
                state = (
                    "with its new bytes" if damage.found else f"as lost, with {known.rows:,} rows"
                )
                report.files.append(FileChange(path, f"accept {state}", known.rows))
                report.notices.append(f"{path} is accepted {state}. Undo cannot take that back.")
        unmended = found.damage if context.dry_run else [] if self._accept else left
        self._damaged = {damage.known.path for damage in unmended}
        self.forgiving = bool(found.damage) or self.forgiving

    def _commit(self, context: Context, damage: Damage, change: Change) -> None:
        path, again = damage.known.path, any(e != damage.found for e in change.retired)
        restored = FileChange(path, "restore from a good copy", damage.known.rows)
        details = EditDetails(
            directory=path.rpartition("/")[0],
            rows_removed=0,
            files=[] if again else [asdict(restored)],
            notices=[],
            covered=[],
            uncovered=[],
        )
        if context.run:
            context.run.commit(replace(change, details=details))
        else:
            self.count([file.added for file in change.added], change.retired, details)

    def due(self, directories: list[Directory]) -> list[Directory]:
        """Those selected, and those where a first write left only a temporary file or a guard."""
        found = {directory.path: directory for directory in directories}
        families = {family for name in self.types or () for family in families_named(name)}
        aliases, globs = Aliases(self.store), Globs(self.store, self.identifiers or ())
        for entry in self.store.files(DATA):
            left = TEMPORARY.search(entry.name) or is_guard(entry.path)
            family = family_at(entry.directory) if left else None
            if family and (self.types is None or family in families):
                homes = [it for name in self.identifiers or () for it in globs.paths(family, name)]
                if self.identifiers is None or entry.directory in homes:
                    home = aliases.home(entry.directory)
                    if found.keys().isdisjoint(aliases.of(home)):
                        found[home] = Directory(family, home, (), ())
        return [found[path] for path in sorted(found)]

    def edit(self, attempt: Attempt, directory: Directory) -> Iterator[Change | None]:
        def scan(entry: Entry) -> FileFacts | None:
            return attempt.alone(partial(read_contents, self.store, entry, scan=True))

        unreadable = self._unreadable(directory) if self._accept else []
        yield from (_set_aside(attempt.edit(directory), entry) for entry in unreadable)
        selected = [
            entry
            for entry in directory.selected
            if entry not in unreadable and entry.path not in self._damaged
        ]
        scanned = zip(selected, ordered_map(scan, selected, self.store.concurrency), strict=True)
        contents = {entry: found for entry, found in scanned if found}
        spans = {e: span for e, found in contents.items() if (span := _right_coverage(e, found))}
        repeating = attempt.alone(partial(_repeating_bars, attempt, contents)) or set()
        for cluster in overlapping(sorted(spans, key=spans.__getitem__), spans.__getitem__):
            overlaps = len(cluster) > 1
            faults = {e: ", ".join(_faults(contents[e], overlaps, e in repeating)) for e in cluster}
            if any(faults.values()):
                edit = attempt.edit(directory)
                edit.files += (
                    FileChange(e.path, f"mend: {faults[e]}", contents[e].rows) for e in cluster
                )
                files = {entry: spans[entry] for entry in cluster}
                compared = overlaps or cluster[0] in repeating
                yield attempt.alone(partial(_mend, attempt, edit, files, compared))
        edit = attempt.edit(directory)
        for entry in contents.keys() - spans.keys():
            edit.remove(entry, 0, "remove: no rows, and no interval in its name")
        listed = [e for e in self.store.files(directory.path) if e.directory == directory.path]
        for entry in _stale_temporary_files(attempt, listed):
            edit.remove(entry, 0, "remove: a stale temporary file")
        for guard in () if attempt.failures else stray_guards(self.store, listed):
            attempt.afterwards.append(partial(self.store.delete, guard.path))
            attempt.notices.append(
                f"{guard.path}: a stray guard, which repair removes. If this catalog is a copy "
                "that was made during a change, hold the directory against the original."
            )
        yield edit.finish()

    def _unreadable(self, directory: Directory) -> list[Entry]:
        examine = partial(examined, self.store, directory.family)
        found = filter(None, ordered_map(examine, directory.selected, self.store.concurrency))
        return [facts.entry for facts in found if facts.fault and WAY_OUT in facts.fault.message]


def _set_aside(edit: DirectoryEdit, entry: Entry) -> Change:
    edit.remove(entry, 0, "remove: it cannot be read")
    edit.notices.append(
        f"{entry.name} is set aside, and its rows are no longer in the catalog. "
        "drydock undo brings it back, until vacuum frees the trash."
    )
    return edit.finish()


def _right_coverage(entry: Entry, contents: FileFacts) -> Interval | None:
    """A name is widened to hold its rows, unless it has nothing to do with them."""
    named, span = coverage_of(entry.path), contents.span
    if named and span:
        return hull([named, span]) if named.intersects(span) else span
    return named or span


def _repeating_bars(attempt: Attempt, contents: Mapping[Entry, FileFacts]) -> set[Entry]:
    """The files that hold a time bar twice. Different bars on one close are reported."""
    repeating: set[Entry] = set()
    kinds = {entry: time_bar_type(facts.schema) for entry, facts in contents.items() if facts.rows}
    for bar_type in sorted(set(filter(None, kinds.values()))):
        found = shared_closes(attempt.store, [entry for entry in kinds if kinds[entry] == bar_type])
        repeating |= found.repeating
        if found.span:
            attempt.notices.append(
                f"{bar_type}: closes that have conflicting bars: {found.conflicts:,}, from "
                f"{found.span}. They all stay, and fail drydock check, which lists them. Remove "
                "the wrong ones with drydock delete --where, or write the span with replace=True."
            )
    return repeating


def _faults(contents: FileFacts, overlaps: bool, repeats: bool) -> Iterator[str]:
    entry, named = contents.entry, contents.coverage
    if repeats:
        yield "it repeats a time bar"
    if overlaps:
        yield "overlaps another file"
    if named is None or not named.covers(contents.span or named):
        yield "its name does not cover its rows"
    if not entry.size or not (contents.ordered or contents.rows):
        yield "it is empty in a way that upsets Nautilus's queries"
    elif not contents.ordered:
        yield "its rows are unsorted or their order is undeclared"


def _mend(
    attempt: Attempt, edit: DirectoryEdit, files: Mapping[Entry, Interval], compared: bool
) -> Change:
    mended = []

    def combine(drafts: Sequence[Draft]) -> Spool:
        sifted = sift(drafts, spare_seams=not time_bar_type(drafts[0].schema))
        edit.drop(sifted.copies)
        edit.notices += sifted.notices()
        return sifted.kept

    drafts = merge(sorted(edit.read(files, compared=compared), key=span_of), combine)
    for draft in drafts if compared else ():
        if time_bar_type(draft.schema):
            sifted = sift_repeats(draft.rows)
            require_repeats(sifted.kept, sifted.copies)
            edit.drop(sifted.copies, picked=True)
            mended.append(sifted.copies.span)
            draft.rows = sifted.kept
    if len(list(overlapping(drafts, lambda draft: draft.coverage))) < len(drafts):
        attempt.notices.append(
            f"{edit.directory.path}: files of different identifiers still overlap, since their "
            "rows are never mixed. Keep one of the identifiers in another catalog."
        )
    labelled = (it if it.schema.names else _labelled(attempt, edit.directory, it) for it in drafts)
    return mending(edit.finish(labelled), mended)


def _labelled(attempt: Attempt, directory: Directory, empty: Draft) -> Draft:
    """A zero-byte file's draft with a schema: a neighbour's, or else what its directory says."""
    family, name = directory.family, directory.path.rpartition("/")[2]
    # Listed afresh, since this run may have replaced the neighbours.
    for entry in attempt.store.files(directory.path):
        if entry.size and is_data_file(entry.path):
            with naming(entry):
                return replace(empty, schema=read_footer(attempt.store, entry).schema)
    if family.kind is Kind.CUSTOM:
        attempt.notices.append(
            f"{empty.directory}: its zero-byte files have no schema. Remove them."
        )
        return empty
    return replace(empty, schema=placeholder_schema(family, unquote(name)))


def _stale_temporary_files(attempt: Attempt, listed: Sequence[Entry]) -> Iterator[Entry]:
    """Nautilus takes no lock, so only age shows that a write of its own is dead."""
    for entry in listed:
        if not TEMPORARY.search(entry.name):
            continue
        if entry.name.endswith(TEMPORARY_SUFFIX) or time.time() - entry.modified > STALE_SECONDS:
            yield entry
        else:
            attempt.notices.append(
                f"{entry.path}: left alone, as it is less than an hour old and may be in use."
            )
