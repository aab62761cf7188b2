"""`drydock bundle ...`."""

import typer

from drydock.cli.jobs import JobCommand, after_showing_plan, job_command

commands = typer.Typer()
bundle = typer.Typer(no_args_is_help=True, help="Import market data, and track its origin.")
commands.add_typer(bundle, name="bundle")


@job_command(bundle)
def ingest() -> JobCommand:
    """Import OHLCV bars from CSV, or from zipline's bcolz or HDF5 stores."""
    from drydock.catalog.bundles import ingest

    return JobCommand(ingest, "drydock.flows.bundles:ingest_flow")


@job_command(bundle)
def add() -> JobCommand:
    """Name a catalog, and build its record from its files as they are now."""
    from drydock.catalog.bundles import add

    return JobCommand(add)


@job_command(bundle, "list")
def list_bundles() -> JobCommand:
    """List the bundles."""
    from drydock.catalog.bundles.lifecycle import list_bundles

    return JobCommand(list_bundles)


@job_command(bundle)
def info() -> JobCommand:
    """Show a bundle's source, symbols, quality and history."""
    from drydock.catalog.bundles import info

    return JobCommand(info)


@job_command(bundle)
def validate() -> JobCommand:
    """Check a bundle's checksums and the quality of its rows. Exits 1 on a fault."""
    from drydock.catalog.bundles import validate

    return JobCommand(validate)


@job_command(bundle)
def clean() -> JobCommand:
    """Move the bars of earlier imports to the trash."""
    from drydock.catalog.bundles.importing.clean import CleanReport, clean

    def question(plan: CleanReport) -> str | None:
        rows = plan.rows_removed
        return f"Move {rows:,} bars of {plan.bundle} to the trash?" if rows else None

    return JobCommand(clean, "drydock.flows.bundles:clean_flow", after_showing_plan(question))


@job_command(bundle)
def remove() -> JobCommand:
    """Forget a bundle and its history. Its catalog is not touched."""
    from drydock.catalog.bundles import remove

    return JobCommand(
        remove, consent=after_showing_plan(lambda plan: f"Forget {plan.bundle} and its history?")
    )
