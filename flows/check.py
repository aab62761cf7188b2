"""Checking a catalog, as a flow."""

from drydock.catalog.bundles.quality.validation import validate_new_files
from drydock.catalog.bundles.recording import never_failing
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.check import CheckReport, check
from drydock.catalog.storage.locations import open_store
from drydock.flows.artifacts import publish_report
from drydock.flows.job import job_flow
from drydock.flows.profiles import storage_options


@job_flow("check")
def check_flow(
    steps: Steps,
    catalog: str,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    start: str | None = None,
    end: str | None = None,
    quick: bool = False,
    profile: str | None = None,
) -> CheckReport:
    """Read a catalog and report what is wrong with it. The run fails if anything is.

    A check of the whole catalog also judges the quality of the files that are new since the last.

    Args:
        catalog: The catalog, as a path or URI. It is only read.
        types: Only these types, such as quotes. Unset, it checks them all.
        identifiers: Only these identifiers, matched exactly.
        start: Only files that reach this instant, in ISO 8601.
        end: Only files that begin by this instant, in ISO 8601.
        quick: Read names and footers, and no rows.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    store = open_store(catalog, storage_options(profile))
    steps.begin(store)
    report = despite_failures(
        lambda: check(store, types, identifiers, start, end, quick=quick, steps=steps)
    )
    if types is None and identifiers is None and not (start or end):
        with never_failing(report.notices):
            quality = validate_new_files(store, steps)
            publish_report(quality)
            reported = {failure.path for failure in report.failures}
            report.failures += (it for it in quality.failures if it.path not in reported)
    return report.checked()
