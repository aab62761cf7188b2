"""What the maintenance jobs share: choosing directories, and running a task for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    require_catalog,
    select,
    select_current,
    selects_nothing,
)
from drydock.catalog.engine.edit_report import MaintenanceReport
from drydock.catalog.engine.replanning import run_change
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.site import Site
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import (
    DrydockError,
    RefusedError,
)
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.formats.spool import Workspace, temporary_workspace
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING, commits, unsettled_notices
from drydock.catalog.journal.run import Run, changing
from drydock.catalog.journal.view import visible_files
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Store


@dataclass(frozen=True)
class Scope:
    types: Sequence[str] | None = None
    identifiers: Sequence[str] | None = None
    bounds: Interval = ALL_TIME

    def directory(self, store: Store, path: str) -> Directory:
        """One directory, as it is now. Without identifiers, all of its files count as selected."""
        family = family_at(path)
        if family is None:
            raise RefusedError(f"{path} is not a directory of a Nautilus 2.x catalog.")
        if self.identifiers is not None:
            found = select_current(
                store, family.directory, self.identifiers, self.bounds, missing_ok=True
            )
            return next((d for d in found if d.path == path), Directory(family, path, (), ()))
        files = tuple(entry for entry in visible_files(store, path) if entry.directory == path)
        return Directory(family, path, files, files)


class Job:
    """Works through directories under `run`, or without one as a dry run."""

    def __init__(
        self,
        store: Store,
        workspace: Workspace,
        run: Run | None,
        scope: Scope,
        report: MaintenanceReport,
        steps: Steps,
    ) -> None:
        self.store = store
        self.workspace = workspace
        self.run = run
        self.scope = scope
        self.report = report
        self.steps = steps

    def select(self) -> list[Directory]:
        # The interrupted run may have been this very job, and have removed what it names.
        forgiving = bool(self.run and self.run.recovered)
        scope = self.scope
        found = select(
            self.store, scope.types, scope.identifiers, scope.bounds, missing_ok=forgiving
        )
        notices = Aliases(self.store).notices(directory.path for directory in found)
        self.report.notices += [it for it in notices if it not in self.report.notices]
        return found

    def each(
        self, directories: Sequence[Directory], work: Callable[[Site], None], workers: int = 1
    ) -> None:
        """A task for each directory. One that fails is reported, and the rest are done."""
        self.steps.expect(len(directories), "directories")
        earlier = len(self.run.committed) if self.run else 0
        tasks = (_Task(self, directory, work) for directory in directories)
        for task in ordered_map(_Task.perform, tasks, workers):
            self.report.failures += task.failures
            self.report.notices += task.notices
            for change in task.planned:
                added = [file.added for file in change.added]
                self.report.count(added, len(change.retired), change.details)
        if self.run:
            try:
                self.run.settle()
            except DrydockError as error:
                self.report.failures.append(Failure.of(PENDING, error))
            for commit in self.run.committed[earlier:]:
                self.report.count(commit.added, len(commit.retired), commit.details)
                self.report.run_id = self.run.id


class _Task:
    def __init__(self, job: Job, directory: Directory, work: Callable[[Site], None]) -> None:
        self.failures: list[Failure] = []
        self.notices: list[str] = []
        self.planned: list[Change] = []
        self._job, self._path, self._work = job, directory.path, work
        self._listed: Directory | None = directory

    def perform(self) -> _Task:
        try:
            run_change(self._job.steps, self._job.report.job, self._path, self._once)
        except DrydockError as error:
            self.failures.append(Failure.of(self._path, error))
        self._job.steps.advance(1)
        return self

    def _once(self) -> list[Failure]:
        job = self._job
        if job.run:
            job.run.lock.confirm()
            job.run.settle()
        directory, self._listed = self._listed or job.scope.directory(job.store, self._path), None
        self.planned = []
        commit = job.run.commit if job.run else self.planned.append
        site = Site(job.store, job.workspace, directory, commit, job.run is None)
        self.failures, self.notices = site.failures, site.notices
        self._work(site)
        site.flush()
        return self.failures


@contextmanager
def maintaining(
    store: Store, scope: Scope, report: MaintenanceReport, steps: Steps
) -> Iterator[Job]:
    """Under the catalog's lock, unless the report is that of a dry run."""
    require_catalog(store)
    if selects_nothing(scope.types, scope.identifiers):
        report.notices.append(EMPTY_LIST)
    if report.dry_run:
        pending = commits(store, PENDING)
        report.open_commits = len(pending)
        report.notices += unsettled_notices(pending)
        with temporary_workspace() as workspace:
            yield Job(store, workspace, None, scope, report, steps)
        return
    if (scope.types or scope.identifiers) and not store.files(PENDING):
        # Refuse a mistyped name before waiting for the lock, or creating it.
        select(store, scope.types, scope.identifiers, Interval(0, 0))
    with changing(store, report.job, steps) as run:
        yield Job(store, run.workspace, run, scope, report, steps)
    report.notices[:0] = run.notices
