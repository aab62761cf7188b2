"""Taking groups of files through the stages, and committing them in plan order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import NoReturn, TypeVar

from drydock.catalog.changes.change import Change
from drydock.catalog.changes.run import Run
from drydock.catalog.errors import DrydockError, LockLostError, TransientError
from drydock.catalog.formats.spool import MEMORY_BUDGET
from drydock.catalog.legacy.context import Context
from drydock.catalog.migration import joining, stages
from drydock.catalog.migration.destination import source_details
from drydock.catalog.migration.joining import Joined
from drydock.catalog.migration.plan import Unit, task_groups
from drydock.catalog.migration.prefetch import Prefetcher
from drydock.catalog.migration.report import Tally
from drydock.catalog.migration.survey import failure
from drydock.catalog.parallel import ordered_map, read_ahead
from drydock.catalog.report import Failure
from drydock.catalog.steps import Steps
from drydock.catalog.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
Item = tuple[Unit, T]

SHARED_COMMIT_BYTES = 8 << 20


@dataclass
class Pipeline:
    source: Store
    run: Run
    context: Context
    steps: Steps
    taken: Collection[str] = ()
    """Paths that the destination holds already."""

    tally: Tally = field(default_factory=Tally)
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._reader = Prefetcher(self.source)

    def migrate(self, work: Sequence[Unit], workers: int, files_per_task: int | None) -> None:
        self.run.workspace.budget = MEMORY_BUDGET * workers
        self.steps.expect(stages.rows_in(work), "rows")
        groups = list(task_groups(work, files_per_task))
        # With more workers the other cores are busy already.
        following = groups[1:] if workers == 1 else []
        prepared = ordered_map(
            lambda two: self._prepare(*two), zip_longest(groups, following), workers
        )
        # Publishing mostly waits on the disk or the network, so the next group starts meanwhile.
        for verified in read_ahead(self._gathered(prepared)):
            self._publish(verified)

    def _gathered(
        self, groups: Iterable[list[Item[stages.Verified]]]
    ) -> Iterator[list[Item[stages.Verified]]]:
        """A commit costs a remote store several round trips, so small files share one."""
        held: list[Item[stages.Verified]] = []
        for group in groups:
            held += group
            size = sum(file.added.size for _, verified in held for file in verified.files)
            if len(held) >= self.run.store.concurrency or size >= SHARED_COMMIT_BYTES:
                yield held
                held = []
        yield held

    def _prepare(
        self, group: list[Unit], following: list[Unit] | None = None, join: bool = True
    ) -> list[Item[stages.Verified]]:
        # From a remote source the requests cost the most, and they are better made side by side.
        work = joining.join(group) if join and self.source.concurrency == 1 else group
        again: list[Unit] = []
        units = [(unit, unit) for unit in work]
        converted = self._step("convert", self._convert, units, again, self.source.concurrency)
        if following and len(following) == 1:
            self._reader.expect(following[0][0].source.entry)
        encoded = self._step("re-encode", stages.reencode, converted, again)
        verified = self._step("verify", partial(stages.check, taken=self.taken), encoded, again)
        return verified + self._prepare(again, join=False) if again else verified

    def _convert(self, unit: Unit) -> stages.Converted:
        if isinstance(unit, Joined):
            return joining.convert(unit, self.source, self.context, self.run.workspace)
        return stages.convert(unit, self._reader, self.context, self.run.workspace)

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
                work = partial(_raise, outcome) if outcome and final else partial(stage, item)
                try:
                    name = stages.name_of([unit])
                    results.append((unit, self.steps.run(step, name, partial(_naming, name, work))))
                except DrydockError as error:
                    self._fail([unit], error)
        return results

    def _publish(self, group: list[Item[stages.Verified]]) -> None:
        if not group:
            return
        work, tally = [unit for unit, _ in group], Tally()
        for _, verified in group:
            tally.include(verified.tally)
        sources = source_details(file.source.entry for unit in work for file in unit)
        change = Change(
            added=[file for _, verified in group for file in verified.files],
            details={"sources": sources, "tally": tally.to_dict()},
        )
        try:
            self.run.commit(change)
        except LockLostError:
            raise
        except DrydockError as error:
            if len(group) > 1:  # So that a file that cannot be published fails alone.
                for one in group:
                    self._publish([one])
                return
            if isinstance(work[0], Joined):
                self._publish(self._prepare(work[0].apart(), join=False))
                return
            with suppress(DrydockError):
                self.steps.run("publish", stages.name_of(work), partial(_raise, error))
            self._fail(work, error)
        else:
            self.tally.include(tally)
            self.steps.advance(stages.rows_in(work))

    def _fail(self, work: Sequence[Unit], error: DrydockError) -> None:
        cause = Failure.of(stages.name_of(work), error).message
        self.failures += [Failure(file.source.entry.path, cause) for unit in work for file in unit]
        self.steps.advance(stages.rows_in(work))


def _naming(path: str, work: Callable[[], R]) -> R:
    """Do `work`, so that an error names the file and keeps its type, which decides retries."""
    try:
        return work()
    except DrydockError as error:
        error.args = (str(failure(path, error)),)
        raise


def _raise(error: DrydockError) -> NoReturn:
    raise error
