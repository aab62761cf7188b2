"""Consolidation: one file for each period of each directory, as far as gaps and labels allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import pairwise

from drydock.catalog.dataset.selection import Directory, Names, chosen
from drydock.catalog.engine.directories import Job, Scope, maintaining
from drydock.catalog.engine.duplicates import sift
from drydock.catalog.engine.edit import Rewrite
from drydock.catalog.engine.edit_report import MaintenanceReport
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.engine.shards import Assignment, Pool, ShardReport, run_shards, split
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.formats.instants import Duration, Instant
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
from drydock.catalog.journal.permits import Record
from drydock.catalog.journal.records import commits
from drydock.catalog.journal.run import Run
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry

GROUPS_AT_ONCE = 2


@dataclass(kw_only=True)
class ConsolidationReport(MaintenanceReport):
    job = "consolidate"

    def figures(self) -> dict[str, str | int]:
        closed = sum(len(change.covered) for change in self.directories.values())
        return super().figures() | {"Gaps closed": closed}


def consolidate(
    catalog: Location,
    options: StorageOptions = None,
    *,
    period: Duration = "1d",
    types: Names = None,
    identifiers: Names = None,
    start: Instant | None = None,
    end: Instant | None = None,
    max_gap: Duration | None = None,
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
    scope = Scope(chosen(types), chosen(identifiers), policy.bounds)
    with maintaining(store, scope, report, steps) as job:
        due = steps.run("plan", store.uri, lambda: with_work(store, job.select(), policy))
        if pool and not dry_run:
            _in_shards(job, pool, due, policy, workers)
        else:
            job.each(due, partial(_consolidate, policy), workers)
    return report.checked()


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
    scope = Scope(None, chosen(identifiers), policy.bounds)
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
    files = taken_files(((entry, _coverage(site, entry)) for entry in directory.selected), policy)
    if policy.ensure_contiguous_files and (found := break_in(files)):
        raise DrydockError(
            f"{found[0].name} and {found[1].name} are not contiguous. Backfill or repair the "
            "directory, or consolidate without --ensure-contiguous-files."
        )
    others = (coverage_of(entry.path) for entry in directory.files if entry not in files)
    walls = union(filter(None, others))
    finished = policy.finished(site.store, directory.path)
    groups = [group for group in untidy_groups(files, policy.period) if group not in finished]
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
        remaining = untidy_groups(taken_files(after.items(), policy), policy.period)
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
