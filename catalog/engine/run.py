"""Running a job: the lock, recovery, the dry run, planning again, failing alone and committing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, Generic, NamedTuple

from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.engine.batches import batched, gathered, is_last, joined
from drydock.catalog.engine.custody import Custody, in_custody
from drydock.catalog.engine.job import Attempt, Context, Job, R, Unit
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.shards import Pool, ShardableJob, ShardReport, run_shards, shard_run
from drydock.catalog.errors import DataError, DrydockError, LockLostError
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.guard import fixed_wait, waits_for_readers
from drydock.catalog.journal.records import (
    PENDING,
    UNFINISHED_MIGRATION,
    commits,
    unsettled_notices,
)
from drydock.catalog.parallel import ordered_map, read_ahead
from drydock.catalog.steps import DIRECT, Cancellation, Steps
from drydock.catalog.storage.locations import StorageOptions
from drydock.catalog.storage.store import Store

ATTEMPTS = 4
WAITING_COMMITS = 32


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
        except BaseException as error:
            if job.fills_new_catalog and not isinstance(error, Exception):
                _note_partial_catalog(job, error)
            elif isinstance(error, LockLostError | Cancellation):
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


def _note_partial_catalog(job: Job[Unit, R], stop: BaseException) -> None:
    with suppress(DrydockError):
        if job.store.stat(UNFINISHED_MIGRATION):
            stop.add_note(
                f"{job.store.uri} is only partly migrated. "
                "Run again with --resume to finish it, or delete it."
            )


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
        context = Context(store, shard.workspace, shard, Custody(store, shard))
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
            yield Context(store, workspace, None, Custody(store))
        return
    fixed_wait()  # A bad one is refused before anything is changed.
    with changing(store, report.job, job.steps, migrating=job.fills_new_catalog) as held:
        try:
            with in_custody(held) as custody:
                yield Context(store, held.workspace, held, custody)
            job.close(held)
        finally:
            report.notices[:0] = held.notices


class _ReportedError(DataError):
    """Fails a task run over failures that its attempt has already."""


def _is_worth_leaving(attempt: Attempt, change: Change) -> bool:
    """Whether the commit will wait for readers, and no change of its unit comes after it."""
    paths = [*(file.added.path for file in change.added), *(e.path for e in change.retired)]
    followed = attempt.failures or not is_last(change)
    return not followed and waits_for_readers(paths)


def _end(attempt: Attempt, commit: Callable[[Change], object], change: Change) -> None:
    commit(change)
    for tidy in attempt.afterwards:
        tidy()


class _Outcome(NamedTuple):
    attempt: Attempt
    planned: list[Change]
    """What a dry run would have committed."""

    committing: Future[object] | None = None
    """Its last commit, if that was left to wait for readers."""


class _Worker(Generic[Unit]):
    def __init__(self, job: Job[Unit, Any], context: Context) -> None:
        self._job, self._context, self._run = job, context, context.run
        self._committers = ThreadPoolExecutor(WAITING_COMMITS)
        self._waiting: deque[tuple[Unit, Future[object]]] = deque()

    def work_through(self, units: Iterable[Unit]) -> None:
        job = self._job
        if job.pipelined:
            prepared = ordered_map(self._prepared, units, job.workers)
            # Publishing mostly waits on the disk or the network, so the next unit starts meanwhile.
            for batch in read_ahead(gathered(prepared, job.store.concurrency)):
                self._publish(batch)
        else:
            with self._committers:
                for unit, outcomes in ordered_map(self._begin, self._in_turn(units), job.workers):
                    self._account_all(unit, outcomes)
                self._await_commits()
        if self._run:
            try:
                self._run.settle()
            except LockLostError:
                raise
            except DrydockError as error:
                job.report.failures.append(Failure.of(PENDING, error))

    def _in_turn(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """Each unit, once there is room and no commit is waiting within its reach."""
        for unit in units:
            while self._waiting and self._holds_up(self._job.reach(unit)):
                self._await_commit()
            yield unit

    def _holds_up(self, reach: Collection[str] | None) -> bool:
        if reach is None or self._waiting[0][1].done() or len(self._waiting) >= WAITING_COMMITS:
            return True
        wanted = set(reach)
        return any(wanted.intersection(self._job.reach(unit) or ()) for unit, _ in self._waiting)

    def _await_commits(self) -> None:
        while self._waiting:
            self._await_commit()

    def _await_commit(self) -> None:
        unit, committing = self._waiting.popleft()
        try:
            committing.result()
        except LockLostError:
            raise
        except DrydockError:  # A task run of its own tries again, and reports what lasts.
            wait([other for _, other in self._waiting])
            self._account_all(unit, self._perform(unit, tried=True))

    def _account_all(self, unit: Unit, outcomes: Iterable[_Outcome]) -> None:
        for attempt, planned, committing in outcomes:
            self._account(attempt, planned)
            if committing:
                self._waiting.append((unit, committing))

    def _begin(self, unit: Unit) -> tuple[Unit, list[_Outcome]]:
        return unit, self._perform(unit, may_leave=self._job.reach(unit) is not None)

    def _perform(
        self, unit: Unit, *, tried: bool = False, may_leave: bool = False
    ) -> list[_Outcome]:
        """One task run that prepares and commits a unit, or one more for each of its parts."""
        job, subject = self._job, self._job.subject(unit)
        attempt, weight = Attempt(self._context, subject), 0 if tried else job.weight(unit)
        planned: list[Change] = []
        committing: Future[object] | None = None

        def once() -> None:
            nonlocal attempt, tried, planned, committing
            job.steps.proceed()
            attempt, tried, planned = Attempt(self._context, subject, again=tried), True, []
            if self._run:
                self._run.lock.confirm()
                self._run.settle()
            commit = self._run.commit if self._run else planned.append
            for batch in batched(job.prepare(attempt, unit)):
                change = job.describe(attempt, joined(batch))
                if may_leave and self._run and _is_worth_leaving(attempt, change):
                    committing = self._committers.submit(_end, attempt, commit, change)
                else:
                    commit(change)
            for tidy in attempt.afterwards if self._run and not committing else ():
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
        job.steps.advance(weight)
        return [_Outcome(attempt, planned, committing)]

    def _account(self, attempt: Attempt, planned: Iterable[Change] = ()) -> None:
        self._job.report.failures += attempt.failures
        self._job.report.notices += attempt.notices
        for change in planned:
            self._job.count([file.added for file in change.added], change.retired, change.details)

    def _prepared(self, unit: Unit) -> list[Change]:
        self._job.steps.proceed()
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
