"""Migrating a catalog: preflight, then every file through the pipeline."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.shards import Pool
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.destination import (
    Progress,
    begin,
    recorded_choices,
    require_usable,
)
from drydock.catalog.jobs.migrate.pipeline import Pipeline
from drydock.catalog.jobs.migrate.plan import Planned, overlapping_directories, plan_files, units
from drydock.catalog.jobs.migrate.report import MigrationReport, Move
from drydock.catalog.jobs.migrate.shards import migrate_in_shards
from drydock.catalog.jobs.migrate.stages import planned_tally
from drydock.catalog.jobs.migrate.survey import survey
from drydock.catalog.journal.records import UNFINISHED_MIGRATION
from drydock.catalog.journal.run import changing
from drydock.catalog.legacy.alterations import Alterations, Altered, Tally
from drydock.catalog.legacy.context import Context
from drydock.catalog.storage.locations import Location, StorageOptions, open_source, open_store
from drydock.catalog.storage.store import Store


@dataclass
class Plan:
    files: list[Planned]
    context: Context


def migrate(
    source: Location,
    destination: Location,
    *,
    dry_run: bool = False,
    resume: bool = False,
    workers: int = 1,
    files_per_task: int | None = None,
    exclude: Sequence[str] = (),
    widen_coverage: bool = False,
    type_names: Mapping[str, str] | None = None,
    identities: Mapping[str, str] | None = None,
    precisions: Mapping[str, str] | None = None,
    pnl_currencies: Mapping[str, str] | None = None,
    source_options: StorageOptions = None,
    target_options: StorageOptions = None,
    pool: Pool | None = None,
    steps: Steps = DIRECT,
) -> MigrationReport:
    """Rewrite a catalog in the current format, checking every value. The source is only read.

    `type_names`, `identities`, `precisions` and `pnl_currencies` give, by a glob on the source's
    paths, what files do not say of themselves.
    """
    if workers < 1 or (files_per_task is not None and files_per_task < 1):
        raise RefusedError("--workers and --files-per-task must be at least 1.")
    old, new = open_source(source, source_options), open_store(destination, target_options)
    facts = (dict(given or {}) for given in (type_names, identities, precisions, pnl_currencies))
    choices = Choices(
        [exclude] if isinstance(exclude, str) else list(exclude), widen_coverage, *facts
    )
    if resume:
        choices = choices.following(recorded_choices(new))
    report = MigrationReport(catalog=new.uri, source=old.uri, dry_run=dry_run)
    plan = steps.run("preflight", old.uri, partial(preflight, old, new, choices, resume, report))
    if dry_run:
        report.count(_forecast(plan.files))
        report.notices += _columns_to_drop(plan.files)
        return report

    with changing(new, report.job, steps, migrating=True) as run:
        require_usable(old, new, resume)  # Another run may have begun while this one waited.
        done = _progress(old, new, choices, report)
        begin(old, new, choices)
        taken = {entry.path for entry in new.files("data")} if resume else set()
        pipeline = Pipeline(old, run, plan.context, steps, taken, done.tally)
        waiting = [file for file in plan.files if file.source.entry.path not in done.sources]
        if pool:
            migrate_in_shards(pipeline, pool, waiting, workers, files_per_task)
        else:
            pipeline.migrate(units(waiting), workers, files_per_task)
        if not pipeline.failures:
            run.lock.confirm()
            new.delete(UNFINISHED_MIGRATION)
    report.run_id, report.resumed_files = run.id, len(done.sources)
    report.count(pipeline.tally)
    report.notices += run.notices
    report.failures = sorted(pipeline.failures, key=str)
    if report.failures:
        report.notices.append(
            f"{new.uri} is incomplete. Deal with the failures, then run again with --resume."
        )
    again = shlex.join(["drydock", "migrate", old.uri, new.uri, "--resume"])
    return report.checked(f"Then, with the same options as before: {again}")


def preflight(
    old: Store, new: Store, choices: Choices, resume: bool, report: MigrationReport
) -> Plan:
    """Plan from listings and footers, or refuse with every problem listed. Writes nothing."""
    require_usable(old, new, resume)
    found = survey(old, choices)
    files = plan_files(found, choices)
    report.skipped, report.unmigrated = found.skipped, found.unmigrated
    report.failures = sorted(found.problems, key=str)
    if not files and not report.failures:
        reason = "it holds nothing that can be migrated. The report gives the reason for each file."
        report.failures = [Failure(old.uri, reason)]
    if report.failures:
        raise report.refusal()
    if resume:
        _progress(old, new, choices, report)
    moves = Counter(
        (file.source.entry.directory, target.directory)
        for file in files
        for target in file.targets.values()
    )
    report.directories = [Move(*directories, count) for directories, count in moves.items()]
    report.notices = [
        f"Files overlap in {directory}, as in the source, so Nautilus cannot add to it. "
        f"To merge them, run: drydock repair {new.uri}"
        for directory in overlapping_directories(files)
    ]
    return Plan(files, found.context)


def _progress(old: Store, new: Store, choices: Choices, report: MigrationReport) -> Progress:
    done = Progress.read(new)
    earlier = recorded_choices(new)
    other = "it was migrated with other options. Leave out the new ones, or use a new directory."
    report.failures = done.objections(old, new) + [
        Failure(path, other)
        for path in done.sources
        if choices.supplied(path) != earlier.supplied(path)
    ]
    if report.failures:
        raise report.refusal()
    return done


def _forecast(files: Sequence[Planned]) -> Tally:
    tally = Tally()
    for file in files:
        planned_tally(file, tally)
        source = file.source
        if source.origin and len(source.spans) == 1 and source.spans.keys() != file.targets.keys():
            detail = "{} to {}".format(*source.spans, *file.targets)
            tally.note(
                source.entry.directory, Alterations({(Altered.RENAMED, detail): source.rows})
            )
    return tally


def _columns_to_drop(files: Sequence[Planned]) -> list[str]:
    """A notice for each type. Only a real run can count the values that they hold."""
    unused: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        if (origin := file.source.origin) and file.source.rows:
            unused[origin.family.directory].update(origin.converter.unused)
    return [
        f"Columns that the current format of {directory} lacks will be dropped: "
        f"{', '.join(sorted(columns))}."
        for directory, columns in sorted(unused.items())
        if columns
    ]
