"""One shard of a job, as a flow."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.engine.options import CatalogOptions, Credentials, Option, verb
from drydock.catalog.engine.run import run_shard
from drydock.catalog.engine.shards import ShardReport
from drydock.catalog.jobs.consolidate.job import Consolidation
from drydock.catalog.storage.locations import StorageOptions
from drydock.flows.job import job_flow
from drydock.flows.migrate import MigrationInTasks


@dataclass(frozen=True)
class ShardOptions(CatalogOptions):
    permit: Annotated[str, Option("Which of the parent's orders to carry out.")]
    title: Annotated[str, Option("What to call this run.")]
    _: KW_ONLY
    source_options: Annotated[
        StorageOptions, Credentials("a migration's source", profile="source_profile")
    ] = field(default=None, repr=False)


@verb("shard", ShardOptions)
def shard(options: ShardOptions) -> ShardReport:
    """Part of a migration or consolidation. Its parent run starts it: do not run it by hand."""
    jobs = (MigrationInTasks, Consolidation)
    return run_shard(jobs, options.store, options.permit, options.source_options, options.steps)


shard_flow = job_flow(shard, __name__, "{title}")
