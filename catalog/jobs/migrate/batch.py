"""Taking a group of files through the stages, so that a file that fails does so alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NoReturn, TypeVar

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DrydockError, TransientError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.migrate import joining, stages
from drydock.catalog.jobs.migrate.joining import Joined
from drydock.catalog.jobs.migrate.plan import FileSet
from drydock.catalog.jobs.migrate.prefetch import Prefetcher
from drydock.catalog.jobs.migrate.survey import failure
from drydock.catalog.parallel import ordered_map
from drydock.catalog.steps import Steps
from drydock.catalog.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
W = TypeVar("W")


@dataclass(frozen=True)
class Tools:
    source: Store
    instruments: Instruments
    workspace: Workspace
    steps: Steps

    threads: int
    """For the files of one group, which shares the cores with the other workers' groups."""

    taken: Collection[str]
    """Paths that the destination holds already."""

    ahead: Prefetcher
    fail: Callable[[FileSet, DrydockError], None]


@dataclass(frozen=True)
class GroupInProgress(Generic[T]):
    tools: Tools

    items: Sequence[tuple[FileSet, T]]
    """The units that have not failed, each with what the last stage made of it."""

    following: Sequence[FileSet] = ()

    again: Sequence[FileSet] = ()
    """Files that failed while joined to others. To tell which it was, take them one by one."""

    def through(
        self, stage: Callable[[T], R], step: str | None, at_once: int = 1
    ) -> GroupInProgress[R]:
        """With a `step`: one task run for all, then one of its own for each file that failed."""

        def run(subject: str, work: Callable[[], W]) -> W:
            return self.tools.steps.run(step, subject, work) if step else work()

        def attempt(item: tuple[FileSet, T]) -> R | DrydockError:
            try:
                return stage(item[1])
            except DrydockError as error:
                return error

        items, results, again = self.items, [], list(self.again)
        outcomes: Sequence[R | DrydockError | None] = [None] * len(items)
        if len(items) > 1 or any(isinstance(unit, Joined) for unit, _ in items):
            name = stages.name_of(unit for unit, _ in items)
            threads = min(len(items), max(at_once, self.tools.threads))
            outcomes = run(name, lambda: [*ordered_map(attempt, items, threads)])
        for (unit, item), outcome in zip(items, outcomes, strict=True):
            if outcome is not None and not isinstance(outcome, DrydockError):
                results.append((unit, outcome))
            elif isinstance(unit, Joined):
                again += unit.apart()
            else:
                final = outcome is not None and not isinstance(outcome, TransientError)
                work = partial(raise_error, outcome) if outcome and final else partial(stage, item)
                try:
                    name = stages.name_of([unit])
                    results.append((unit, run(name, partial(_naming, name, work))))
                except DrydockError as error:
                    self.tools.fail(unit, error)
        return GroupInProgress(self.tools, results, again=again)


def convert(
    batch: GroupInProgress[FileSet], step: str | None = None
) -> GroupInProgress[stages.Converted]:
    tools = batch.tools
    given = tools.source, tools.instruments, tools.workspace

    def one(unit: FileSet) -> stages.Converted:
        if isinstance(unit, Joined):
            return joining.convert(unit, *given)
        return stages.convert(unit, *given, tools.ahead.tables)

    converted = batch.through(one, step, tools.source.concurrency)
    if len(batch.following) == 1 and not (source := batch.following[0][0].source).digest:
        tools.ahead.expect(tools.source, source.entry)
    return converted


def reencode(
    batch: GroupInProgress[stages.Converted], step: str | None = None
) -> GroupInProgress[stages.Reencoded]:
    return batch.through(stages.reencode, step)


def verify(
    batch: GroupInProgress[stages.Reencoded], step: str | None = None
) -> GroupInProgress[stages.Verified]:
    return batch.through(partial(stages.check, taken=batch.tools.taken), step)


def _naming(path: str, work: Callable[[], R]) -> R:
    """Do `work`, so that an error names the file and keeps its type, which decides retries."""
    try:
        return work()
    except DrydockError as error:
        error.args = (str(failure(path, error)),)
        raise


def raise_error(error: DrydockError) -> NoReturn:
    """As a step's work, this gives a failure that is already known a task run of its own."""
    raise error
