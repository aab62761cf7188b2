"""Checking a catalog, as a flow."""

from drydock.catalog.bundles.quality.validation import validate_new_files
from drydock.catalog.bundles.recording import never_failing
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.jobs.check import CheckOptions, CheckReport, check
from drydock.flows.artifacts import publish_report
from drydock.flows.job import job_flow


def _with_quality(options: CheckOptions) -> CheckReport:
    """A check of the whole catalog also judges the quality of the files that are new."""
    report = despite_failures(lambda: check.perform(options))
    if options.types is None and options.identifiers is None and not (options.start or options.end):
        with never_failing(report.notices):
            quality = validate_new_files(options.store, options.steps)
            publish_report(quality)
            reported = {failure.path for failure in report.failures}
            report.failures += (it for it in quality.failures if it.path not in reported)
    return report.checked()


check_flow = job_flow(check, __name__, perform=_with_quality)
