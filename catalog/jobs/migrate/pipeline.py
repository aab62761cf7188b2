"""Preparing groups of files, and committing them in plan order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DrydockError, LockLostError
from drydock.catalog.formats.spool import MEMORY_BUDGET
from drydock.catalog.jobs.migrate.destination import source_details
from drydock.catalog.jobs.migrate.joining import Joined
from drydock.catalog.jobs.migrate.plan import Unit, task_groups
from drydock.catalog.jobs.migrate.preparation import Preparation, raise_error
from drydock.catalog.jobs.migrate.stages import Verified, name_of, rows_in
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.run import Run
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.legacy.context import Context
from drydock.catalog.parallel import ordered_map, read_ahead
from drydock.catalog.storage.store import Store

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
        self._prepare = Preparation(
            self.source, self.context, self.run.workspace, self.steps, self.taken, self._fail
        ).prepare

    def migrate(self, work: Sequence[Unit], workers: int, files_per_task: int | None) -> None:
        self.run.workspace.budget = MEMORY_BUDGET * workers
        self.steps.expect(rows_in(work), "rows")
        groups = list(task_groups(work, files_per_task))
        # With more workers the other cores are busy already.
        following = groups[1:] if workers == 1 else []
        pairs = zip_longest(groups, following, fillvalue=())
        prepared = ordered_map(lambda pair: self._prepare(*pair), pairs, workers)
        # Publishing mostly waits on the disk or the network, so the next group starts meanwhile.
        for verified in read_ahead(self._gathered(prepared)):
            self._publish(verified)

    def _gathered(self, groups: Iterable[list[Verified]]) -> Iterator[list[Verified]]:
        """A commit costs a remote store several round trips, so small files share one."""
        held: list[Verified] = []
        for group in groups:
            held += group
            size = sum(file.added.size for verified in held for file in verified.files)
            if len(held) >= self.run.store.concurrency or size >= SHARED_COMMIT_BYTES:
                yield held
                held = []
        yield held

    def _publish(self, group: list[Verified]) -> None:
        if not group:
            return
        work, tally = [verified.unit for verified in group], Tally()
        for verified in group:
            tally.include(verified.tally)
        sources = source_details(file.source.entry for unit in work for file in unit)
        change = Change(
            added=[file for verified in group for file in verified.files],
            details={"sources": sources, "tally": tally.to_dict()},
        )
        try:
            self.run.commit(change)
        except LockLostError:
            raise
        except DrydockError as error:
            self._publish_apart(group, error)
        else:
            self.tally.include(tally)
            self.steps.advance(rows_in(work))

    def _publish_apart(self, group: list[Verified], error: DrydockError) -> None:
        """So that a file that cannot be published fails alone."""
        unit = group[0].unit
        if len(group) > 1:
            for verified in group:
                self._publish([verified])
        elif isinstance(unit, Joined):
            self._publish(self._prepare(unit.apart(), join=False))
        else:
            with suppress(DrydockError):
                self.steps.run("publish", name_of([unit]), partial(raise_error, error))
            self._fail(unit, error)

    def _fail(self, unit: Unit, error: DrydockError) -> None:
        cause = Failure.of(name_of([unit]), error).message
        self.failures += [Failure(file.source.entry.path, cause) for file in unit]
        self.steps.advance(rows_in([unit]))
