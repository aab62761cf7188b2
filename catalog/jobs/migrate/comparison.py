"""`verify`: a source catalog held against its migration, at any time afterwards.

The source is converted again. A file that is still as migrated is compared value by value, in
order. Rows that have since been cut into other files are compared by checksum, ties in order.
Either way the destination must also match checksums taken before conversion.
"""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.engine.merge import PRECISION_KEYS
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DrydockError, RefusedError, VerificationError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import labels_of, ts_init
from drydock.catalog.formats.families import DATA, Precision
from drydock.catalog.formats.intervals import Interval, coverage_of, missing, union
from drydock.catalog.formats.reader import read_footer, read_tables
from drydock.catalog.formats.spool import Workspace, temporary_workspace
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.formats.verification import cross_read
from drydock.catalog.formats.verification import verify as verify_stored
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate import stages
from drydock.catalog.jobs.migrate.arrivals import revisited_spans
from drydock.catalog.jobs.migrate.destination import recorded_choices
from drydock.catalog.jobs.migrate.options import VerifyOptions
from drydock.catalog.jobs.migrate.plan import (
    SHARED_TASK_FILES,
    FileSet,
    Planned,
    Target,
    plan_files,
    task_groups,
    units,
)
from drydock.catalog.jobs.migrate.preflight import refuse_strays, without_instrument
from drydock.catalog.jobs.migrate.receipts import Receipts
from drydock.catalog.jobs.migrate.report import MigrationReport, UpdateReport, VerificationReport
from drydock.catalog.jobs.migrate.survey import survey
from drydock.catalog.journal.records import commits
from drydock.catalog.journal.view import visible_files
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.legacy.supplied import RELABEL
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

Labels = tuple[tuple[str, str], ...]


@verb("verify", VerifyOptions)
def verify(options: VerifyOptions) -> VerificationReport:
    """Compare a migrated catalog with its source.

    Values, identities, timestamps and coverage are compared. Neither catalog is changed.
    """
    (old, new), steps = options.stores, options.steps
    steps.begin(new)
    if old.overlaps(new):
        raise RefusedError(f"{new.uri} overlaps {old.uri}. Give a catalog and its migration.")
    if not (files := visible_files(new, DATA)):
        raise RefusedError(f"{new.uri} holds no catalog. Check the destination's path.")
    choices = recorded_choices(new)
    choices = replace(choices, exclude=[*choices.exclude, *options.excluded])
    # 0.1.0 relabelled without being asked, and recorded no choice.
    choices = replace(choices, off_step=choices.off_step or RELABEL)
    found = steps.run("preflight", old.uri, partial(survey, old, choices))
    planned = plan_files(found, choices)
    refuse_strays(old, found, planned)
    receipts = Receipts(new)
    known = receipts.sources
    gained = _gained(receipts, planned, files)
    work = units([file for file in planned if file.source.entry.path not in gained])
    report = VerificationReport(catalog=new.uri, source=old.uri, failures=found.problems)
    report.skipped, report.unmigrated = found.skipped, found.unmigrated
    report.without_instrument = without_instrument(planned, found.instruments)
    report.new_files = sorted(gained)
    steps.expect(stages.rows_in(work), "rows")

    with temporary_workspace() as workspace:
        comparison = _Comparison(old, new, found.instruments, workspace, work, files)

        def compare(group: list[FileSet]) -> list[_Outcome]:
            outcomes = steps.run(
                "verify",
                stages.name_of(group),
                lambda: list(ordered_map(comparison.compare, group, min(len(group), at_once))),
            )
            steps.advance(stages.rows_in(group))
            return outcomes

        # On a remote store, files taken one by one would spend their time waiting.
        at_once = max(old.concurrency, new.concurrency)
        files_per_task = SHARED_TASK_FILES if at_once > 1 else None
        groups = ordered_map(compare, task_groups(work, files_per_task), options.workers)
        comparison.conclude((outcome for group in groups for outcome in group), report)
    report.failures += comparison.coverage_failures()
    if gained:
        growth = f"by {len(gained):,} files of {sum(gained.values()):,} rows, since it was migrated"
        state = "has also grown, {}" if report.failures else "has only grown, {}. All else matches"
        cause = f"it {state.format(growth)}. To add them, run drydock migrate with --update."
        report.failures.append(Failure(old.uri, cause))
    elif report.failures and known and any(it.source.entry not in known for it in planned):
        return report.checked(
            "The source has files that were never migrated. If it is still being written, "
            "run drydock migrate with --update, and verify again."
        )
    return report.checked()


