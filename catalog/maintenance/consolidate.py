"""Consolidation: one file for each period of each directory, as far as gaps and labels allow."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise

from drydock.catalog.changes.journal import commits
from drydock.catalog.changes.permits import Record
from drydock.catalog.changes.run import Run
from drydock.catalog.changes.shards import Assignment, Pool, ShardReport, run_shards, split
from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.formats.instants import DAY, Instant, parse_duration
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    hull,
    overlapping,
    union,
)
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.maintenance.duplicates import sift
from drydock.catalog.maintenance.finished import Finished
from drydock.catalog.maintenance.job import Job, Scope, maintaining
from drydock.catalog.maintenance.merge import merge, span_of
from drydock.catalog.maintenance.periods import WHOLE, by_period, periods_of
from drydock.catalog.maintenance.report import MaintenanceReport
from drydock.catalog.maintenance.rewrite import Rewrite
from drydock.catalog.maintenance.site import Site, Work
from drydock.catalog.maintenance.sources import read_contents
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.selection import Directory, Names, listed
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry, Store

Files = dict[Entry, Interval]
"""With the coverage of each, in that order."""

GROUPS_AT_ONCE = 2


@dataclass(kw_only=True)
class ConsolidationReport(MaintenanceReport):
    job = "consolidate"

    def figures(self) -> dict[str, str | int]:
        closed = sum(len(change.covered) for change in self.directories.values())
        return super().figures() | {"Gaps closed": closed}


@dataclass(frozen=True)
class Policy:
    """How to consolidate, in nanoseconds."""

    period: int = DAY
    max_gap: int | None = None
    bounds: Interval = ALL_TIME
    ensure_contiguous_files: bool = False
    deduplicate: bool = False

    before: int = WHOLE
    """Files that reach this instant are left alone."""

    @classmethod
    def of(
        cls,
        period: int | str = "1d",
        max_gap: int | str | None = None,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        ensure_contiguous_files: bool = False,
        deduplicate: bool = False,
        skip_current: bool = False,
    ) -> Policy:
        """From a user's words. With the period `all`, the current period is the UTC day."""
        length = WHOLE if period == "all" else min(parse_duration(period), WHOLE)
        if not length:
            raise RefusedError("The period cannot be zero. Give one such as 1d, or all.")
        now = time.time_ns()
        return cls(
            length,
            None if max_gap is None else parse_duration(max_gap),
            Interval.between(start, end),
            ensure_contiguous_files,
            deduplicate,
            now - now % (DAY if length == WHOLE else length) if skip_current else WHOLE,
        )

    def takes(self, coverage: Interval) -> bool:
        within = self.bounds.covers if self.period == WHOLE else self.bounds.intersects
        return coverage.end < self.before and within(coverage)

    def finished(self, store: Store, directory: str) -> Finished:
        return Finished(store, directory, f"{self.period} {self.max_gap}")


def consolidate(
    catalog: Location,
    options: StorageOptions = None,
    *,
    period: int | str = "1d",
    types: Names = None,
    identifiers: Names = None,
    start: Instant | None = None,
    end: Instant | None = None,
    max_gap: int | str | None = None,
    ensure_contiguous_files: bool = False,
    deduplicate: bool = False,
    skip_current: bool = False,
    workers: int = 1,
    dry_run: bool = False,
    pool: Pool | None = None,
    steps: Steps = DIRECT,
) -> ConsolidationReport:
    """Merge and split files so that each `period` has one. `all` makes one for each directory.

    `skip_current` leaves alone the period that contains now, which a writer may still be filling.
    """
    policy = Policy.of(
        period,
        max_gap,
        start,
        end,
        ensure_contiguous_files=ensure_contiguous_files,
        deduplicate=deduplicate,
        skip_current=skip_current,
    )
    if workers < 1:
        raise RefusedError("--workers must be at least 1.")
    store = open_store(catalog, options)
    report = ConsolidationReport(catalog=store.uri, dry_run=dry_run)
    scope = Scope(listed(types), listed(identifiers), policy.bounds)
    with maintaining(store, scope, report, steps) as job:
        due = steps.run("plan", store.uri, lambda: with_work(store, job.select(), policy))
        if pool and not dry_run:
            _in_shards(job, pool, due, policy, workers)
        else:
            job.each(due, partial(_consolidate, policy), workers)
    return report.checked()


def with_work(store: Store, directories: Sequence[Directory], policy: Policy) -> list[Directory]:
    """The directories that consolidation may change or refuse. No data file is read."""

    def is_due(directory: Directory) -> bool:
        named = {entry: coverage_of(entry.path) for entry in directory.selected}
        if None in named.values():
            return True
        files = _taken(named.items(), policy)
        if policy.ensure_contiguous_files and _break_in(files):
            return True
        if not (groups := _untidy(files, policy.period)):
            return False
        finished = policy.finished(store, directory.path)
        return any(group not in finished for group in groups)

    verdicts = ordered_map(is_due, directories, store.concurrency)
    return [directory for directory, due in zip(directories, verdicts, strict=True) if due]


def consolidate_directories(
    run: Run,
    paths: Sequence[str],
    policy: Policy,
    identifiers: Names = None,
    workers: int = 1,
    steps: Steps = DIRECT,
) -> ConsolidationReport:
    """A share of a consolidation, under a run that the caller holds. Failures are not raised."""
    report = ConsolidationReport(catalog=run.store.uri)
    scope = Scope((), listed(identifiers), policy.bounds)
    directories = (scope.directory(run.store, path) for path in paths)
    job = Job(run.store, run.workspace, run, scope, report, steps)
    job.each(
        with_work(run.store, list(directories), policy), partial(_consolidate, policy), workers
    )
    return report


