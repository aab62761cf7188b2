"""Taking a group of files through the stages, so that a file that fails does so alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn, TypeVar

from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DrydockError, TransientError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.migrate import joining, stages
from drydock.catalog.jobs.migrate.joining import Joined
from drydock.catalog.jobs.migrate.plan import Unit
from drydock.catalog.jobs.migrate.prefetch import Prefetcher
from drydock.catalog.jobs.migrate.survey import failure
from drydock.catalog.legacy.context import Context
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
Item = tuple[Unit, T]


@dataclass
class Preparation:
    source: Store
    context: Context
    workspace: Workspace
    steps: Steps
    taken: Collection[str]
    """Paths that the destination holds already."""
    fail: Callable[[Unit, DrydockError], None]
    _ahead: Prefetcher = field(default_factory=Prefetcher, init=False)

    def prepare(
        self, group: Sequence[Unit], following: Sequence[Unit] = (), *, join: bool = True
    ) -> list[stages.Verified]:
        """The units that are ready to publish. The others have been given to `fail`."""
        at_once = self.source.concurrency
        # From a remote source the requests cost the most, and they are better made side by side.
        units = [(unit, unit) for unit in (joining.join(group) if join and at_once == 1 else group)]
        again: list[Unit] = []
        converted = self._step("convert", self._convert, units, again, at_once)
        if len(following) == 1:
            self._ahead.expect(self.source, following[0][0].source.entry)
        encoded = self._step("re-encode", stages.reencode, converted, again)
        checked = self._step("verify", partial(stages.check, taken=self.taken), encoded, again)
        verified = [result for _, result in checked]
        return verified + self.prepare(again, join=False) if again else verified

    def _convert(self, unit: Unit) -> stages.Converted:
        if isinstance(unit, Joined):
            return joining.convert(unit, self.source, self.context, self.workspace)
        return stages.convert(unit, self.source, self.context, self.workspace, self._ahead.tables)

    def _step(
        self,
        step: str,
        stage: Callable[[T], R],
        items: list[Item[T]],
        again: list[Unit],
        at_once: int = 1,
    ) -> list[Item[R]]:
        """One task run for all the items, then one of its own for each file that failed.

        Joined files that fail are added to `again`, to find out which of them it was.
        """

        def attempt(item: Item[T]) -> R | DrydockError:
            try:
                return stage(item[1])
            except DrydockError as error:
                return error

        outcomes: Sequence[R | DrydockError | None] = [None] * len(items)
        if len(items) > 1 or any(isinstance(unit, Joined) for unit, _ in items):
            name = stages.name_of(unit for unit, _ in items)
            outcomes = self.steps.run(step, name, lambda: [*ordered_map(attempt, items, at_once)])
        results = []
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
                    results.append((unit, self.steps.run(step, name, partial(_naming, name, work))))
                except DrydockError as error:
                    self.fail(unit, error)
        return results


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
