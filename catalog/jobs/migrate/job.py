"""Migrating a catalog: preflight, and then each file converted, re-encoded and verified."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import NamedTuple, Self

from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.run import run
from drydock.catalog.engine.shards import Assignment, ShardableJob
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.spool import MEMORY_BUDGET
from drydock.catalog.jobs.migrate import batch, joining
from drydock.catalog.jobs.migrate.batch import GroupInProgress, Tools, raise_error
from drydock.catalog.jobs.migrate.destination import (
    MigrationDetails,
    Progress,
    begin,
    finish,
    recorded_choices,
    require_usable,
    source_details,
)
from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.catalog.jobs.migrate.plan import FileSet, Planned, plan_files, task_groups, units
from drydock.catalog.jobs.migrate.prefetch import Prefetcher
from drydock.catalog.jobs.migrate.preflight import (
    MigrationPlan,
    columns_to_keep,
    earlier_progress,
    forecast,
    preflight,
)
from drydock.catalog.jobs.migrate.report import MigrationReport
from drydock.catalog.jobs.migrate.shards import shares_of
from drydock.catalog.jobs.migrate.stages import Verified, name_of, rows_in
from drydock.catalog.jobs.migrate.survey import survey
from drydock.catalog.jobs.migrate.update import Update
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.guard import guard_migration
from drydock.catalog.journal.permits import Record
from drydock.catalog.journal.records import Added
from drydock.catalog.journal.run import Run
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.parallel import CORES
from drydock.catalog.steps import Steps
from drydock.catalog.storage.locations import StorageOptions
from drydock.catalog.storage.store import Entry, Store


@verb("migrate", MigrateOptions)
def migrate(options: MigrateOptions) -> MigrationReport:
    """Rewrite a NautilusTrader 1.x catalog in the current format.

    Every value is checked. The source is only read. The destination must be new or empty, unless
    its migration is to be resumed or updated.
    """
    if options.update:
        return run(Update(options))
    migration = Migration(options)
    migration.preflight()
    return run(migration, options.pool)


class Group(NamedTuple):
    """The units that share a task run, and those of the next, whose reading may begin early."""

    units: Sequence[FileSet]
    following: Sequence[FileSet] = ()


class Migration(ShardableJob[Group, MigrationReport]):
    name = MigrationReport.job
    pipelined = fills_new_catalog = True

    def __init__(self, options: MigrateOptions) -> None:
        self.source, new = options.stores
        report = MigrationReport(catalog=new.uri, source=self.source.uri, dry_run=options.dry_run)
        super().__init__(new, report, options.steps, options.workers)
        self._options, self._choices = options, options.choices()
        if options.resume:
            self._choices = self._choices.following(recorded_choices(new))
        self._tally, self._ahead = Tally(), Prefetcher()
        self._waiting: dict[str, Planned] = {}
        self._taken: set[str] = set()
        self._guards: list[str] | None = None
        """Known only to the run that begins the migration."""

    def preflight(self) -> None:
        """Call it before `run`, so that a refusal creates nothing."""
        resume = self._options.resume
        require_usable(self.source, self.store, resume)
        if self.source.directories(DATA):  # Otherwise there is a refusal to give first.
            self.steps.proceed()
        self._plan = preflight(self.source, self.store, self._choices, resume, self.report)

    def stages(self, files: GroupInProgress[FileSet]) -> GroupInProgress[Verified]:
        return batch.verify(batch.reencode(batch.convert(files)))

    def plan(self, context: Context) -> list[Group]:
        old, new, files = self.source, self.store, self._plan.files
        if context.dry_run:
            self._tally = forecast(files, self.report.merges)
            self.report.notices += columns_to_keep(files)
            return []
        begun = require_usable(old, new, self._options.resume)  # Again, now under the lock.
        done = earlier_progress(old, new, self._choices, self.report) if begun else Progress()
        begin(old, new, self._choices)
        directories = (it.directory for file in files for it in file.targets.values())
        guards = guard_migration(new, directories)
        self._guards = None if begun else guards
        self._tally, self.report.resumed_files = done.tally, len(done.sources)
        return self._groups(context, (f for f in files if f.source.entry.path not in done.sources))

    def prepare(self, attempt: Attempt, unit: Group) -> list[Change]:
        # From a remote source the requests cost the most, and they are better made side by side.
        work = joining.join(unit.units) if self.source.concurrency == 1 else unit.units
        return self._changes(attempt, work, unit.following)

    def weight(self, unit: Group) -> int:
        return rows_in(unit.units)

    def unpublished(self, attempt: Attempt, change: Change, error: DrydockError) -> list[Change]:
        apart = units([self._waiting[source["path"]] for source in change.details["sources"]])
        if len(apart) > 1:
            return self._changes(attempt, apart)
        with suppress(DrydockError):
            self.steps.run("publish", name_of(apart), partial(raise_error, error))
        _fail(attempt, apart[0], error)
        return []

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: MigrationDetails
    ) -> None:
        self._tally.include(Tally.from_dict(details["tally"]))
        for source in details["sources"]:
            self._waiting.pop(source["path"], None)

    def conclude(self, context: Context) -> None:
        report = self.report
        report.count(self._tally)
        if context.run is None:
            return
        report.run_id, self._written = context.run.id, time.monotonic()
        left = (
            Failure(it, "no shard migrated it. Run again with --resume.") for it in self._waiting
        )
        report.failures = sorted(report.failures or left, key=str)
        if report.failures:
            report.notices.append(
                f"{report.catalog} is incomplete. "
                "Deal with the failures, then run again with --resume, "
                "or with --update if the source is still being written."
            )

    def close(self, run: Run) -> None:
        if not self.report.failures:
            finish(run, self._written, self._guards)

    def next_steps(self) -> list[str]:
        again = shlex.join(["drydock", "migrate", self.source.uri, self.store.uri, "--resume"])
        return [f"Then, with the same options as before: {again}"]

    def shares(self, units: Iterable[Group], shards: int) -> list[Assignment]:
        given = {"workers": self.workers, "files_per_task": self._options.files_per_task}
        common = {"source": self.source.uri, "options": given}
        return [
            Assignment({**common, "sources": source_details(share)}, rows_in([share]))
            for share in shares_of(list(self._waiting.values()), shards)
        ]

    @classmethod
    def for_shard(
        cls, store: Store, work: Record, source_options: StorageOptions, steps: Steps
    ) -> Self:
        given = {"source_options": source_options, "steps": steps, **work["options"]}
        return cls(MigrateOptions(work["source"], store, **given))

    def plan_share(self, context: Context, work: Record) -> list[Group]:
        old, choices = self.source, recorded_choices(self.store)
        # All of the source is surveyed, since a file's conversion can depend on other directories.
        found = self.steps.run("preflight", old.uri, partial(survey, old, choices))
        done = Progress.read(self.store).sources
        ours = {Entry(**source) for source in work["sources"] if source["path"] not in done}
        files = [file for file in plan_files(found, choices) if file.source.entry in ours]
        self._plan = MigrationPlan(files, found.instruments)
        unseen = (
            "a worker does not see it as the plan did. Check that every machine has the same "
            f"source at {old.uri} and that nothing is writing to it, then run again with --resume."
        )
        missing = ours - {file.source.entry for file in files}
        self.report.failures += (Failure(entry.path, unseen) for entry in missing)
        return self._groups(context, files)

    def _groups(self, context: Context, files: Iterable[Planned]) -> list[Group]:
        self._waiting = {file.source.entry.path: file for file in files}
        if self._guards is None:  # The run that begins a migration finds no data there.
            self._taken = {entry.path for entry in self.store.files(DATA)}
        context.workspace.budget = MEMORY_BUDGET * self.workers
        work = units(list(self._waiting.values()))
        self.steps.expect(rows_in(work), "rows")
        groups = list(task_groups(work, self._options.files_per_task))
        # With more workers the other cores are busy already.
        following = groups[1:] if self.workers == 1 else []
        return [Group(*pair) for pair in zip_longest(groups, following, fillvalue=())]

    def _changes(
        self, attempt: Attempt, work: Iterable[FileSet], following: Sequence[FileSet] = ()
    ) -> list[Change]:
        tools = Tools(
            self.source,
            self._plan.instruments,
            attempt.workspace,
            self.steps,
            max(1, CORES // self.workers),
            self._taken,
            self._ahead,
            partial(_fail, attempt),
        )
        done = self.stages(GroupInProgress(tools, [(unit, unit) for unit in work], following))
        changes = [
            Change(
                verified.files,
                details=MigrationDetails(
                    sources=source_details(unit), tally=verified.tally.to_dict()
                ),
            )
            for unit, verified in done.items
        ]
        return changes + self._changes(attempt, done.again) if done.again else changes


def _fail(attempt: Attempt, unit: FileSet, error: DrydockError) -> None:
    cause = Failure.of(name_of([unit]), error).message
    attempt.failures += [Failure(file.source.entry.path, cause) for file in unit]
