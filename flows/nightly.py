"""A catalog's scheduled upkeep."""

from dataclasses import dataclass

from drydock.catalog.engine.options import CatalogOptions, verb
from drydock.catalog.engine.report import Failure, despite_failures
from drydock.catalog.engine.shards import Shards
from drydock.catalog.errors import DrydockError
from drydock.catalog.jobs.consolidate.job import ConsolidationReport, MaxGap, Period, consolidate
from drydock.catalog.jobs.consolidate.policy import AUTO
from drydock.catalog.jobs.vacuum import RETENTION, Retention, vacuum
from drydock.catalog.journal.records import TRASH
from drydock.flows.artifacts import publish_report
from drydock.flows.job import job_flow
from drydock.flows.outcomes import keeping_outcome


@dataclass(frozen=True, kw_only=True)
class NightlyOptions(CatalogOptions):
    period: Period = AUTO
    max_gap: MaxGap = None
    retention: Retention = RETENTION
    pool: Shards = None


@verb("nightly", NightlyOptions)
def nightly(options: NightlyOptions) -> ConsolidationReport:
    """Consolidate every period that is over, then free the old trash."""
    store, steps = options.store, options.steps
    # One bad directory must not let the trash fill the disk.
    report = despite_failures(
        lambda: consolidate(
            store,
            period=options.period,
            max_gap=options.max_gap,
            skip_current=True,
            pool=options.pool,
            steps=steps,
        )
    )
    try:
        publish_report(vacuum(store, options.retention, steps=steps))
    except DrydockError as error:
        report.failures += error.report.failures if error.report else [Failure.of(TRASH, error)]
    return report.checked()


nightly_flow = job_flow(nightly, __name__, perform=keeping_outcome(nightly))
