"""Planning a migration from listings and footers, or refusing it with every problem listed."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.engine.report import Failure
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.identifiers import instrument_of
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.destination import OTHER_OPTIONS, Progress, recorded_choices
from drydock.catalog.jobs.migrate.plan import Planned, overlapping_directories, plan_files
from drydock.catalog.jobs.migrate.report import Merge, MigrationReport, Move
from drydock.catalog.jobs.migrate.stages import convert, note_merge, planned_tally
from drydock.catalog.jobs.migrate.strays import merges, strays
from drydock.catalog.jobs.migrate.survey import Survey, survey
from drydock.catalog.legacy.alterations import Alterations, Altered, Tally
from drydock.catalog.legacy.kept import KEPT
from drydock.catalog.storage.store import Store


@dataclass
class MigrationPlan:
    files: list[Planned]
    instruments: Instruments


def preflight(
    old: Store, new: Store, choices: Choices, resume: bool, report: MigrationReport
) -> MigrationPlan:
    """Plan from listings and footers, or refuse with every problem listed. Writes nothing."""
    found = survey(old, choices)
    files = plan_files(found, choices)
    report.merges = refuse_strays(old, found, files)
    report.skipped, report.unmigrated = found.skipped, found.unmigrated
    report.failures = sorted(found.problems, key=str)
    if not files and not report.failures:
        reason = "it holds nothing that can be migrated. The report gives the reason for each file."
        report.failures = [Failure(old.uri, reason)]
    if report.failures:
        raise report.refusal()
    if resume:
        earlier_progress(old, new, choices, report)
    moves = Counter(
        (file.source.entry.directory, target.directory)
        for file in files
        for target in file.targets.values()
    )
    report.directories = [Move(*directories, count) for directories, count in moves.items()]
    report.without_instrument = without_instrument(files, found.instruments)
    report.notices = [
        f"Files overlap in {directory}, as in the source, so Nautilus cannot add to it. "
        f"To merge them, run: drydock repair {shlex.quote(new.uri)}"
        for directory in overlapping_directories(files)
    ]
    return MigrationPlan(files, found.instruments)


def refuse_strays(old: Store, found: Survey, files: Sequence[Planned]) -> list[Merge]:
    """Adds copies and backups to the survey's problems. Returns the merges of the other files."""
    named = strays(files)
    paths = {stray.path for stray in named}
    with temporary_workspace() as workspace:

        def drafts(file: Planned) -> list[Draft]:
            outputs = convert([file], old, found.instruments, workspace).outputs
            return [draft for output in outputs for draft in output.drafts]

        merged, repeats = merges([f for f in files if f.source.entry.path not in paths], drafts)
    found.problems += named + repeats
    return merged


def without_instrument(files: Sequence[Planned], instruments: Instruments) -> list[str]:
    """The series of market data that a backtest cannot use until their instrument is defined."""
    series = {
        (origin.family, identifier)
        for file in files
        if (origin := file.source.origin) and origin.family.kind is Kind.MARKET_DATA
        for identifier in filter(None, file.targets)
    }
    return sorted(
        f"{family.directory} {name}"
        for family, name in series
        if not instruments.get(instrument_of(name))
    )


def earlier_progress(old: Store, new: Store, choices: Choices, report: MigrationReport) -> Progress:
    done = Progress.read(new)
    earlier = recorded_choices(new)
    earlier = replace(earlier, off_step=earlier.off_step or choices.off_step)
    report.failures = done.objections(old, new) + [
        Failure(path, OTHER_OPTIONS)
        for path in done.sources
        if choices.supplied(path) != earlier.supplied(path)
    ]
    if report.failures:
        raise report.refusal()
    return done


def forecast(files: Sequence[Planned], merged: Sequence[Merge]) -> Tally:
    tally = Tally()
    for merge in merged:
        note_merge(merge.destination, len(merge.sources), tally)
    for file in files:
        planned_tally(file, tally)
        source = file.source
        if source.origin and len(source.spans) == 1 and source.spans.keys() != file.targets.keys():
            detail = "{} to {}".format(*source.spans, *file.targets)
            tally.note(
                source.entry.directory, Alterations({(Altered.RENAMED, detail): source.rows})
            )
    return tally


def columns_to_keep(files: Sequence[Planned]) -> list[str]:
    """A notice for each type. Only a real run can count the values that they hold."""
    unused: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        if (origin := file.source.origin) and file.source.rows:
            unused[origin.family.directory].update(origin.converter.unused)
    return [
        f"Columns that the current format of {directory} lacks will be kept under {KEPT}: "
        f"{', '.join(sorted(columns))}."
        for directory, columns in sorted(unused.items())
        if columns
    ]
