"""Checking a catalog, as a flow."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

from drydock.catalog.bundles.quality.checksums import compare_checksums
from drydock.catalog.bundles.quality.validation import calendar_of, record_verdicts
from drydock.catalog.database import names
from drydock.catalog.database.recording import never_failing
from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.options import verb
from drydock.catalog.jobs.check.job import Checking, CheckOptions, OnlyNew
from drydock.catalog.jobs.check.report import CheckReport
from drydock.flows.artifacts import publish_report
from drydock.flows.job import job_flow
from drydock.flows.outcomes import keeping_outcome


@dataclass(frozen=True)
class ScheduledCheckOptions(CheckOptions):
    _: KW_ONLY
    only_new: OnlyNew = True


@verb("check", ScheduledCheckOptions)
def check(options: ScheduledCheckOptions) -> CheckReport:
    """Find what is wrong with a catalog, and what mends it.

    It verifies every hash, reads the rows of new files, and reports all that is still wrong.
    """
    store, notices, name, calendar = options.store, list[str](), None, None
    options.steps.begin(store)
    require_catalog(store)
    if options.is_whole:  # Then it is also a validation of the catalog's bundle.
        with never_failing(notices):
            calendar = calendar_of(bundle := names.named(store), store)
            # The manifest takes over the hashes that only the database has.
            options.steps.run("record", bundle, partial(compare_checksums, bundle, store, True))
            name = bundle
    checking = Checking(options, calendar)
    report = checking.run()
    if name:
        with never_failing(notices):
            publish_report(record_verdicts(name, checking, report))
    report.notices += notices
    return report.checked()


check_flow = job_flow(check, __name__, perform=keeping_outcome(check))