def consolidate_shard(run: Run, work: Record, steps: Steps) -> ShardReport:
    policy = Policy(**work["policy"] | {"bounds": Interval(*work["policy"]["bounds"])})
    done = consolidate_directories(
        run, work["directories"], policy, work["identifiers"], work["workers"], steps
    )
    # The parent reads the commits, and the notices in them, from the journal.
    journalled = {notice for commit in run.committed for notice in commit.details["notices"]}
    notices = [notice for notice in done.notices if notice not in journalled]
    return ShardReport(catalog=done.catalog, failures=done.failures, notices=notices)


def _in_shards(job: Job, pool: Pool, due: list[Directory], policy: Policy, workers: int) -> None:
    assert job.run is not None
    common = {"policy": asdict(policy), "identifiers": job.scope.identifiers, "workers": workers}
    sizes = {directory.path: sum(entry.size for entry in directory.selected) for directory in due}
    assignments = [
        Assignment({**common, "directories": share}, len(share))
        for share in split(sizes, pool.shards)
    ]
    job.steps.expect(len(due), "directories")
    for shard in run_shards(job.run, pool, assignments, job.steps):
        job.report.failures += shard.failures
        job.report.notices += shard.notices
    for commit in commits(job.store, run=job.run.id):
        job.report.count(commit.added, len(commit.retired), commit.details)
        job.report.run_id = job.run.id


def _consolidate(policy: Policy, site: Site) -> None:
    directory = site.directory
    files = _taken(((entry, _coverage(site, entry)) for entry in directory.selected), policy)
    if policy.ensure_contiguous_files and (found := _break_in(files)):
        raise DrydockError(
            f"{found[0].name} and {found[1].name} are not contiguous. Backfill or repair the "
            "directory, or consolidate without --ensure-contiguous-files."
        )
    others = (coverage_of(entry.path) for entry in directory.files if entry not in files)
    walls = union(filter(None, others))
    finished = policy.finished(site.store, directory.path)
    groups = [group for group in _untidy(files, policy.period) if group not in finished]
    # Copies leave the directory to repair, so look for them before anything is committed.
    groups.sort(key=lambda group: not any(a.intersects(b) for a, b in pairwise(group.values())))

    def lay_out(group: Files) -> Work | None:
        return site.attempt(partial(_lay_out, site, group, policy, walls))

    results: set[Entry] = set()
    for group, work in zip(groups, ordered_map(lay_out, groups, GROUPS_AT_ONCE), strict=True):
        if work:
            site.submit(work)
            results |= group.keys() - set(work.retired)
            results |= {Entry(file.added.path, file.added.size, "") for file in work.added}
            for entry in work.retired:
                del files[entry]
    site.flush()
    if not site.dry_run:
        after = {entry: coverage_of(entry.path) for entry in (*files, *results)}
        remaining = _untidy(_taken(after.items(), policy), policy.period)
        present = {entry.name for entry in (*directory.files, *results)}
        finished.update((group for group in remaining if group.keys() <= results), present)


def _lay_out(site: Site, group: Files, policy: Policy, walls: Sequence[Interval]) -> Work:
    rewrite = Rewrite(site)

    def combine(drafts: Sequence[Draft]) -> Spool:
        sifted = sift(drafts, spare_seams=not policy.deduplicate)
        if sifted.copies.rows and not policy.deduplicate:
            raise DrydockError(
                f"overlapping files share {sifted.copies.rows:,} identical rows, from "
                f"{sifted.copies.span}. Mend the directory with drydock repair."
            )
        rewrite.drop(sifted.copies)
        rewrite.work.notices += sifted.notices()
        return sifted.kept

    def merged() -> Iterator[list[Draft]]:
        overlaps = any(a.intersects(b) for a, b in pairwise(group.values()))
        drafts = rewrite.read(group, compared=overlaps)
        for cluster in overlapping(drafts, lambda draft: draft.coverage):
            yield merge(sorted(cluster, key=span_of), combine) if len(cluster) > 1 else cluster

    within = list(filter(hull(group.values()).intersects, walls))
    return rewrite.finish(by_period(merged(), policy.period, policy.max_gap, within))


def _coverage(site: Site, entry: Entry) -> Interval | None:
    """A file with no interval in its name is named from its rows."""
    return coverage_of(entry.path) or site.attempt(lambda: read_contents(site.store, entry).span)


def _taken(files: Iterable[tuple[Entry, Interval | None]], policy: Policy) -> Files:
    taken = [(entry, span) for entry, span in files if span and policy.takes(span)]
    return dict(sorted(taken, key=lambda file: file[1]))


def _break_in(files: Files) -> tuple[Entry, Entry] | None:
    return next(((a, b) for a, b in pairwise(files) if files[a].end + 1 != files[b].start), None)


def _untidy(files: Files, period: int) -> list[Files]:
    """Groups of files that share periods, other than a lone file that keeps to one."""

    def reach(file: tuple[Entry, Interval]) -> Interval:
        entry, (start, end) = file
        # A zero-byte file is folded into a neighbour, which may lie in the next period.
        return periods_of(file[1] if entry.size else Interval(max(start - 1, 0), end + 1), period)

    def is_tidy(entry: Entry, span: Interval) -> bool:
        in_one = span.start // period == span.end // period
        return not entry.size or (in_one and coverage_of(entry.path) == span)

    groups = overlapping(sorted(files.items(), key=lambda file: reach(file).start), reach)
    untidy = (group for group in groups if len(group) > 1 or not is_tidy(*group[0]))
    return [dict(sorted(group, key=lambda file: file[1])) for group in untidy]
