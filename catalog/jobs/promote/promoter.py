"""Taking staged runs through their plans and commits, and keeping the account of it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.engine.replanning import run_change
from drydock.catalog.engine.report import Failure, Omitted
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import (
    DrydockError,
    LockLostError,
    MissingError,
    RefusedError,
)
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.legacy_layouts import WITHOUT_SUCCESSOR, why_unknown
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.promote.layout import StagedFile, Stream, list_run
from drydock.catalog.jobs.promote.ledger import damaged_pages
from drydock.catalog.jobs.promote.markers import Markers
from drydock.catalog.jobs.promote.placement import Shelves
from drydock.catalog.jobs.promote.plan import Choices, Due, Plan
from drydock.catalog.jobs.promote.removal import absent_rows, removable
from drydock.catalog.jobs.promote.report import Outcome, PromotionReport
from drydock.catalog.jobs.promote.sealing import NotSealedError, sealed
from drydock.catalog.jobs.promote.source import Source
from drydock.catalog.jobs.promote.undoing import barring_undo, describe
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING
from drydock.catalog.journal.run import Run
from drydock.catalog.storage.store import Store

# A commit costs several flushes, so small streams of one run share one.
COMMIT_BYTES = 64 << 20

Batch = list[list[Due]]
"""The files that are due, stream by stream."""


class Promoter:
    """Without a `run`, it plans and changes nothing."""

    def __init__(
        self,
        staging: Store,
        catalog: Store,
        run: Run | None,
        workspace: Workspace,
        report: PromotionReport,
        steps: Steps,
    ) -> None:
        self.report = report
        self.deferred: set[str] = set()
        """The runs whose `INTERNAL` bars wait for the second pass."""

        self.identifiers: set[str] = set()
        self._staging, self._catalog, self._run = staging, catalog, run
        self._workspace, self._steps = workspace, steps
        self._outcomes: dict[str, Outcome] = {}
        self._waiting: dict[str, str] = {}
        self._unpromotable: dict[str, str] = {}
        self._left_out: dict[str, str] = {}
        self._earlier: set[str] = set()
        self._failures: list[Failure] = []
        self._forecast = Shelves(catalog, workspace, dry_run=True)

    def promote(self, paths: Sequence[str], families: Sequence[Family], choices: Choices) -> None:
        for path in paths:
            with self._failing_alone(path):
                source = self._source(path)
                self.identifiers |= source.ledger.identifiers() if choices.identifiers else set()
                streams = _chosen(source, families)
                due = [files for s in streams if (files := list(self._due(source, s, choices)))]
                if due:
                    self._steps.expect(sum(map(len, due)), "files")
                for batch in _batches(due):
                    self._promote_batch(source, batch, choices)
                    self._steps.advance(sum(map(len, batch)))

    def discard_damaged(self) -> None:
        """Move to the trash what cannot be read of the record. Its files are then read again."""
        damaged = [*damaged_pages(self._catalog), *Markers(self._catalog).damaged()]
        outcome = Outcome(notices=[f"{e.path} was damaged, and is in the trash." for e in damaged])
        if self._run and damaged:
            details = describe(self._staging, self._catalog, "", [], outcome)
            self._commit(self._run, Change(retired=damaged, details=details), outcome)
        elif damaged:
            raise RefusedError(
                f"{self._catalog.uri}/{damaged[0].path} is damaged, so a dry run cannot plan. "
                "Run again without --dry-run."
            )

    def remove(self, paths: Sequence[str], families: Sequence[Family]) -> None:
        for path in paths:
            with self._failing_alone(path):
                if self._run:
                    self._run.settle()
                source = self._source(path)
                for stream in _chosen(source, families):
                    with self._failing_alone(stream.name):
                        self._remove_from(source, stream)

    def conclude(self) -> None:
        report, outcomes = self.report, list(self._outcomes.values())
        if self._run:
            with self._failing_alone(PENDING):
                self._run.settle()
            outcomes = [self._outcomes[commit.details["plan"]] for commit in self._run.committed]
            report.run_id = self._run.id if outcomes else None
        report.count(outcomes)
        report.notices += Aliases(self._catalog).notices(d for one in outcomes for d in one.added)
        report.earlier_files = len(self._earlier.difference(*(one.files for one in outcomes)))
        report.waiting = [Omitted(*pair) for pair in sorted(self._waiting.items())]
        report.unpromotable = [Omitted(*pair) for pair in sorted(self._unpromotable.items())]
        report.left_out = [
            Omitted(path, f"it is simulated. To promote it, give --environment {environment}")
            for path, environment in sorted(self._left_out.items())
        ]
        report.notices += [
            f"The orders, positions and accounts in {name}/ are simulated, and were left out."
            for name in sorted(set(self._left_out.values()))
        ]
        report.failures = list(dict.fromkeys(self._failures))

    def _source(self, path: str) -> Source:
        return Source(self._staging, self._catalog, list_run(self._staging, path), self._workspace)

    def _due(self, source: Source, stream: Stream, choices: Choices) -> Iterator[Due]:
        if stream.place is None:
            name = stream.type_directory.partition("/")[0]
            reason = why_unknown(name) if name in WITHOUT_SUCCESSOR else "its type is not known"
            self._unpromotable |= {file.entry.path: reason for file in stream.files}
            return
        later = replace(choices, internal_bars=True)
        for file in stream.files:
            known = None if choices.refill else source.ledger.current(file, source.root)
            if known and any(later.selects(stream.family, name) for name in known.pending):
                self.deferred.add(source.run.path)
            if known and not any(choices.selects(stream.family, name) for name in known.pending):
                self._earlier.add(file.name)
                continue
            if choices.leaves_out(environment := source.run.path.partition("/")[0], stream.family):
                self._left_out[file.entry.path] = environment
                continue
            try:
                yield Due(stream, *sealed(self._staging, file, choices.salvage))
            except NotSealedError as reason:
                self._waiting[file.entry.path] = str(reason)
            except MissingError:
                continue

    def _promote_batch(self, source: Source, batch: Batch, choices: Choices) -> None:
        subject = batch[0][0].stream.name if len(batch) == 1 else source.run.path
        failures: list[Failure] = []
        try:
            work = partial(self._once, source, batch, choices, failures)
            run_change(self._steps, "promote", subject, work)
        except LockLostError:
            raise
        except DrydockError as error:
            if len(batch) > 1:  # Find which of the streams it is.
                for files in batch:
                    self._promote_batch(source, [files], choices)
                return
            failures.append(Failure.of(subject, error))
        self._failures += failures

    def _once(
        self, source: Source, batch: Batch, choices: Choices, failures: list[Failure]
    ) -> list[Failure]:
        """Fills in `failures` before the commit, which may itself fail."""
        run, shelves = self._run, self._forecast
        if run:
            run.settle()
            source.ledger.refresh()
            shelves = Shelves(self._catalog, self._workspace, dry_run=False)
        plan = Plan(source, shelves, choices)
        for files in batch:
            plan.add(files[0].stream, files)
        change = plan.change(encode=run is not None)
        failures[:] = plan.failures
        self._waiting |= plan.waiting
        self.identifiers |= plan.identifiers
        if plan.has_internal_bars:
            self.deferred.add(source.run.path)
        self._commit(run, change, plan.outcome)
        return failures

    def _commit(self, run: Run | None, change: Change | None, outcome: Outcome) -> None:
        self._outcomes[token := secrets.token_hex(4)] = outcome
        if run and change:
            run.commit(replace(change, details={**change.details, "plan": token}))

    def _remove_from(self, source: Source, stream: Stream) -> None:
        keep = self.report.kept.append
        files = removable(source, stream, keep)
        if not files:
            return
        absent = self._steps.run("verify", stream.name, partial(absent_rows, source, stream, files))
        verified: list[StagedFile] = []
        for file in files:
            if rows := absent[file.name]:
                keep(Omitted(file.entry.path, f"{rows:,} of its rows are not in the catalog"))
            elif self._staging.stat(file.entry.path) == file.entry:
                verified.append(file)
        if self._run and verified:
            with barring_undo(self._run, source.run.path):
                for file in verified:
                    self._staging.delete(file.entry.path)
                    self.report.removed.append(file.entry.path)

    @contextmanager
    def _failing_alone(self, path: str) -> Iterator[None]:
        try:
            yield
        except LockLostError:
            raise
        except DrydockError as error:
            self._failures.append(Failure.of(path, error))


def _chosen(source: Source, families: Sequence[Family]) -> list[Stream]:
    return [stream for stream in source.run.streams if not families or stream.holds_any(families)]


def _batches(due: Batch) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for files in due:
        own = sum(one.file.entry.size for one in files)
        if batch and size + own > COMMIT_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(files)
        size += own
    if batch:
        yield batch
