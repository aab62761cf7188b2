"""Consolidation: one file for each period of each directory, as far as gaps and labels allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated, Self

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
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.instants import Duration
from drydock.catalog.formats.intervals import (
    Interval,
    coverage_of,
    hull,
    overlapping,
    union,
)
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.consolidate.periods import by_period
from drydock.catalog.jobs.consolidate.policy import (
    Files,
    Policy,
    break_in,
    taken_files,
    untidy_groups,
    with_work,
)
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.permits import Record
from drydock.catalog.parallel import ordered_map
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
    Duration, Option("A duration such as 1h or 1d, counted from the epoch, or all.", "D", form=str)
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
    period: Period = "1d"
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

    def due(self, directories: list[Directory]) -> list[Directory]:
        return with_work(self.store, directories, self._policy)

    def edit(self, attempt: Attempt, directory: Directory) -> Iterator[Change]:
        policy = self._policy
        named = ((entry, _coverage(attempt, entry)) for entry in directory.selected)
        files = taken_files(named, policy)
        if policy.ensure_contiguous_files and (found := break_in(files)):
            raise DrydockError(
                f"{found[0].name} and {found[1].name} are not contiguous. Backfill or repair the "
                "directory, or consolidate without --ensure-contiguous-files."
            )
        others = (coverage_of(entry.path) for entry in directory.files if entry not in files)
        walls = union(filter(None, others))
        finished = policy.finished(self.store, directory.path)
        groups = [group for group in untidy_groups(files, policy.period) if group not in finished]
        # Copies leave the directory to repair, so look for them before anything is committed.
        groups.sort(key=lambda group: not _overlaps(group))

        def lay_out(group: Files) -> Change | None:
            return attempt.alone(partial(_lay_out, attempt.edit(directory), group, policy, walls))

        results: set[Entry] = set()
        for group, change in zip(groups, ordered_map(lay_out, groups, GROUPS_AT_ONCE), strict=True):
            if change:
                yield change
                results |= group.keys() - set(change.retired)
                results |= {Entry(file.added.path, file.added.size, "") for file in change.added}
                for entry in change.retired:
                    del files[entry]
        after = {entry: coverage_of(entry.path) for entry in (*files, *results)}
        remaining = untidy_groups(taken_files(after.items(), policy), policy.period)
        present = {entry.name for entry in (*directory.files, *results)}
        settled = [group for group in remaining if group.keys() <= results]
        attempt.afterwards.append(partial(finished.update, settled, present))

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
        due = self.due(list(map(self.directory, work["directories"])))
        self.steps.expect(len(due), "directories")
        return due


def _lay_out(
    edit: DirectoryEdit, group: Files, policy: Policy, walls: Sequence[Interval]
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

    def merged() -> Iterator[list[Draft]]:
        drafts = edit.read(group, compared=_overlaps(group))
        for cluster in overlapping(drafts, lambda draft: draft.coverage):
            yield merge(sorted(cluster, key=span_of), combine) if len(cluster) > 1 else cluster

    within = list(filter(hull(group.values()).intersects, walls))
    return edit.finish(by_period(merged(), policy.period, policy.max_gap, within))


def _overlaps(group: Files) -> bool:
    return any(a.intersects(b) for a, b in pairwise(group.values()))


def _coverage(attempt: Attempt, entry: Entry) -> Interval | None:
    """A file with no interval in its name is named from its rows."""
    return coverage_of(entry.path) or attempt.alone(
        lambda: read_contents(attempt.store, entry).span
    )
