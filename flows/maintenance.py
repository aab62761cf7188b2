"""Deleting, renaming, repairing, undoing and vacuuming, as flows. None asks for confirmation."""

from drydock.catalog.engine.steps import Steps
from drydock.catalog.jobs.delete import DeletionReport, delete_range
from drydock.catalog.jobs.repair import RepairReport, repair
from drydock.catalog.jobs.reset_names import ResetReport, reset_names
from drydock.catalog.jobs.undo import UndoReport, undo
from drydock.catalog.jobs.vacuum import RETENTION, VacuumReport, vacuum
from drydock.flows.job import job_flow
from drydock.flows.profiles import storage_options


@job_flow("delete")
def delete_flow(
    steps: Steps,
    catalog: str,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    start: str | None = None,
    end: str | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> DeletionReport:
    """Delete the market and custom data of a range of time.

    Args:
        catalog: A path or URI.
        types: Only these types, such as quotes or custom/News.
        identifiers: Only these instrument IDs or bar types, matched exactly.
        start: The first instant to delete, as ISO 8601 or UNIX nanoseconds.
        end: The last instant to delete.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    return delete_range(
        catalog,
        storage_options(profile),
        types=types,
        identifiers=identifiers,
        start=start,
        end=end,
        dry_run=dry_run,
        steps=steps,
    )


@job_flow("reset-names")
def reset_names_flow(
    steps: Steps,
    catalog: str,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> ResetReport:
    """Rename each file to the interval from its first row to its last.

    Args:
        catalog: A path or URI.
        types: Only these types, such as quotes or custom/News.
        identifiers: Only these instrument IDs or bar types, matched exactly.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    options = storage_options(profile)
    return reset_names(
        catalog, options, types=types, identifiers=identifiers, dry_run=dry_run, steps=steps
    )


@job_flow("repair")
def repair_flow(
    steps: Steps,
    catalog: str,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    dry_run: bool = False,
    profile: str | None = None,
    set_aside: bool = False,
) -> RepairReport:
    """Mend overlapping files, copied rows, wrong names, unsorted files and stale temporary files.

    Args:
        catalog: A path or URI.
        types: Only these types, such as quotes or custom/News.
        identifiers: Only these instrument IDs or bar types, matched exactly.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
        set_aside: Move files that cannot be read to the trash.
    """
    options = storage_options(profile)
    return repair(
        catalog,
        options,
        types=types,
        identifiers=identifiers,
        set_aside=set_aside,
        dry_run=dry_run,
        steps=steps,
    )


@job_flow("undo")
def undo_flow(
    steps: Steps,
    catalog: str,
    run: str | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> UndoReport:
    """Take back a run, unless a later change conflicts.

    Args:
        catalog: A path or URI.
        run: A run's ID, from drydock history. Empty means the latest that still stands.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    return undo(catalog, storage_options(profile), run=run, dry_run=dry_run, steps=steps)


@job_flow("vacuum")
def vacuum_flow(
    steps: Steps,
    catalog: str,
    retention: str = RETENTION,
    dry_run: bool = False,
    profile: str | None = None,
) -> VacuumReport:
    """Delete old files from the trash for good. Their runs can then not be undone.

    Args:
        catalog: A path or URI.
        retention: How long files stay in the trash, such as 7d. 0 empties it.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    options = storage_options(profile)
    return vacuum(catalog, options, retention=retention, dry_run=dry_run, steps=steps)
