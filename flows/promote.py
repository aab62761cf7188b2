"""Promotion, as a flow."""

from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.promote.job import promote
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.flows.job import job_flow
from drydock.flows.profiles import storage_options


@job_flow("promote", run_name="{staging} to {catalog}")
def promote_flow(
    steps: Steps,
    staging: str,
    catalog: str,
    environments: list[str] | None = None,
    runs: list[str] | None = None,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    use_ts_event_for_ts_init: bool = False,
    salvage: bool = False,
    refill: bool = False,
    remove_staged: bool = False,
    dry_run: bool = False,
    profile: str | None = None,
    staging_profile: str | None = None,
    rebuild_record: bool = False,
    allow_absent: bool = False,
) -> PromotionReport:
    """Add each sealed row of the staged Feather streams to the catalog, once.

    Args:
        staging: The directory that holds backtest/, sandbox/ or live/, as a path or URI.
        catalog: The catalog, as a path or URI. It may be the staging root.
        environments: Only these of backtest, sandbox and live. Simulated orders, positions and
            accounts are left out unless their environment is named.
        runs: Only these instance IDs.
        types: Only these data types, such as quotes.
        identifiers: Only these identifiers, matched exactly.
        use_ts_event_for_ts_init: Give each row its ts_event as its ts_init.
        salvage: Take the whole batches of files that have no end marker, or are damaged.
        refill: Read promoted files again, and add the rows that the catalog no longer holds.
        remove_staged: Remove each staged file once its rows have been read back from the catalog.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
        staging_profile: The storage profile, from the settings, for a remote staging root.
        rebuild_record: Go on without the damaged parts of the record of what has been promoted.
        allow_absent: Accept an environment that has no directory yet.
    """
    return promote(
        staging,
        catalog,
        environments=environments,
        runs=runs,
        types=types,
        identifiers=identifiers,
        use_ts_event_for_ts_init=use_ts_event_for_ts_init,
        salvage=salvage,
        refill=refill,
        remove_staged=remove_staged,
        rebuild_record=rebuild_record,
        allow_absent=allow_absent,
        dry_run=dry_run,
        options=storage_options(profile),
        staging_options=storage_options(staging_profile),
        steps=steps,
    )
