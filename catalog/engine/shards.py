"""Splitting a job by directory among other processes, while its run holds the catalog's lock."""

import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Self

from drydock.catalog.engine.job import Context, Job, R, Unit
from drydock.catalog.engine.options import Sharding
from drydock.catalog.engine.report import Failure, Report
from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.journal.permits import SHARDS, Permit, Record
from drydock.catalog.journal.run import Run
from drydock.catalog.steps import Steps
from drydock.catalog.storage.locations import StorageOptions
from drydock.catalog.storage.store import Store

ATTEMPTS = 3


class Pool(ABC):
    """Somewhere to run shards. Flows pass one that makes each a child run on a work pool."""

    shards: int
    """How many to split a job into."""

    poll_seconds: float = 2.0

    @abstractmethod
    def start(self, permit: Permit, title: str) -> None:
        """Have some process call `run_shard` with the permit's catalog and name."""

    @abstractmethod
    def ended(self, permit: Permit) -> str | None:
        """How that process ended, or None while it may be waiting or working."""

    @abstractmethod
    def give_up(self, permit: Permit) -> None:
        """Note that the process was lost."""


class Assignment(NamedTuple):
    work: Record
    """JSON for the job's `for_shard` and `plan_share`."""

    weight: int
    """In the unit that the job gave to `Steps.expect`."""


Shards = Annotated[
    Pool | None, Sharding("Split the work among this many child runs, by directory.", "N")
]


class ShardableJob(Job[Unit, R]):
    name: ClassVar[str]
    """As its report and the journal call it."""

    @abstractmethod
    def shares(self, units: Iterable[Unit], shards: int) -> list[Assignment]:
        """At most `shards` of them, with no directory in two."""

    @classmethod
    @abstractmethod
    def for_shard(
        cls, store: Store, work: Record, source_options: StorageOptions, steps: Steps
    ) -> Self:
        """The job again, in a worker's process."""

    @abstractmethod
    def plan_share(self, context: Context, work: Record) -> Iterable[Unit]:
        """What is left of an assignment, which an earlier attempt may have begun."""


@dataclass(kw_only=True)
class ShardReport(Report):
    """Failures and notices. What a shard committed is in the journal, under its parent's run."""

    job = "shard"


def split(weights: Mapping[str, int], shards: int) -> list[list[str]]:
    """At most `shards` groups of directories, of about equal weight."""
    groups: list[list[str]] = [[] for _ in range(min(shards, len(weights)))]
    loads = [0] * len(groups)
    for directory in sorted(weights, key=lambda directory: -weights[directory]):
        lightest = min(range(len(groups)), key=lambda index: (loads[index], len(groups[index])))
        groups[lightest].append(directory)
        loads[lightest] += weights[directory]
    return [sorted(group) for group in groups]


def run_shards(
    run: Run, pool: Pool, assignments: Sequence[Assignment], steps: Steps
) -> list[ShardReport]:
    """A report for each assignment. A lost shard is rerun, and in the end reported as a failure."""
    working: dict[int, tuple[Permit, int]] = {}
    reports: dict[int, ShardReport] = {}

    def title(index: int) -> str:
        return f"shard {index + 1} of {len(assignments)}"

    def start(index: int, attempt: int) -> None:
        permit = Permit(run.store, f"{run.id}-{index + 1}-{attempt}")
        working[index] = permit, attempt
        run.lock.confirm()
        order = {"job": run.job, "run": run.id, "shard": str(index + 1)}
        permit.issue({**order, "scheduled": run.scheduled, "work": assignments[index].work})
        pool.start(permit, f"{index + 1} of {len(assignments)}: {run.job} {run.store.uri}")

    try:
        for index in range(len(assignments)):
            start(index, 1)
        while working:
            time.sleep(pool.poll_seconds)
            steps.proceed()
            for index, (permit, attempt) in list(working.items()):
                run.lock.confirm()
                if (ending := pool.ended(permit)) is None and not permit.was_let_go():
                    continue
                if (result := permit.close()) is None:
                    pool.give_up(permit)
                    ending = ending or "Its process went away."
                    if attempt < ATTEMPTS:
                        steps.say(f"Running {title(index)} again. {ending}")
                        start(index, attempt + 1)
                        continue
                    lost = (
                        f"it was lost {ATTEMPTS} times. {ending} "
                        "Check the server and its workers, then rerun."
                    )
                    result = {"failures": [{"path": title(index), "message": lost}]}
                reports[index] = _report(run.store, result)
                steps.advance(assignments[index].weight)
                del working[index]
    finally:
        for permit, _ in working.values():
            with suppress(StorageError):  # The next run withdraws what this one cannot.
                permit.withdraw()
    run.recover()
    run.catch_up()
    run.store.prune(SHARDS)
    return [reports[index] for index in sorted(reports)]


def _report(store: Store, result: Record) -> ShardReport:
    return ShardReport(
        catalog=store.uri,
        failures=[Failure(**failure) for failure in result["failures"]],
        notices=result.get("notices", []),
    )


@contextmanager
def shard_run(store: Store, name: str, report: ShardReport) -> Iterator[tuple[Run, Record]]:
    """Claim the permit called `name`, for its run and its work. The parent then gets `report`."""
    if not re.fullmatch(r"[\w-]+", name):
        raise RefusedError(f"{name!r} is not a shard. Shards are started by their parent run.")
    permit = Permit(store, name)
    lock, order = permit.claim()
    try:
        with closing(Run(store, lock, order["job"], order["run"], order["shard"])) as run:
            for left in store.scratch().glob(f"shard-{order['shard']}-*"):
                shutil.rmtree(left, ignore_errors=True)
            run.workspace = Workspace(store.scratch() / f"shard-{order['shard']}-{name}")
            run.scheduled = order.get("scheduled", False)
            run.recover()
            run.catch_up()
            yield run, order["work"]
            if report.failures:
                lock.confirm()  # If its loss is their cause, the parent must run the shard again.
            report.run_id = run.id
            report.notices += run.notices
            permit.report(report.to_dict())
    finally:
        lock.release()
