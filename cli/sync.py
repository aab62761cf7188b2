"""`drydock sync` and `drydock diff`."""

from typing import TYPE_CHECKING, Any, cast

import typer

from drydock.cli.jobs import JobCommand, after_showing_plan, job_command

if TYPE_CHECKING:
    from drydock.catalog.jobs.sync.diff import DiffReport
    from drydock.catalog.jobs.sync.job import SyncReport

commands = typer.Typer()


@job_command(commands)
def sync() -> JobCommand:
    """Add what one catalog has to another, or mirror it."""
    from drydock.catalog.jobs.sync.job import sync

    return JobCommand(sync, "drydock.flows.sync:sync_flow", _to_a_mirror)


@job_command(commands)
def diff() -> JobCommand:
    """Show how two catalogs' rows differ. Exits 1 if they do."""
    from drydock.catalog.jobs.sync.diff import diff

    return _DiffCommand(diff)


class _DiffCommand(JobCommand):
    def directly(self, options: dict[str, Any]) -> "DiffReport":
        from drydock.catalog.errors import JobFailedError

        report = cast("DiffReport", super().directly(options))
        if not report.equal:
            raise JobFailedError(f"The catalogs differ in {len(report.series):,} series.", report)
        return report


def _to_a_mirror(command: JobCommand, options: dict[str, Any], as_json: bool) -> bool:
    return not options["mirror"] or after_showing_plan(_about_mirroring)(command, options, as_json)


def _about_mirroring(plan: "SyncReport") -> str | None:
    if not (plan.directories or plan.open_commits):
        return None
    return (
        f"Add {plan.rows_added:,} rows to {plan.catalog}, remove {plan.rows_removed:,}, "
        f"and move {plan.files_retired:,} files to the trash?"
    )
