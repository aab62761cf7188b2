"""Promoting staged runs into a catalog. docs/promotion.md states the exactly-once rule."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import EMPTY_LIST, chosen, listed, selects_nothing
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.run import run
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import BY_DIRECTORY, families_named
from drydock.catalog.jobs.promote.builder import ChangeBuilder
from drydock.catalog.jobs.promote.details import PromotionDetails, empty_details
from drydock.catalog.jobs.promote.due import DueStreams, Scope, Triage
from drydock.catalog.jobs.promote.folding import fold
from drydock.catalog.jobs.promote.layout import find_runs, list_run, require_staging
from drydock.catalog.jobs.promote.markers import Markers
from drydock.catalog.jobs.promote.options import PromoteOptions
from drydock.catalog.jobs.promote.pages import REBUILD, damaged_pages
from drydock.catalog.jobs.promote.placement import Placement
from drydock.catalog.jobs.promote.refusals import holds_catalog, name_the_unknown
from drydock.catalog.jobs.promote.removal import remove_staged
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sharing import announce_sharing
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added
from drydock.catalog.journal.run import Run
from drydock.catalog.legacy.supplied import require_off_step
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Entry

FOLDS_IN_A_RUN = 8


@verb("promote", PromoteOptions)
def promote(options: PromoteOptions) -> PromotionReport:
    """Add staged Feather streams to a catalog.

    Each sealed row is added once, however often this runs. Open files are listed as waiting.
    """
    promotion = Promotion(options)
    return promotion.report if promotion.selects_nothing else run(promotion)


class Damaged(NamedTuple):
    """What cannot be read of the record. Once it is in the trash, its files are read again."""

    entries: list[Entry]


class Promotion(Job[DueStreams | Damaged, PromotionReport]):
    def __init__(self, options: PromoteOptions) -> None:
        shared = options.staging_options is None and options.staging == options.catalog
        staging = open_store(
            options.staging, options.options if shared else options.staging_options
        )
        catalog = open_store(options.catalog, options.options)
        report = PromotionReport(catalog=catalog.uri, staging=staging.uri, dry_run=options.dry_run)
        super().__init__(catalog, report, options.steps)
        environments, self._runs = listed(options.environments), listed(options.runs)
        types, identifiers = chosen(options.types), chosen(options.identifiers)
        self._options, self._staging, self._types = options, staging, listed(types)
        self._scope = Scope(
            [family for name in self._types for family in families_named(name)],
            listed(identifiers),
            options.use_ts_event_for_ts_init,
            options.salvage,
            options.refill,
            environments,
        )
        require_off_step(options.off_step)
        require_staging(staging, catalog)
        self._paths = find_runs(staging, environments, self._runs, options.allow_absent)
        self.selects_nothing = selects_nothing(types, identifiers)
        report.notices += [EMPTY_LIST] if self.selects_nothing else self._opening_notices()

        self._triage = Triage()
        self._identifiers: set[str] = set()
        self._commits: list[PromotionDetails] = []
        self._readers: dict[str, RunReader] = {}
        self._forecast: dict[str, DirectoryEdit] = {}
        """In a dry run, the directories as the units so far would have left them."""

    def plan(self, context: Context) -> Iterator[DueStreams | Damaged]:
        if self._options.rebuild_record:
            yield from self._damaged(context)
        yield from self._due(context, self._paths, self._scope)
        deferred = [path for path in self._paths if path in self._triage.deferred]
        second_pass = replace(self._scope, families=[BY_DIRECTORY["bars"]], internal_bars=True)
        yield from self._due(context, deferred, second_pass)

    def prepare(self, attempt: Attempt, unit: DueStreams | Damaged) -> list[Change]:
        if isinstance(unit, Damaged):
            details = empty_details(self._staging, self.store, "")
            details["notices"] = [
                f"{e.path} was damaged, and is in the trash." for e in unit.entries
            ]
            return [Change(retired=unit.entries, details=details)]
        if not attempt.dry_run:
            unit.reader.ledger.refresh()
        placement = Placement(
            self.store, attempt.workspace, self._forecast, attempt.context.custody
        )
        builder = ChangeBuilder(unit.reader, placement, unit.scope)
        for files in unit.streams:
            builder.add(files[0].stream, files)
        change = builder.change(attempt.dry_run)
        # Only now, so that an attempt that is tried again leaves no trace.
        if attempt.dry_run:
            self._forecast |= placement.edits
        elif change:
            announce_sharing(self.store, change.details["rows_found"])
        attempt.failures += builder.failures
        self._triage.waiting |= builder.waiting
        self._identifiers |= builder.identifiers
        if builder.has_internal_bars:
            self._triage.deferred.add(unit.reader.run.path)
        return [change] if change else []

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: PromotionDetails
    ) -> None:
        self._commits.append(details)

    def subject(self, unit: DueStreams | Damaged) -> str:
        if isinstance(unit, Damaged):
            return self.store.uri
        return unit.streams[0][0].stream.name if len(unit.streams) == 1 else unit.reader.run.path

    def weight(self, unit: DueStreams | Damaged) -> int:
        return 0 if isinstance(unit, Damaged) else sum(map(len, unit.streams))

    def parts(self, unit: DueStreams | Damaged) -> list[DueStreams]:
        if isinstance(unit, Damaged) or len(unit.streams) == 1:
            return []
        return [replace(unit, streams=[files]) for files in unit.streams]

    def conclude(self, context: Context) -> None:
        if context.run:
            self._tidy(context, context.run)
        report = self.report
        report.count(self._commits)
        report.notices += Aliases(self.store).notices(it.directory for it in report.directories)
        self._triage.tell(report, (name for it in self._commits for name in it["promoted_files"]))
        report.failures = list(dict.fromkeys(report.failures))
        name_the_unknown(report, self._scope.identifiers, self._identifiers)

    def next_steps(self) -> list[str]:
        """The command that goes on without a damaged record, choosing the same rows as this one."""
        report, scope = self.report, self._scope
        if not any(REBUILD in failure.message for failure in report.failures):
            return []
        words = ["drydock", "promote", report.staging, report.catalog, REBUILD]
        filters = {"environment": scope.environments, "run": self._runs, "type": self._types}
        for option, names in (filters | {"id": scope.identifiers}).items():
            words += [f"--{option}={name}" for name in names]
        words += ["--use-ts-event-for-ts-init"] if scope.use_ts_event_for_ts_init else []
        return [f"To go on without the damaged file, run: {shlex.join(words)}"]

    def _opening_notices(self) -> Iterator[str]:
        if not holds_catalog(self.store):
            yield f"{self.store.uri} was not a catalog before this run."
        if not self._paths:
            environments = self._scope.environments
            where = f" in {' or '.join(environments)}" if environments else ""
            yield f"{self._staging.uri} holds no runs yet{where}."
        if self._options.dry_run and self._options.remove_staged:
            yield "Only a real run verifies staged files and removes them."

    def _damaged(self, context: Context) -> Iterator[Damaged]:
        if damaged := [*damaged_pages(self.store), *Markers(self.store).damaged()]:
            if context.dry_run:
                raise RefusedError(
                    f"{self.store.uri}/{damaged[0].path} is damaged, so a dry run cannot plan. "
                    "Run again without --dry-run."
                )
            yield Damaged(damaged)

    def _due(self, context: Context, paths: Sequence[str], scope: Scope) -> Iterator[DueStreams]:
        for path in paths:
            with self.report.failing_alone(path):
                reader = self._reader(context, path)
                self._identifiers |= reader.ledger.identifiers() if scope.identifiers else set()
                if units := self._triage.due(reader, scope):
                    self.steps.expect(sum(map(self.weight, units)), "files")
                yield from units
                if context.run:
                    reader.ledger.save_outlines()
                self._readers[path] = reader

    def _tidy(self, context: Context, held: Run) -> None:
        promoted = {details["staged_run"] for details in self._commits}
        for path in self._paths:
            with self.report.failing_alone(path):
                removed = self._options.remove_staged and self._remove_staged(context, held, path)
                # Only in a run that has changed something, so that an idle one is never undone.
                if removed:
                    self._fold(held, self._reader(context, path))
                elif path in promoted and path in self._readers:
                    self._fold(held, self._readers[path])

    def _remove_staged(self, context: Context, held: Run, path: str) -> bool:
        held.settle()
        reader, before = self._reader(context, path), len(self.report.removed)
        for stream in self._scope.streams(reader.run):
            with self.report.failing_alone(stream.name):
                remove_staged(reader, stream, held, self.steps, self.report)
        return len(self.report.removed) > before

    def _fold(self, held: Run, reader: RunReader) -> None:
        held.settle()
        details = empty_details(self._staging, self.store, reader.run.path)
        for _ in range(FOLDS_IN_A_RUN):
            added, retired = fold(reader)
            if not retired:
                break
            held.commit(Change(added, retired, details=details))
        reader.ledger.save_outlines()

    def _reader(self, context: Context, path: str) -> RunReader:
        staged = list_run(self._staging, path)
        return RunReader(
            self._staging, self.store, staged, context.workspace, self._options.off_step
        )
