"""`drydock snapshot ...`."""

from typing import Any

import typer

from drydock.cli.jobs import JobCommand, job_command

commands = typer.Typer()
snapshot = typer.Typer(no_args_is_help=True, help="Keep a catalog as it is now, for backtests.")
commands.add_typer(snapshot, name="snapshot")


class PathCommand(JobCommand):
    """Prints the path alone, so that a script can use it."""

    def show(self, report: Any, as_json: bool) -> None:
        if as_json:
            super().show(report, as_json)
        else:
            print(report.path)


@job_command(snapshot)
def create() -> JobCommand:
    """Keep the catalog's files as they are now, or a selection."""
    from drydock.catalog.snapshots.verbs import create_snapshot

    return JobCommand(create_snapshot)


@job_command(snapshot, "list")
def list_all() -> JobCommand:
    """List the named snapshots, oldest first."""
    from drydock.catalog.snapshots.verbs import list_snapshots

    return JobCommand(list_snapshots)


@job_command(snapshot)
def path() -> JobCommand:
    """Print a snapshot's folder, to give to Nautilus."""
    from drydock.catalog.snapshots.verbs import locate_snapshot

    return PathCommand(locate_snapshot)


@job_command(snapshot)
def remove() -> JobCommand:
    """Remove a snapshot and its folder."""
    from drydock.catalog.snapshots.verbs import remove_snapshot

    return JobCommand(remove_snapshot)
