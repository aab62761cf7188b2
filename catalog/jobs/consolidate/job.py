"""Consolidation: one file for each period of each directory, as far as gaps and labels allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Annotated, Self

import numpy as np

from drydock.catalog.dataset.hours import MarketHours, own_calendar
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.directories import DirectoryJob
from drydock.catalog.engine.duplicates import sift
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.edit_report import EditReport
from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.engine.options import (
    DryRun,
    End,
    Option,
    SelectionOptions,
    Start,
    Text,
    plain_values,
    verb,
)
from drydock.catalog.engine.run import run
from drydock.catalog.engine.shards import Assignment, ShardableJob, Shards, split
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.instants import Duration
from drydock.catalog.formats.intervals import Interval, coverage_of, hull, overlapping, union
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.consolidate.gaps import GapRules
from drydock.catalog.jobs.consolidate.layout import by_period, cut
from drydock.catalog.jobs.consolidate.periods import Periods
from drydock.catalog.jobs.consolidate.policy import (
    AUTO,
    Files,
    Policy,
    break_in,
    taken_files,
    untidy_groups,
    with_work,
)
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.deletions import Spans, all_deleted_spans
from drydock.catalog.journal.permits import Record
from drydock.catalog.parallel import ordered_map
from drydock.catalog.steps import Steps
from drydock.catalog.storage.locations import StorageOptions
from drydock.catalog.storage.store import Entry, Store

GROUPS_AT_ONCE = 2


@dataclass(kw_only=True)
class ConsolidationReport(EditReport):
    job = "consolidate"

    def figures(self) -> dict[str, str | int]:
        closed = sum(len(change.covered) for change in self.directories.values())
        return super().figures() | {"Gaps closed": closed}


Period = Annotated[
    Duration,
    Option(
        "auto: a day, month or year, to suit each directory. Or a duration such as 1h, or all.",
        "D",
        form=str,
    ),
]
MaxGap = Annotated[
    Duration | None,
    Option(
        "The longest gap between files to close. By default it follows the data.", "D", form=Text
    ),
]


@dataclass(frozen=True)
class ConsolidateOptions(SelectionOptions):
    _: KW_ONLY
    period: Period = AUTO
    start: Start = None
    end: End = None
    max_gap: MaxGap = None
    ensure_contiguous_files: Annotated[
        bool, Option("Fail a directory whose names have a gap or an overlap.")
    ] = False
    deduplicate: Annotated[bool, Option("Drop rows that one file repeats from another.")] = False
    skip_current: Annotated[
        bool, Option("Leave alone the period that contains now, which may still be filling.")
    ] = False
    workers: Annotated[int, Option("How many directories to work on at a time.", "N", least=1)] = 1
    pool: Shards = None
    dry_run: DryRun = False


@verb("consolidate", ConsolidateOptions)
def consolidate(options: ConsolidateOptions) -> ConsolidationReport:
    """Merge and split files so that each period has one.

    Every value is checked. A long gap stays a boundary between files, so it can be backfilled.
    """
    return run(Consolidation(options), options.pool)


class Consolidation(
    DirectoryJob[ConsolidationReport], ShardableJob[Directory, ConsolidationReport]
):
    name = ConsolidationReport.job

    def __init__(self, options: ConsolidateOptions) -> None:
        self._options = options
        self._policy = Policy.of(
            options.period,
            options.max_gap,
            options.start,
            options.end,
            ensure_contiguous_files=options.ensure_contiguous_files,
            deduplicate=options.deduplicate,
            skip_current=options.skip_current,
        )
        report = ConsolidationReport(catalog=options.store.uri, dry_run=options.dry_run)
        super().__init__(options, report, self._policy.bounds, options.workers)
        self._calendar: str | None = None
        self._deleted: Spans = {}

    def due(self, directories: list[Directory]) -> list[Directory]:
        return self._due(directories, summarise=not self.report.dry_run)

    def _due(self, directories: list[Directory], *, summarise: bool) -> list[Directory]:
        self._calendar = own_calendar(self.store)
        if due := with_work(self.store, directories, self._policy, self._calendar):
            self._deleted = all_deleted_spans(self.store, summarise=summarise)
        return due

    def edit(self, attempt: Attempt, directory: Directory) -> Iterator[Change]:
        policy = self._policy
        named = ((entry, _coverage(attempt, entry)) for entry in directory.selected)
        files = taken_files(named, policy)
        if policy.ensure_contiguous_files and (found := break_in(files)):
            raise DrydockError(
                f"{found[0].name} and {found[1].name} are not contiguous. Backfill or repair the "
                "directory, or consolidate without --ensure-contiguous-files."
            )

        @cache
        def first_and_last_rows() -> list[Integers]:
            return [np.array(attempt.context.custody.spans(directory.files), np.int64).ravel()]

        def hours(identifier: str) -> MarketHours:
            venue = MarketHours(directory.family, identifier, self._calendar)
            return venue.with_bars(first_and_last_rows)

        gaps = GapRules(
            policy.max_gap,
            hours,
            covered=_covered(directory.files),
            walls=_covered(entry for entry in directory.files if entry not in files),
            deleted=self._deleted.get(directory.path, []),
        )
        finished = policy.finished(self.store, directory.path, self._calendar)
        periods = policy.periods(directory.files, finished)
        groups = [group for group in untidy_groups(files, periods) if group not in finished]
        # Copies leave the directory to repair, so look for them before anything is committed.
        groups.sort(key=lambda group: not _overlaps(group))

        def lay_out(group: Files) -> Change | None:
            edit = attempt.edit(directory)
            return attempt.alone(partial(_lay_out, edit, group, policy, periods, gaps))

        present, results, failed = set(directory.files), set[Entry](), set[Entry]()
        for group, change in zip(groups, ordered_map(lay_out, groups, GROUPS_AT_ONCE), strict=True):
            if change is None:
                failed.update(group)
                continue
            yield change
            added = {Entry(file.added.path, file.added.size, "") for file in change.added}
            results |= group.keys() - set(change.retired) | added
            present.difference_update(change.retired)
            present |= added
        after = ((it, coverage_of(it.path)) for it in present if it in files or it in results)
        remaining = map(set, untidy_groups(taken_files(after, policy), periods))
        settled = [group for group in remaining if group & results and not group & failed]
        # Merged files are smaller, which must not make the next run choose again.
        kept = periods.length if policy.periods(present) != periods else None
        attempt.afterwards.append(partial(finished.update, settled, present, kept))

    def shares(self, units: Iterable[Directory], shards: int) -> list[Assignment]:
        sizes = {unit.path: sum(entry.size for entry in unit.selected) for unit in units}
        common = {"options": plain_values(self._options)}
        return [Assignment({**common, "directories": it}, len(it)) for it in split(sizes, shards)]

    @classmethod
    def for_shard(
        cls, store: Store, work: Record, source_options: StorageOptions, steps: Steps
    ) -> Self:
        return cls(ConsolidateOptions(store, steps=steps, **work["options"]))

    def plan_share(self, context: Context, work: Record) -> list[Directory]:
        due = self._due(list(map(self.directory, work["directories"])), summarise=False)
        self.steps.expect(len(due), "directories")
        return due


def _lay_out(
    edit: DirectoryEdit, group: Files, policy: Policy, periods: Periods, gaps: GapRules
) -> Change:
    def combine(drafts: Sequence[Draft]) -> Spool:
        sifted = sift(drafts, spare_seams=not policy.deduplicate)
        if sifted.copies.rows and not policy.deduplicate:
            raise DrydockError(
                f"overlapping files share {sifted.copies.rows:,} identical rows, from "
                f"{sifted.copies.span}. Mend the directory with drydock repair."
            )
        edit.drop(sifted.copies)
        edit.notices += sifted.notices()
        return sifted.kept

    def parts() -> Iterator[Draft]:
        drafts = zip(group, edit.read(group, compared=_overlaps(group)), strict=True)
        for cluster in overlapping(drafts, lambda file: file[1].coverage):
            merged = sorted((draft for _, draft in cluster), key=span_of)
            merged = merge(merged, combine) if len(merged) > 1 else merged
            split = any(periods.splits(entry) for entry, _ in cluster)
            yield from cut(merged, periods) if split else merged

    walls = list(filter(hull(group.values()).intersects, gaps.walls))
    return edit.finish(by_period(parts(), periods, replace(gaps, walls=walls)))


def _covered(files: Iterable[Entry]) -> list[Interval]:
    return union(filter(None, (coverage_of(entry.path) for entry in files)))


def _overlaps(group: Files) -> bool:
    return any(a.intersects(b) for a, b in pairwise(group.values()))


def _coverage(attempt: Attempt, entry: Entry) -> Interval | None:
    """A file with no interval in its name is named from its rows."""
    return coverage_of(entry.path) or attempt.alone(
        lambda: read_contents(attempt.store, entry).span
    )
