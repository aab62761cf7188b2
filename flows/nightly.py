"""A catalog's scheduled upkeep."""

from drydock.catalog.engine.report import Failure, despite_failures
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DrydockError
from drydock.catalog.jobs.consolidate.job import ConsolidationReport, consolidate
from drydock.catalog.jobs.vacuum import RETENTION, vacuum
from drydock.catalog.journal.records import TRASH
from drydock.flows.artifacts import publish_report
from drydock.flows.job import job_flow
from drydock.flows.pool import pool_for
from drydock.flows.profiles import storage_options


@job_flow("nightly")
def nightly_flow(
    steps: Steps,
    catalog: str,
    period: str = "1d",
    max_gap: str | None = None,
    retention: str = RETENTION,
    profile: str | None = None,
    shards: int = 1,
) -> ConsolidationReport:
    """Consolidate every period that is over, then free the old trash.

    Args:
        catalog: A path or URI.
        period: A duration such as 1h or 1d, counted from the epoch, or all.
        max_gap: The longest gap between files to close. Empty follows the data's spacing.
        retention: How long replaced files stay in the trash, where undo can reach them.
        profile: The storage profile, from the settings, for a remote catalog.
        shards: How many child runs to split the consolidation among, by directory.
    """
    options, pool = storage_options(profile), pool_for(shards, steps, profile=profile)
    # One bad directory must not let the trash fill the disk.
    report = despite_failures(
        lambda: consolidate(
            catalog,
            options,
            period=period,
            max_gap=max_gap,
            skip_current=True,
            pool=pool,
            steps=steps,
        )
    )
    try:
        publish_report(vacuum(catalog, options, retention=retention, steps=steps))
    except DrydockError as error:
        report.failures += error.report.failures if error.report else [Failure.of(TRASH, error)]
    return report.checked()
