"""The commands that maintain a catalog, from `drydock consolidate` to `drydock vacuum`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from drydock.cli.options import (
    AsJson,
    CatalogArgument,
    DryRun,
    End,
    Identifiers,
    Options,
    Shards,
    Start,
    Types,
    Yes,
    parse_options,
)
from drydock.cli.output import confirm, show
from drydock.cli.running import flow_server, progress

if TYPE_CHECKING:
    from drydock.catalog.engine.edit_report import MaintenanceReport
    from drydock.catalog.engine.report import Report

commands = typer.Typer()


@commands.command()
def consolidate(
    catalog: CatalogArgument,
    period: Annotated[
        str, typer.Option(metavar="D", help="A duration such as 1h or 1d, or all.")
    ] = "1d",
    types: Types = None,
    identifiers: Identifiers = None,
    start: Start = None,
    end: End = None,
    max_gap: Annotated[
        str | None,
        typer.Option(metavar="D", help="The longest gap to close. By default it follows the data."),
    ] = None,
    ensure_contiguous_files: Annotated[
        bool,
        typer.Option("--ensure-contiguous-files", help="Fail a directory with a gap or overlap."),
    ] = False,
    deduplicate: Annotated[
        bool, typer.Option("--deduplicate", help="Drop rows that one file repeats from another.")
    ] = False,
    skip_current: Annotated[
        bool, typer.Option("--skip-current", help="Leave alone the period that contains now.")
    ] = False,
    workers: Annotated[
        int, typer.Option(min=1, metavar="N", help="Work on N directories at a time.")
    ] = 1,
    shards: Shards = 1,
    option: Options = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Merge and split files so that each period has one.

    Every value is checked. A long gap stays a boundary between files, so it can be backfilled.
    """
    choices: dict[str, Any] = {
        "period": period,
        "types": types,
        "identifiers": identifiers,
        "start": start,
        "end": end,
        "max_gap": max_gap,
        "ensure_contiguous_files": ensure_contiguous_files,
        "deduplicate": deduplicate,
        "skip_current": skip_current,
        "workers": workers,
    }
    if dry_run:
        from drydock.catalog.jobs.consolidate.job import consolidate

        show(_plan(consolidate, catalog, option, choices), as_json)
    else:
        choices["shards"] = shards
        show(_flow("consolidate.consolidate_flow", catalog, option, choices), as_json)


@commands.command()
def delete(
    catalog: CatalogArgument,
    types: Types = None,
    identifiers: Identifiers = None,
    start: Start = None,
    end: End = None,
    option: Options = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete the market and custom data of a range of time.

    It shows the rows and files affected, and asks first. They stay in the trash, for undo.
    """
    from drydock.catalog.jobs.delete import delete_range

    choices = {"types": types, "identifiers": identifiers, "start": start, "end": end}
    if dry_run:
        show(_plan(delete_range, catalog, option, choices), as_json)
    elif yes or _agreed(lambda: _plan(delete_range, catalog, option, choices), as_json):
        show(_flow("maintenance.delete_flow", catalog, option, choices), as_json)


@commands.command()
def reset_names(
    catalog: CatalogArgument,
    types: Types = None,
    identifiers: Identifiers = None,
    option: Options = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Rename each file to the interval of its rows.

    Spans that only the old names covered become missing intervals.
    """
    choices = {"types": types, "identifiers": identifiers}
    if dry_run:
        from drydock.catalog.jobs.reset_names import reset_names

        show(_plan(reset_names, catalog, option, choices), as_json)
    else:
        show(_flow("maintenance.reset_names_flow", catalog, option, choices), as_json)


@commands.command()
def repair(
    catalog: CatalogArgument,
    types: Types = None,
    identifiers: Identifiers = None,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Move files that cannot be read to the trash.")
    ] = False,
    option: Options = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Mend overlaps, copied rows, wrong names and unsorted files.

    It also clears stale temporary files. It shows its plan, and asks first.
    """
    from drydock.catalog.jobs.repair import repair

    choices = {"types": types, "identifiers": identifiers, "set_aside": set_aside}
    if dry_run:
        show(_plan(repair, catalog, option, choices), as_json)
    elif yes or _agreed(lambda: _plan(repair, catalog, option, choices), as_json):
        show(_flow("maintenance.repair_flow", catalog, option, choices), as_json)


@commands.command()
def history(
    catalog: CatalogArgument,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="List the files of this run.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show the latest N runs.")] = 20,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """Show what each run added and retired."""
    from drydock.catalog.jobs.history import history

    show(history(catalog, parse_options(option), run=run, limit=limit), as_json)


@commands.command()
def undo(
    catalog: CatalogArgument,
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="By default, the latest that was not scheduled."),
    ] = None,
    option: Options = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Take back a run, unless a later change conflicts.

    With no run named, it shows the run and asks first, if there is a terminal.
    """
    if run is None and not (dry_run or yes) and sys.stdin.isatty():
        run = _agreed_run(catalog, option, as_json)
    if dry_run:
        from drydock.catalog.jobs.undo import undo

        show(_plan(undo, catalog, option, {"run": run}), as_json)
    else:
        show(_flow("maintenance.undo_flow", catalog, option, {"run": run}), as_json)


@commands.command()
def vacuum(
    catalog: CatalogArgument,
    retention: Annotated[
        str, typer.Option(metavar="D", help="Keep what is newer than this. 0 empties the trash.")
    ] = "7d",
    option: Options = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Delete old files from the trash for good."""
    choices = {"retention": retention}
    if dry_run:
        from drydock.catalog.jobs.vacuum import vacuum

        show(_plan(vacuum, catalog, option, choices), as_json)
    else:
        show(_flow("maintenance.vacuum_flow", catalog, option, choices), as_json)


def _plan(
    job: Callable[..., Any], catalog: str, option: list[str] | None, choices: dict[str, Any]
) -> Any:
    with progress() as steps:
        return job(catalog, parse_options(option), dry_run=True, steps=steps, **choices)


def _flow(name: str, catalog: str, option: list[str] | None, choices: dict[str, Any]) -> "Report":
    from pkgutil import resolve_name

    options = parse_options(option)
    with flow_server(choices.get("shards", 1)):
        from drydock.flows.profiles import profile_of

        flow = resolve_name(f"drydock.flows.{name}")
        report: Report = flow(catalog, profile=profile_of(options), **choices)
    return report


def _agreed_run(catalog: str, option: list[str] | None, as_json: bool) -> str:
    """The run is then undone by name, whatever else has run while the operator thought."""
    from dataclasses import replace

    from drydock.catalog.jobs.history import history
    from drydock.catalog.jobs.undo import run_to_undo

    options = parse_options(option)
    run = run_to_undo(catalog, options)
    report = history(catalog, options, run=run)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        show(replace(report, run_id=None))  # Without its files, which may be thousands.
    confirm(f"Take back this {report.runs[0].job}?", yes=False)
    return run


def _agreed(plan: Callable[[], "MaintenanceReport"], as_json: bool) -> bool:
    """Show the plan and ask. If there is nothing to do, the plan is the result."""
    from drydock.catalog.engine.report import despite_failures

    report = despite_failures(plan)  # A bad file must not keep the rest from being done.
    if not (report.directories or report.open_commits):
        show(report.checked(), as_json)
        return False
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        show(report)
    rows, files = report.rows_removed, report.files_retired
    confirm(f"Remove {rows:,} rows, and move {files:,} files to the trash?", yes=False)
    return True
