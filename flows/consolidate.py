"""Consolidation as a flow."""

from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.consolidate.job import ConsolidationReport, consolidate
from drydock.flows.job import job_flow
from drydock.flows.pool import pool_for
from drydock.flows.profiles import storage_options


@job_flow("consolidate")
def consolidate_flow(
    steps: Steps,
    catalog: str,
    period: str = "1d",
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    start: str | None = None,
    end: str | None = None,
    max_gap: str | None = None,
    ensure_contiguous_files: bool = False,
    deduplicate: bool = False,
    skip_current: bool = False,
    workers: int = 1,
    dry_run: bool = False,
    profile: str | None = None,
    shards: int = 1,
) -> ConsolidationReport:
    """Merge and split a catalog's files so that each period has one, checking every value.

    Args:
        catalog: A path or URI.
        period: A duration such as 1h or 1d, counted from the epoch, or all.
        types: Only these types, such as quotes or custom/News.
        identifiers: Only these instrument IDs or bar types, matched exactly.
        start: Only files that reach this instant, as ISO 8601 or UNIX nanoseconds.
        end: Only files that begin by this instant.
        max_gap: The longest gap between files to close. Empty follows the data's spacing.
        ensure_contiguous_files: Fail a directory whose names have a gap or an overlap.
        deduplicate: Drop rows that one file repeats from another.
        skip_current: Leave alone the period that contains now.
        workers: How many directories to work on at a time.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
        shards: How many child runs to split the work among, by directory.
    """
    return consolidate(
        catalog,
        storage_options(profile),
        period=period,
        types=types,
        identifiers=identifiers,
        start=start,
        end=end,
        max_gap=max_gap,
        ensure_contiguous_files=ensure_contiguous_files,
        deduplicate=deduplicate,
        skip_current=skip_current,
        workers=workers,
        dry_run=dry_run,
        pool=pool_for(shards, steps, profile=profile),
        steps=steps,
    )
