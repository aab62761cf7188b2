"""The migration and its later verification, as flows."""

from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.jobs.migrate.report import MigrationReport, VerificationReport
from drydock.catalog.storage.locations import open_store
from drydock.flows.job import job_flow
from drydock.flows.pool import pool_for
from drydock.flows.profiles import storage_options


@job_flow("migrate", run_name="{source} to {destination}")
def migrate_flow(
    steps: Steps,
    source: str,
    destination: str,
    dry_run: bool = False,
    resume: bool = False,
    workers: int = 1,
    files_per_task: int | None = None,
    exclude: list[str] | None = None,
    widen_coverage: bool = False,
    source_profile: str | None = None,
    target_profile: str | None = None,
    shards: int = 1,
    type_names: dict[str, str] | None = None,
    identities: dict[str, str] | None = None,
    precisions: dict[str, str] | None = None,
    pnl_currencies: dict[str, str] | None = None,
) -> MigrationReport:
    """Rewrite a NautilusTrader 1.x catalog in the current format, checking every value.

    Args:
        source: The 1.x catalog, as a path or URI. It is only read.
        destination: A new or empty directory or prefix, outside the source.
        dry_run: Report the plan and write nothing.
        resume: Continue a migration to this destination that failed or was stopped.
        workers: How many files to work on at a time. Each may take up to 1 GB.
        files_per_task: The most files that share a task run. Empty groups only small files.
        exclude: Globs for source files to leave out, such as data/bar/*-7-MINUTE-*.
        widen_coverage: Widen a name that is narrower than its file's rows, instead of refusing.
        source_profile: The storage profile, from the settings, for a remote source.
        target_profile: The storage profile, from the settings, for a remote destination.
        shards: How many child runs to split the work among, by directory.
        type_names: By glob, the class name of custom files that state none.
        identities: By glob, the instrument ID or bar type of files that lost theirs.
        precisions: By glob, PRICE or PRICE/SIZE decimal places for files that state none.
        pnl_currencies: By glob, the currency of the PnL in Cython position events.
    """
    return migrate(
        source,
        destination,
        dry_run=dry_run,
        resume=resume,
        workers=workers,
        files_per_task=files_per_task,
        exclude=exclude or (),
        widen_coverage=widen_coverage,
        type_names=type_names,
        identities=identities,
        precisions=precisions,
        pnl_currencies=pnl_currencies,
        source_options=storage_options(source_profile),
        target_options=storage_options(target_profile),
        pool=pool_for(shards, steps, profile=target_profile, source_profile=source_profile),
        steps=steps,
    )


@job_flow("verify", run_name="{destination}")
def verify_flow(
    steps: Steps,
    source: str,
    destination: str,
    source_profile: str | None = None,
    target_profile: str | None = None,
) -> VerificationReport:
    """Compare a migrated catalog's values, identities, timestamps and coverage with its source.

    Args:
        source: The 1.x catalog, as a path or URI.
        destination: The catalog that it was migrated to.
        source_profile: The storage profile, from the settings, for a remote source.
        target_profile: The storage profile, from the settings, for a remote destination.
    """
    steps.begin(store := open_store(destination, storage_options(target_profile)))
    return verify(source, store, source_options=storage_options(source_profile), steps=steps)
