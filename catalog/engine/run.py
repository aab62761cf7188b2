"""Running a job: the lock, recovery, the dry run, planning again, failing alone and committing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Generic

from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.engine.batches import batched, gathered, joined
from drydock.catalog.engine.job import Attempt, Context, Job, R, Unit
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.shards import Pool, ShardableJob, ShardReport, run_shards, shard_run
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import DataError, DrydockError, LockLostError
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING, commits, unsettled_notices
from drydock.catalog.parallel import ordered_map, read_ahead
from drydock.catalog.storage.locations import StorageOptions
from drydock.catalog.storage.store import Store

ATTEMPTS = 4


def run(job: Job[Unit, R], pool: Pool | None = None) -> R:
    """The job's report, or a `DrydockError` that carries it. A `pool` needs a `ShardableJob`."""
    report = job.report
    with _context(job) as context:
        try:
            units = job.plan(context)
            if pool and context.run and isinstance(job, ShardableJob):
                for shard in run_shards(
                    context.run, pool, job.shares(units, pool.shards), job.steps
                ):
                    report.failures += shard.failures
                    report.notices += shard.notices
            else:
                _Worker(job, context).work_through(units)
        except LockLostError as error:
            error.report = report
            raise
        finally:
            if context.run:
                # The journal, unlike a shard's report, also has what lost attempts committed.
                done = commits(job.store, run=context.run.id) if pool else context.run.committed
                for commit in done:
                    job.count(commit.added, commit.retired, commit.details)
                    report.run_id = context.run.id
        job.conclude(context)
    return report.checked(*job.next_steps())


def run_shard(
    jobs: Sequence[type[ShardableJob[Any, Any]]],
    store: Store,
    permit: str,
    source_options: StorageOptions = None,
    steps: Steps = DIRECT,
) -> ShardReport:
    """Do the share of one of these `jobs` that its parent run has ordered under `permit`."""
    report = ShardReport(catalog=store.uri)
    with shard_run(store, permit, report) as (shard, work):
        (kind,) = (kind for kind in jobs if kind.name == shard.job)
        job = kind.for_shard(store, work, source_options, steps)
        context = Context(store, shard.workspace, shard)
        _Worker(job, context).work_through(job.plan_share(context, work))
        report.failures, report.notices = job.report.failures, job.report.notices
    return report.checked()


@contextmanager
def _context(job: Job[Unit, R]) -> Iterator[Context]:
    store, report = job.store, job.report
    if report.dry_run:
        pending = commits(store, PENDING)
        report.open_commits = len(pending)
        report.notices += unsettled_notices(pending)
        with temporary_workspace() as workspace:
            yield Context(store, workspace, None)
        return
    with changing(store, report.job, job.steps, migrating=job.fills_new_catalog) as held:
        try:
            yield Context(store, held.workspace, held)
        finally:
            report.notices[:0] = held.notices


class _ReportedError(DataError):
    """Fails a task run over failures that its attempt has already."""


class _Worker(Generic[Unit]):
    def __init__(self, job: Job[Unit, Any], context: Context) -> None:
        self._job, self._context, self._run = job, context, context.run

    def work_through(self, units: Iterable[Unit]) -> None:
        job = self._job
        if job.pipelined:
            prepared = ordered_map(self._prepared, units, job.workers)
            # Publishing mostly waits on the disk or the network, so the next unit starts meanwhile.
            for batch in read_ahead(gathered(prepared, job.store.concurrency)):
                self._publish(batch)
        else:
            for results in ordered_map(self._perform, units, job.workers):
                for attempt, planned in results:
                    self._account(attempt, planned)
        if self._run:
            try:
                self._run.settle()
            except LockLostError:
                raise
            except DrydockError as error:
                job.report.failures.append(Failure.of(PENDING, error))

    def _perform(self, unit: Unit) -> list[tuple[Attempt, list[Change]]]:
        """One task run that prepares and commits a unit, or one more for each of its parts."""
        job, subject = self._job, self._job.subject(unit)
        attempt, tried = Attempt(self._context, subject), False
        planned: list[Change] = []

        def once() -> None:
            nonlocal attempt, tried, planned
            attempt, tried, planned = Attempt(self._context, subject, again=tried), True, []
            if self._run:
                self._run.lock.confirm()
                self._run.settle()
            commit = self._run.commit if self._run else planned.append
            for batch in batched(job.prepare(attempt, unit)):
                commit(job.describe(attempt, joined(batch)))
            for tidy in attempt.afterwards if self._run else ():
                tidy()
            if attempt.failures:
                raise _ReportedError("\n".join(map(str, attempt.failures)))

        try:
            with suppress(_ReportedError):
                job.steps.run(job.report.job, subject, lambda: persistently(once, ATTEMPTS))
        except DrydockError as error:
            if isinstance(error, LockLostError) or job.all_or_nothing:
                raise
            if parts := job.parts(unit):
                return [result for part in parts for result in self._perform(part)]
            attempt.failures.append(Failure.of(subject, error))
        job.steps.advance(job.weight(unit))
        return [(attempt, planned)]

    def _account(self, attempt: Attempt, planned: Iterable[Change] = ()) -> None:
        self._job.report.failures += attempt.failures
        self._job.report.notices += attempt.notices
        for change in planned:
            self._job.count([file.added for file in change.added], change.retired, change.details)

    def _prepared(self, unit: Unit) -> list[Change]:
        attempt = Attempt(self._context, self._job.subject(unit))
        changes = list(self._job.prepare(attempt, unit))
        self._account(attempt)
        self._job.steps.advance(self._job.weight(unit))
        return changes

    def _publish(self, changes: list[Change]) -> None:
        """If they cannot be committed together, then one by one, so that each fails alone."""
        if not self._run:
            self._account(Attempt(self._context, ""), changes)
            return
        try:
            self._run.commit(joined(changes))
        except LockLostError:
            raise
        except DrydockError as error:
            if len(changes) == 1:
                attempt = Attempt(self._context, changes[0].added[0].added.path)
                changes = self._job.unpublished(attempt, changes[0], error)
                self._account(attempt)
            for change in changes:
                self._publish([change])
