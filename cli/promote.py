"""`drydock promote`."""

import typer

from drydock.cli.jobs import JobCommand, job_command

commands = typer.Typer()


@job_command(commands)
def promote() -> JobCommand:
    """Add staged Feather streams to a catalog."""
    from drydock.catalog.jobs.promote.job import promote

    return JobCommand(promote, "drydock.flows.promote:promote_flow")
