"""The commands that maintain a catalog, from `drydock consolidate` to `drydock vacuum`."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer

from drydock.cli.jobs import JobCommand, after_showing_plan, ask_about, job_command

if TYPE_CHECKING:
    from drydock.catalog.engine.edit_report import EditReport

commands = typer.Typer()


@job_command(commands)
def consolidate() -> JobCommand:
    """Merge and split files so that each period has one."""
    from drydock.catalog.jobs.consolidate.job import consolidate

    return JobCommand(consolidate, "drydock.flows.consolidate:consolidate_flow")


@job_command(commands)
def delete() -> JobCommand:
    """Delete the market and custom data of a range of time, or by a condition."""
    from drydock.catalog.jobs.delete import delete_range

    return JobCommand(
        delete_range, "drydock.flows.maintenance:delete_flow", after_showing_plan(_about_edits)
    )


@job_command(commands)
def edit() -> JobCommand:
    """Rename an instrument, relabel its precision or shift its times."""
    from drydock.catalog.jobs.edit.job import edit

    return JobCommand(
        edit, "drydock.flows.maintenance:edit_flow", after_showing_plan(_about_rewriting)
    )


@job_command(commands)
def reset_names() -> JobCommand:
    """Rename each file to the interval of its rows."""
    from drydock.catalog.jobs.reset_names import reset_names

    return JobCommand(reset_names, "drydock.flows.maintenance:reset_names_flow")


@job_command(commands)
def repair() -> JobCommand:
    """Mend overlaps, copied rows, wrong names and unsorted files."""
    from drydock.catalog.jobs.repair import repair

    return JobCommand(
        repair, "drydock.flows.maintenance:repair_flow", after_showing_plan(_about_edits)
    )


@job_command(commands)
def history() -> JobCommand:
    """Show what each run added and retired."""
    from drydock.catalog.jobs.history import history

    return JobCommand(history)


@job_command(commands)
def undo() -> JobCommand:
    """Take back a run, unless a later change conflicts."""
    from drydock.catalog.undo import undo

    return JobCommand(undo, "drydock.flows.maintenance:undo_flow", _to_the_latest_run)


@job_command(commands)
def vacuum() -> JobCommand:
    """Delete old files from the trash for good."""
    from drydock.catalog.jobs.vacuum import vacuum

    return JobCommand(vacuum, "drydock.flows.maintenance:vacuum_flow")


def _about_edits(plan: "EditReport") -> str | None:
    if not (plan.directories or plan.open_commits):
        return None
    return f"Remove {plan.rows_removed:,} rows, and move {plan.files_retired:,} files to the trash?"


def _about_rewriting(plan: "EditReport") -> str | None:
    return _about_edits(plan) and f"Rewrite {plan.files_retired:,} files, and keep them for undo?"


def _to_the_latest_run(command: JobCommand, options: dict[str, Any], as_json: bool) -> bool:
    """The run is then undone by name, whatever else has run while the operator thought."""
    if "run" not in options and sys.stdin.isatty():
        from drydock.catalog.jobs.history import history
        from drydock.catalog.jobs.undo import run_to_undo

        catalog, credentials = options["catalog"], options.get("options")
        options["run"] = run_to_undo(catalog, credentials)
        report = history(catalog, options["run"], options=credentials)
        # Without its files, which may be thousands.
        ask_about(replace(report, run_id=None), f"Take back this {report.runs[0].job}?", as_json)
    return True
