"""A migration split among shards. Each destination directory belongs to one of them."""

from collections import Counter
from collections.abc import Sequence

from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.shards import Assignment, Pool, ShardReport, run_shards, split
from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.migrate.destination import Progress, recorded_choices, source_details
from drydock.catalog.jobs.migrate.pipeline import Pipeline
from drydock.catalog.jobs.migrate.plan import Planned, plan_files, units
from drydock.catalog.jobs.migrate.survey import survey
from drydock.catalog.journal.permits import Record
from drydock.catalog.journal.run import Run
from drydock.catalog.storage.locations import StorageOptions, open_source
from drydock.catalog.storage.store import Entry


def migrate_in_shards(
    pipeline: Pipeline,
    pool: Pool,
    files: Sequence[Planned],
    workers: int,
    files_per_task: int | None,
) -> None:
    """Leaves the pipeline's tally and failures as if it had migrated the files itself."""
    common = {"source": pipeline.source.uri, "workers": workers, "files_per_task": files_per_task}
    assignments = [
        Assignment(
            {**common, "sources": source_details(file.source.entry for file in share)},
            sum(file.source.rows for file in share),
        )
        for share in _shares(files, pool.shards)
    ]
    pipeline.steps.expect(sum(assignment.weight for assignment in assignments), "rows")
    for report in run_shards(pipeline.run, pool, assignments, pipeline.steps):
        pipeline.failures += report.failures
        pipeline.run.notices += report.notices

    # The journal, unlike the shards' reports, also has what lost attempts committed.
    done = Progress.read(pipeline.run.store)
    pipeline.tally = done.tally
    if not pipeline.failures:
        pipeline.failures = [
            Failure(path, "no shard migrated it. Run again with --resume.")
            for file in files
            if (path := file.source.entry.path) not in done.sources
        ]


def _shares(files: Sequence[Planned], shards: int) -> list[list[Planned]]:
    leaders: dict[str, str] = {}

    def leader(directory: str) -> str:
        while directory in leaders:
            directory = leaders[directory]
        return directory

    # A source with several identifiers ties their directories together.
    for file in files:
        first, *others = sorted({leader(target.directory) for target in file.targets.values()})
        leaders.update(dict.fromkeys(others, first))
    homes = [leader(min(file.targets.values()).directory) for file in files]
    weights: Counter[str] = Counter()
    for file, home in zip(files, homes, strict=True):
        weights[home] += file.source.entry.size
    return [
        [file for file, home in zip(files, homes, strict=True) if home in share]
        for share in map(set, split(weights, shards))
    ]


def migrate_shard(
    run: Run, work: Record, source_options: StorageOptions, steps: Steps
) -> ShardReport:
    old, new = open_source(work["source"], source_options), run.store
    choices = recorded_choices(new)
    # All of the source is surveyed, since a file's conversion can depend on other directories.
    found = steps.run("preflight", old.uri, lambda: survey(old, choices))
    done = Progress.read(new).sources
    ours = {Entry(**source) for source in work["sources"] if source["path"] not in done}
    files = [file for file in plan_files(found, choices) if file.source.entry in ours]
    pipeline = Pipeline(old, run, found.context, steps, {entry.path for entry in new.files("data")})
    pipeline.migrate(units(files), work["workers"], work["files_per_task"])
    unseen = (
        "a worker does not see it as the plan did. Check that every machine has the same source "
        f"at {old.uri} and that nothing is writing to it, then run again with --resume."
    )
    missing = ours - {file.source.entry for file in files}
    failures = [*pipeline.failures, *(Failure(entry.path, unseen) for entry in missing)]
    return ShardReport(catalog=new.uri, failures=failures)
