"""Promoting staged runs into a catalog. docs/promotion.md states the exactly-once rule."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    chosen,
    listed,
    refuse_legacy,
    selects_nothing,
)
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Failure, Omitted
from drydock.catalog.engine.run import run
from drydock.catalog.errors import (
    DrydockError,
    LockLostError,
    MissingError,
    RefusedError,
)
from drydock.catalog.formats.families import BY_DIRECTORY, DATA, Family, families_named
from drydock.catalog.formats.legacy_layouts import WITHOUT_SUCCESSOR, why_unknown
from drydock.catalog.jobs.promote.layout import (
    ENVIRONMENTS,
    StagedFile,
    Stream,
    find_runs,
    list_run,
    require_staging,
)
from drydock.catalog.jobs.promote.ledger import REBUILD, damaged_pages
from drydock.catalog.jobs.promote.markers import Markers
from drydock.catalog.jobs.promote.options import PromoteOptions
from drydock.catalog.jobs.promote.placement import Shelves
from drydock.catalog.jobs.promote.plan import Choices, Due, Plan
from drydock.catalog.jobs.promote.removal import absent_rows, removable
from drydock.catalog.jobs.promote.report import Outcome, PromotionReport
from drydock.catalog.jobs.promote.sealing import NotSealedError, sealed
from drydock.catalog.jobs.promote.source import Source
from drydock.catalog.jobs.promote.undoing import barring_undo, describe
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import (
    Added,
    require_migrated,
)
from drydock.catalog.journal.run import Run
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import STATE, Entry, Store

IDENTIFIERS_SHOWN = 10
# A commit costs several flushes, so small streams of one run share one.
COMMIT_BYTES = 64 << 20


@verb("promote", PromoteOptions)
def promote(options: PromoteOptions) -> PromotionReport:
    """Add staged Feather streams to a catalog.

    Each sealed row is added once, however often this runs. Open files are listed as waiting.
    """
    promotion = Promotion(options)
    return promotion.report if promotion.selects_nothing else run(promotion)


class Batch(NamedTuple):
    source: Source
    choices: Choices

    streams: list[list[Due]]
    """The files that are due, stream by stream."""


class Damaged(NamedTuple):
    """What cannot be read of the record. Once it is in the trash, its files are read again."""

    entries: list[Entry]


class Promotion(Job[Batch | Damaged, PromotionReport]):
    def __init__(self, options: PromoteOptions) -> None:
        shared = options.staging_options is None and options.staging == options.catalog
        staging = open_store(
            options.staging, options.options if shared else options.staging_options
        )
        catalog = open_store(options.catalog, options.options)
        report = PromotionReport(catalog=catalog.uri, staging=staging.uri, dry_run=options.dry_run)
        super().__init__(catalog, report, options.steps)
        environments, self._runs = listed(options.environments), listed(options.runs)
        types, identifiers = chosen(options.types), chosen(options.identifiers)
        self._options, self._staging, self._types = options, staging, listed(types)
        self._families = [family for name in self._types for family in families_named(name)]
        self._choices = Choices(
            listed(identifiers),
            options.use_ts_event_for_ts_init,
            options.salvage,
            options.refill,
            environments,
        )
        require_staging(staging, catalog)
        self._paths = find_runs(staging, environments, self._runs, options.allow_absent)
        self.selects_nothing = selects_nothing(types, identifiers)
        report.notices += [EMPTY_LIST] if self.selects_nothing else self._opening_notices()

        self._deferred: set[str] = set()
        """The runs whose `INTERNAL` bars wait for the second pass."""

        self._identifiers: set[str] = set()
        self._prepared: dict[str, Outcome] = {}
        self._outcomes: list[Outcome] = []
        self._waiting: dict[str, str] = {}
        self._unpromotable: dict[str, str] = {}
        self._left_out: dict[str, str] = {}
        self._earlier: set[str] = set()

    def plan(self, context: Context) -> Iterator[Batch | Damaged]:
        self._forecast = Shelves(self.store, context.workspace, dry_run=True)
        if self._options.rebuild_record:
            yield from self._damaged(context)
        yield from self._due_batches(context, self._paths, self._families, self._choices)
        deferred = [path for path in self._paths if path in self._deferred]
        second_pass = replace(self._choices, internal_bars=True)
        yield from self._due_batches(context, deferred, [BY_DIRECTORY["bars"]], second_pass)

    def prepare(self, attempt: Attempt, unit: Batch | Damaged) -> list[Change]:
        change: Change | None
        if isinstance(unit, Damaged):
            notices = [f"{entry.path} was damaged, and is in the trash." for entry in unit.entries]
            outcome = Outcome(notices=notices)
            details = describe(self._staging, self.store, "", [], outcome)
            change = Change(retired=unit.entries, details=details)
        else:
            change, outcome = self._planned(attempt, unit)
        if attempt.dry_run:
            self._outcomes.append(outcome)
        if change is None:
            return []
        self._prepared[token := secrets.token_hex(4)] = outcome
        return [replace(change, details={**change.details, "plan": token})]

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: Any) -> None:
        self._outcomes.append(self._prepared[details["plan"]])

    def subject(self, unit: Batch | Damaged) -> str:
        if isinstance(unit, Damaged):
            return self.store.uri
        return unit.streams[0][0].stream.name if len(unit.streams) == 1 else unit.source.run.path

    def weight(self, unit: Batch | Damaged) -> int:
        return 0 if isinstance(unit, Damaged) else sum(map(len, unit.streams))

    def parts(self, unit: Batch | Damaged) -> list[Batch]:
        if isinstance(unit, Damaged) or len(unit.streams) == 1:
            return []
        return [unit._replace(streams=[files]) for files in unit.streams]

    def conclude(self, context: Context) -> None:
        if self._options.remove_staged and context.run:
            self._remove_staged(context, context.run)
        report, outcomes = self.report, self._outcomes
        report.count(outcomes)
        report.notices += Aliases(self.store).notices(d for one in outcomes for d in one.added)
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
        report.failures = list(dict.fromkeys(report.failures))
        self._name_the_unknown()

    def next_steps(self) -> list[str]:
        """The command that goes on without a damaged record, choosing the same rows as this one."""
        report, choices = self.report, self._choices
        if not any(REBUILD in failure.message for failure in report.failures):
            return []
        words = ["drydock", "promote", report.staging, report.catalog, REBUILD]
        filters = {"environment": choices.environments, "run": self._runs, "type": self._types}
        for option, names in (filters | {"id": choices.identifiers}).items():
            words += [f"--{option}={name}" for name in names]
        words += ["--use-ts-event-for-ts-init"] if choices.use_ts_event_for_ts_init else []
        return [f"To go on without the damaged file, run: {shlex.join(words)}"]

    def _opening_notices(self) -> Iterator[str]:
        if not _holds_catalog(self.store):
            yield f"{self.store.uri} was not a catalog before this run."
        if not self._paths:
            environments = self._choices.environments
            where = f" in {' or '.join(environments)}" if environments else ""
            yield f"{self._staging.uri} holds no runs yet{where}."
        if self._options.dry_run and self._options.remove_staged:
            yield "Only a real run verifies staged files and removes them."

    def _damaged(self, context: Context) -> Iterator[Damaged]:
        if damaged := [*damaged_pages(self.store), *Markers(self.store).damaged()]:
            if context.dry_run:
                raise RefusedError(
                    f"{self.store.uri}/{damaged[0].path} is damaged, so a dry run cannot plan. "
                    "Run again without --dry-run."
                )
            yield Damaged(damaged)

    def _due_batches(
        self, context: Context, paths: Sequence[str], families: Sequence[Family], choices: Choices
    ) -> Iterator[Batch]:
        for path in paths:
            with self._failing_alone(path):
                source = self._source(context, path)
                self._identifiers |= source.ledger.identifiers() if choices.identifiers else set()
                streams = _chosen(source, families)
                due = [files for s in streams if (files := list(self._due(source, s, choices)))]
                if due:
                    self.steps.expect(sum(map(len, due)), "files")
                yield from (Batch(source, choices, streams) for streams in _batches(due))

    def _source(self, context: Context, path: str) -> Source:
        return Source(self._staging, self.store, list_run(self._staging, path), context.workspace)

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
                self._deferred.add(source.run.path)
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

    def _planned(self, attempt: Attempt, batch: Batch) -> tuple[Change | None, Outcome]:
        source, shelves = batch.source, self._forecast
        if not attempt.dry_run:
            source.ledger.refresh()
            shelves = Shelves(self.store, attempt.workspace, dry_run=False)
        plan = Plan(source, shelves, batch.choices)
        for files in batch.streams:
            plan.add(files[0].stream, files)
        change = plan.change(encode=not attempt.dry_run)
        attempt.failures += plan.failures
        self._waiting |= plan.waiting
        self._identifiers |= plan.identifiers
        if plan.has_internal_bars:
            self._deferred.add(source.run.path)
        return change, plan.outcome

    def _remove_staged(self, context: Context, held: Run) -> None:
        for path in self._paths:
            with self._failing_alone(path):
                held.settle()
                source = self._source(context, path)
                for stream in _chosen(source, self._families):
                    with self._failing_alone(stream.name):
                        self._remove_from(source, stream, held)

    def _remove_from(self, source: Source, stream: Stream, held: Run) -> None:
        keep = self.report.kept.append
        files = removable(source, stream, keep)
        if not files:
            return
        absent = self.steps.run("verify", stream.name, partial(absent_rows, source, stream, files))
        verified: list[StagedFile] = []
        for file in files:
            if rows := absent[file.name]:
                keep(Omitted(file.entry.path, f"{rows:,} of its rows are not in the catalog"))
            elif self._staging.stat(file.entry.path) == file.entry:
                verified.append(file)
        if verified:
            with barring_undo(held, source.run.path):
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
            self.report.failures.append(Failure.of(path, error))

    def _name_the_unknown(self) -> None:
        """An identifier that no file holds is a mistake, unless an open file may yet bring it."""
        report = self.report
        unknown = [name for name in self._choices.identifiers if name not in self._identifiers]
        if not unknown or report.failures:
            return
        if report.waiting or not self._identifiers:
            report.notices += [f"No sealed file holds {name} yet." for name in unknown]
            return
        known = ", ".join(sorted(self._identifiers)[:IDENTIFIERS_SHOWN])
        report.failures = [
            Failure(name, f"no chosen file holds this identifier. They hold: {known}.")
            for name in unknown
        ]
        if not (report.promoted_files or report.removed):
            raise report.refusal()


def _holds_catalog(target: Store) -> bool:
    """A new directory becomes a catalog. Refuses a place where these rows would be misfiled."""
    require_migrated(target)
    present = set(target.directories())
    if not present and target.stat("") is not None:
        raise RefusedError(f"{target.uri} is a file. Give a catalog, or a new directory.")
    if DATA in present:
        refuse_legacy(target)
    if present.isdisjoint((DATA, STATE, *ENVIRONMENTS)) and present.intersection(BY_DIRECTORY):
        raise RefusedError(f"{target.uri} is inside a catalog. Give the directory above {DATA}/.")
    return not present.isdisjoint((DATA, STATE))


def _chosen(source: Source, families: Sequence[Family]) -> list[Stream]:
    return [stream for stream in source.run.streams if not families or stream.holds_any(families)]


def _batches(due: list[list[Due]]) -> Iterator[list[list[Due]]]:
    batch: list[list[Due]] = []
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