def _gained(
    receipts: Receipts, planned: Sequence[Planned], files: Sequence[Entry]
) -> dict[str, int]:
    """The rows of each file that the source has gained, and whose span the destination lacks.

    If any of them reaches into time that was received, the source was rearranged, and its new
    files may hold migrated rows.
    """
    migrated = {entry.path for entry in receipts.sources}
    new = [file for file in planned if file.source.entry.path not in migrated]
    if not migrated or revisited_spans(new, receipts):
        return {}
    spans = ((entry.directory, coverage_of(entry.path)) for entry in files)
    covered = _by_directory(Target(directory, span) for directory, span in spans if span)
    return {
        file.source.entry.path: file.source.rows
        for file in new
        if any(missing(span, covered.get(path, [])) for path, span in file.targets.values())
    }


@dataclass
class _Moved:
    """Rows that no one file holds as they were migrated."""

    unit: FileSet
    output: int
    directory: str
    labels: Labels
    expected: Checksums
    place: tuple[Interval, Interval]
    """The span of the rows, then their coverage: the order in which files are merged."""

    relabelled: bool
    """Whether off-step values widened the label of their file."""


@dataclass
class _Outcome:
    tally: Tally = field(default_factory=Tally)
    failures: list[Failure] = field(default_factory=list)
    matched: list[Entry] = field(default_factory=list)
    elsewhere: list[_Moved] = field(default_factory=list)


