"""`drydock migrate` and `drydock verify`."""

import typer

from drydock.cli.jobs import JobCommand, job_command

commands = typer.Typer()
nautilus_spelling = typer.Typer(no_args_is_help=True)


@job_command(commands)
@job_command(nautilus_spelling, "migrate-parquet")
def migrate() -> JobCommand:
    """Rewrite a 1.x catalog in the current format."""
    from drydock.catalog.jobs.migrate.job import migrate

    return JobCommand(migrate, "drydock.flows.migrate:migrate_flow")


@job_command(commands)
def verify() -> JobCommand:
    """Compare a migrated catalog with its source."""
    from drydock.catalog.jobs.migrate.comparison import verify

    return JobCommand(verify)


commands.add_typer(
    nautilus_spelling, name="catalog", help="Migrate, as Nautilus spells the command."
)
