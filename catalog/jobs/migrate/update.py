"""`migrate --update`: giving a migrated catalog what its live source has gained."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from drydock.catalog.dataset.relisting import FILES_MOVED
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.run import ATTEMPTS
from drydock.catalog.engine.sides.reading import cut_to
from drydock.catalog.engine.sources import coverages
from drydock.catalog.errors import ConflictError, DataError, FileError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.families import Kind, family_at
from drydock.catalog.formats.intervals import Interval, hull, is_data_file, overlapping, union
from drydock.catalog.formats.reader import require_unchanged
from drydock.catalog.formats.spool import MEMORY_BUDGET
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate import stages
from drydock.catalog.jobs.migrate.arrivals import Arrival, Arrivals, arrivals, meeting, meets
from drydock.catalog.jobs.migrate.destination import (
    choices_for_update,
    finish,
    record_choices,
    require_updatable,
    source_details,
)
from drydock.catalog.jobs.migrate.gains import Gain, Past, gain
from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.catalog.jobs.migrate.preflight import without_instrument
from drydock.catalog.jobs.migrate.receipts import Receipts, UpdateDetails
from drydock.catalog.jobs.migrate.report import Move, UpdateReport
from drydock.catalog.jobs.migrate.survey import failure
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.deletions import all_deleted_spans
from drydock.catalog.journal.guard import guard_migration
from drydock.catalog.journal.records import UNFINISHED_MIGRATION, Added
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.storage.store import Entry

WAY_OUT = (
    "The directory's other rows were added. To take the source's rows, migrate it into a new "
    "directory and use drydock sync --mirror on that span. To go on without them, use --exclude."
)


class SourceMovedError(ConflictError):
    """The recorder changed or removed a file after it was listed."""


class Stretch(NamedTuple):
    """Files of both sides that must be compared together."""

    theirs: list[Arrival]
    ours: dict[Entry, Interval]
    past: Past


class Update(Job[str, UpdateReport]):
    """Its units are the destination's directories."""

    fills_new_catalog = True

    def __init__(self, options: MigrateOptions) -> None:
        self.source, new = options.stores
        report = UpdateReport(catalog=new.uri, source=self.source.uri, dry_run=options.dry_run)
        super().__init__(new, report, options.steps, options.workers)
        require_updatable(self.source, new)
        self._given, self._tally = options.choices(), Tally()
        self._attempts: Counter[str] = Counter()
        self._confirmed: dict[str, list[Change]] = {}
        """By directory, what to record of source files that changed nothing there."""

    def plan(self, context: Context) -> list[str]:
        old, new, report = self.source, self.store, self.report
        self._receipts, self._deleted = Receipts(new), all_deleted_spans(new)
        self._choices = choices_for_update(new, self._given, self._receipts.sources)
        look = partial(arrivals, old, self._choices, self._receipts)
        found = self._arrivals = self.steps.run("preflight", old.uri, look)
        report.skipped, report.unmigrated = found.survey.skipped, found.survey.unmigrated
        report.failures, report.waiting = [*found.failures], [*found.waiting]
        new_files = [
            (path, it.file) for path, fed in found.directories.items() for it in fed if it.is_new
        ]
        moves = Counter((file.source.entry.directory, path) for path, file in new_files)
        report.directories = [Move(*directories, count) for directories, count in moves.items()]
        files = [file for _, file in new_files]
        report.without_instrument = without_instrument(files, found.survey.instruments)
        if context.run:
            record_choices(new, self._choices)
            if new.stat(UNFINISHED_MIGRATION):
                guard_migration(new, found.directories)
        context.workspace.budget = MEMORY_BUDGET * self.workers
        self.steps.expect(sum(map(self.weight, found.directories)), "rows")
        return list(found.directories)

    def subject(self, unit: str) -> str:
        return unit

    def weight(self, unit: str) -> int:
        return sum(it.file.source.rows for it in self._arrivals.directories[unit] if it.is_new)

    def reach(self, unit: str) -> list[str]:
        return [unit]

    def prepare(self, attempt: Attempt, unit: str) -> Iterator[Change]:
        found, receipts = self._arrivals, self._receipts
        self._attempts[unit] += 1
        self._confirmed[unit] = []
        if attempt.again:
            within = {it.file.source.entry.directory for it in found.directories[unit]}
            found = arrivals(self.source, self._choices, receipts := Receipts(self.store), within)
            attempt.failures += (it for it in found.failures if it not in self._arrivals.failures)
            self.report.waiting += found.waiting
        family = family_at(unit)
        assert family is not None
        files = tuple(it for it in attempt.context.custody.files(unit) if is_data_file(it.path))
        directory = Directory(family, unit, files, files)
        for stretch in self._stretches(directory, found.directories.get(unit, []), receipts):
            try:
                change = attempt.alone(partial(self._change, attempt, directory, stretch, found))
            except SourceMovedError:
                if self._attempts[unit] < ATTEMPTS:
                    raise
                self.report.waiting += (_path(it) for it in stretch.theirs if it.is_new)
                continue
            if change and (change.added or change.retired):
                yield change
            elif change and (change.details["sources"] or change.details["receipts"]):
                self._confirmed[unit].append(change)

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: UpdateDetails
    ) -> None:
        self._tally.include(Tally.from_dict(details["tally"]))

    def conclude(self, context: Context) -> None:
        report, run = self.report, context.run
        if confirmed := [change for changes in self._confirmed.values() for change in changes]:
            change = replace(joined(confirmed), seen=None)
            self._tally.include(Tally.from_dict(change.details["tally"]))
            if run:
                run.commit(change)
        report.count(self._tally)
        report.waiting = sorted(set(report.waiting))
        if report.waiting:
            report.notices.append(
                f"{report.catalog} is not up to date: {len(report.waiting):,} files of the source "
                "are still being written or moved. The next update takes them. Before the last "
                "one, stop the recorder."
            )
        if run and self.store.stat(UNFINISHED_MIGRATION):
            if report.failures:
                report.notices.append(f"{report.catalog} is still only partly migrated.")
            else:
                finish(run, time.monotonic())

    def _stretches(
        self, directory: Directory, theirs: Sequence[Arrival], receipts: Receipts
    ) -> Iterator[Stretch]:
        """Only what new files cover is looked at, and the whole of any receipt that they meet."""
        received = receipts.of(directory.path)
        spans, new = [it.span for it in received], [it.coverage for it in theirs if it.is_new]
        met = {index for span in union(new) for index in meeting(spans, span)}
        scope = union([*new, *(spans[index] for index in met)])
        ours = coverages(self.store, directory.files)
        extents = [
            *new,
            *(spans[index] for index in met),
            *(name for name in ours.values() if meets(scope, name)),
        ]
        hulls = [hull(group) for group in overlapping(sorted(extents), lambda span: span)]
        edited = union(receipts.edited(directory.path))
        deleted = union(self._deleted.get(directory.path, ()))
        stretches = [
            Stretch(
                [], {}, Past([received[i] for i in meeting(spans, it) if i in met], edited, deleted)
            )
            for it in hulls
        ]
        for arrival in theirs:
            for index in meeting(hulls, arrival.coverage):
                cells = (receipt.span for receipt in stretches[index].past.received)
                if arrival.is_new or any(map(arrival.coverage.intersects, cells)):
                    stretches[index].theirs.append(arrival)
        for entry, name in ours.items():
            if meets(scope, name):
                stretches[next(meeting(hulls, name))].ours[entry] = name
        yield from stretches

    def _change(
        self, attempt: Attempt, directory: Directory, stretch: Stretch, found: Arrivals
    ) -> Change:
        new: list[Draft] = []
        old: list[Draft] = []
        kept: list[NewFile] = []
        tally, sources = Tally(), []
        received = union(receipt.span for receipt in stretch.past.received)
        for arrival in stretch.theirs:
            converted = self._converted(attempt, arrival, found)
            drafts = [it for output in converted.outputs for it in output.drafts]
            drafts = [it for it in drafts if it.directory == directory.path]
            if not arrival.is_new:
                old += (
                    cut_to(it, received[i]) for it in drafts for i in meeting(received, it.coverage)
                )
                continue
            new += drafts
            fed = {target.directory for target in arrival.file.targets.values()}
            (source,) = source_details([arrival.file])
            sources.append({**source, "directory": directory.path, "directories": len(fed)})
            if directory.path == min(fed):
                tally.include(converted.tally)
                kept += converted.kept
        edit = attempt.edit(directory)
        gained = gain(edit, new, old, list(edit.read(stretch.ours, compared=True)), stretch.past)
        change = Change() if gained.drafts is None else edit.finish(gained.drafts)
        attempt.notices += change.details.get("notices", ())
        attempt.notices += _notices(directory.path, gained)
        attempt.failures += (Failure(directory.path, f"{it} {WAY_OUT}") for it in gained.disputes)
        tally.counts["migrated_rows"], tally.counts["withheld_rows"] = gained.added, gained.withheld
        tally.counts["written_files"] = len(change.added)
        tally.counts["written_rows"] = sum(file.added.rows for file in change.added)
        # A definition's fees can change while the row that is migrated does not.
        if not (any(it.rows for it in gained.receipts) or directory.family.kind is Kind.INSTRUMENT):
            kept = []
        details = UpdateDetails(
            sources=[] if gained.disputes else sources,
            receipts=[(directory.path, *it.span, it.rows) for it in gained.receipts],
            tally=tally.to_dict(),
        )
        kept = [file for file in kept if self.store.stat(file.added.path) is None]
        return replace(change, added=[*change.added, *kept], seen=directory.files, details=details)

    def _converted(self, attempt: Attempt, arrival: Arrival, found: Arrivals) -> stages.Converted:
        entry, instruments = arrival.file.source.entry, found.survey.instruments
        try:
            try:
                converted = stages.convert(
                    [arrival.file], self.source, instruments, attempt.workspace
                )
            finally:  # Whatever came of reading a file that changed meanwhile is void.
                require_unchanged(self.source, entry)
        except FILES_MOVED as error:
            raise SourceMovedError(str(error)) from error
        except DataError as error:
            raise FileError(entry.path, failure(entry.path, error).message) from error
        for output in converted.outputs:
            output.expected.require_exactly(Checksums.of(output.drafts[0].rows))
        return converted


def _path(arrival: Arrival) -> str:
    return arrival.file.source.entry.path


def _notices(directory: str, gained: Gain) -> Iterator[str]:
    if gained.withheld:
        yield (
            f"{directory}: {gained.withheld:,} rows of the source were removed or changed here, "
            "and are not brought back."
        )
    if gained.repeated:
        yield (
            f"{directory}: {gained.repeated:,} rows lie in two of the source's files, as they do "
            "while it is being consolidated. They count once."
        )
    if gained.lost:
        yield (
            f"{directory}: the source has {sum(it.rows for it in gained.lost):,} rows fewer within "
            f"{hull(it.span for it in gained.lost)} than it had. An update removes no row. "
            "If they were doubled, drydock repair drops the copies."
        )