class _Comparison:
    def __init__(
        self,
        old: Store,
        new: Store,
        instruments: Instruments,
        workspace: Workspace,
        work: list[FileSet],
        files: list[Entry],
    ) -> None:
        self.old, self.new, self.instruments, self.workspace = old, new, instruments, workspace
        self.files = files
        self.named: dict[Target, list[Entry]] = defaultdict(list)
        for entry in files:
            if coverage := coverage_of(entry.path):
                self.named[Target(entry.directory, coverage)].append(entry)
        self.covered = _by_directory(
            target for unit in work for file in unit for target in file.targets.values()
        )
        self.later_jobs = sorted({commit.job for commit in commits(new)} - {MigrationReport.job})
        self.next_step = "Keep both catalogs, and migrate the source again into a new directory."
        if self.later_jobs:
            self.next_step = (
                f"Keep both catalogs. Later runs ({', '.join(self.later_jobs)}) may explain it: "
                f"see drydock history {shlex.quote(new.uri)}"
            )

    def compare(self, unit: FileSet) -> _Outcome:
        try:
            converted = stages.convert(unit, self.old, self.instruments, self.workspace)
        except DrydockError as error:
            return _Outcome(failures=[Failure.of(stages.name_of([unit]), error)])
        outcome = _Outcome(converted.tally)
        for index, output in enumerate(converted.outputs):
            (draft,) = output.drafts
            candidates = self.named.get(Target(draft.directory, draft.coverage), [])
            entry = next((e for e in candidates if self._resembles(e, draft)), None)
            if entry is None:
                key = draft.directory, _labels(draft.schema)
                place = draft.rows.span or draft.coverage, draft.coverage
                stated = {file.source.origin.precision for file in unit if file.source.origin}
                relabelled = draft.rows.rows > 0 and Precision.of(draft.schema) not in stated
                rows = _Moved(unit, index, *key, output.expected, place, relabelled)
                outcome.elsewhere.append(rows)
                continue
            outcome.matched.append(entry)
            try:
                with self.new.open(entry) as file:
                    output.expected.require_exactly(verify_stored(draft, file))
            except DrydockError as error:
                outcome.failures.append(self._difference(entry.path, error))
        return outcome

    def _resembles(self, entry: Entry, draft: Draft) -> bool:
        if not entry.size or not draft.rows.rows:
            return False  # Coverage is compared by name.
        try:
            footer = read_footer(self.new, entry)
        except DrydockError:
            return True  # So that the comparison reports it.
        same_labels = _labels(footer.schema) == _labels(draft.schema)
        return same_labels and footer.rows == draft.rows.rows

    def conclude(self, outcomes: Iterable[_Outcome], report: VerificationReport) -> None:
        tally, matched = Tally(), set()
        expected: dict[tuple[str, Labels], Checksums] = defaultdict(Checksums)
        moved: dict[tuple[str, Labels], list[_Moved]] = defaultdict(list)
        outcomes = list(outcomes)
        # Once the source has joined such a file to others, it widens rows that came without it.
        widened = {it.directory for one in outcomes for it in one.elsewhere if it.relabelled}
        blurred = widened if UpdateReport.job in self.later_jobs else set()

        def series(directory: str, labels: Labels) -> tuple[str, Labels]:
            plain = tuple(it for it in labels if it[0].encode() not in PRECISION_KEYS)
            return directory, plain if directory in blurred else labels

        for outcome in outcomes:
            tally.include(outcome.tally)
            report.failures += outcome.failures
            matched.update(outcome.matched)
            for rows in outcome.elsewhere:
                expected[key := series(rows.directory, rows.labels)].include(rows.expected)
                moved[key].append(rows)
        report.source_files = tally.counts["migrated_files"]
        report.source_rows = tally.counts["migrated_rows"]
        report.alterations = tally.listed()

        held: dict[tuple[str, Labels], Checksums] = defaultdict(Checksums)
        holders: dict[tuple[str, Labels], list[Entry]] = defaultdict(list)
        for entry in self.files:
            if entry.size and entry not in matched:
                try:
                    footer = read_footer(self.new, entry)
                    key = series(entry.directory, _labels(footer.schema))
                    holders[key].append(entry)
                    found = Checksums.of(self._migrated(entry))
                    held[key].include(found)
                    report.later_rows += footer.rows - found.rows
                except (DrydockError, KeyError) as error:
                    report.failures.append(self._difference(entry.path, error))
        for key in sorted({*expected, *held}):
            report.checksummed_rows += expected[key].rows
            try:
                expected[key].require_in(held[key])
                if not expected[key].same_order(held[key]):
                    self._require_tie_order(moved[key], holders[key], held[key].rows)
            except VerificationError as error:
                path = holders[key][0].path if len(holders[key]) == 1 else key[0]
                labelled = ", ".join(f"{name} {value}" for name, value in key[1])
                report.failures.append(
                    Failure(path, f"{error.cause} ({labelled}). {self.next_step}")
                )

    def _require_tie_order(self, moved: list[_Moved], holders: list[Entry], rows: int) -> None:
        def again(source: _Moved) -> Iterator[pa.Table]:
            converted = stages.convert(source.unit, self.old, self.instruments, self.workspace)
            yield from converted.outputs[source.output].drafts[0].rows

        sources = [again(source) for source in sorted(moved, key=lambda source: source.place)]
        require_tie_order(sources, [*map(self._migrated, holders)], rows, self.workspace)

    def _migrated(self, entry: Entry) -> Iterator[pa.Table]:
        """A file's rows, without those that later runs added outside the source's coverage."""
        starts, ends = np.array([(-1, -1), *self.covered.get(entry.directory, [])]).T
        for table in cross_read(self.new, entry, read_tables(self.new, entry), self.workspace):
            times = ts_init(table)
            covered = times <= ends[starts.searchsorted(times, "right") - 1]
            yield table.filter(covered) if self.later_jobs else table

    def coverage_failures(self) -> list[Failure]:
        """Later runs close gaps and add rows, so after one the destination may cover more."""
        now, failures = _by_directory(self.named), []
        for directory in sorted({*self.covered, *now}):
            old, new = self.covered.get(directory, []), now.get(directory, [])
            sides = {"source": (old, new)} | (
                {} if self.later_jobs else {"destination": (new, old)}
            )
            for side, (ours, theirs) in sides.items() if old != new else ():
                if gap := next((gap for span in ours for gap in missing(span, theirs)), None):
                    cause = f"only the {side} covers {gap}"
                    failures.append(Failure(directory, f"{cause}. {self.next_step}"))
        return failures

    def _difference(self, path: str, error: DrydockError | KeyError) -> Failure:
        if isinstance(error, VerificationError):
            return Failure(path, f"{error.cause}. {self.next_step}")
        if isinstance(error, KeyError):
            return Failure(path, f"it has no ts_init column. {self.next_step}")
        return Failure.of(path, error)


def _labels(schema: pa.Schema) -> Labels:
    return tuple(sorted(labels_of(schema).items()))


def _by_directory(targets: Iterable[Target]) -> dict[str, list[Interval]]:
    spans = defaultdict(list)
    for directory, coverage in targets:
        spans[directory].append(coverage)
    return {directory: union(coverages) for directory, coverages in spans.items()}
