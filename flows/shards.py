"""One shard of a job, as a flow."""

from functools import partial

from drydock.catalog.engine.shards import ShardReport, work_shard
from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.consolidate.job import consolidate_shard
from drydock.catalog.jobs.migrate.shards import migrate_shard
from drydock.catalog.storage.locations import open_store
from drydock.flows.job import job_flow
from drydock.flows.profiles import storage_options


@job_flow("shard", run_name="{title}")
def shard_flow(
    steps: Steps,
    catalog: str,
    permit: str,
    title: str,
    profile: str | None = None,
    source_profile: str | None = None,
) -> ShardReport:
    """Part of a migration or consolidation. Its parent run starts it: do not run it by hand.

    Args:
        catalog: The catalog that the parent run is changing.
        permit: Which of the parent's orders to carry out.
        title: What to call this run.
        profile: The catalog's storage profile.
        source_profile: The storage profile of a migration's source.
    """
    source_options = storage_options(source_profile)
    return work_shard(
        open_store(catalog, storage_options(profile)),
        permit,
        {
            "migrate": partial(migrate_shard, source_options=source_options, steps=steps),
            "consolidate": partial(consolidate_shard, steps=steps),
        },
    )
