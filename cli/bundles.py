"""`drydock bundle ...`."""

from typing import Annotated, Any

import typer

from drydock.cli.jobs import JobCommand, after_showing_plan, job_command
from drydock.cli.options import (
    AsJson,
    CatalogArgument,
    DryRun,
    End,
    Options,
    Start,
    Yes,
    parse_options,
)
from drydock.cli.output import confirm, show
from drydock.cli.running import progress

commands = typer.Typer()
bundle = typer.Typer(no_args_is_help=True, help="Import bars, and track where catalogs came from.")
commands.add_typer(bundle, name="bundle")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The bundle's name.")]
Text = str | None


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


Calendar = Annotated[Text, _option("NAME", "The trading calendar, such as XNYS, 24/5 or 24/7.")]


@job_command(bundle)
def ingest() -> JobCommand:
    """Import OHLCV bars from CSV, or from zipline's bcolz or HDF5 stores."""
    from drydock.catalog.bundles import ingest

    return JobCommand(ingest, "drydock.flows.bundles:ingest_flow")


@bundle.command()
def add(
    name: Name,
    catalog: CatalogArgument,
    calendar: Calendar = None,
    source_type: Annotated[Text, _option("TEXT", "What kind of source it came from.")] = None,
    source_url: Annotated[Text, _option("TEXT", "Where it came from.")] = None,
    option: Options = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Name a catalog, and build its record from its files as they are now."""
    from drydock.catalog.bundles import add

    with progress() as steps:
        report = add(
            name,
            catalog,
            parse_options(option),
            calendar=calendar,
            source_type=source_type,
            source_url=source_url,
            dry_run=dry_run,
            steps=steps,
        )
    show(report, as_json)


@bundle.command("list")
def list_bundles(
    source_type: Annotated[Text, _option("TEXT", "Only those from this kind of source.")] = None,
    symbol: Annotated[Text, _option("ID", "Only those that hold this instrument.")] = None,
    start: Start = None,
    end: End = None,
    as_json: AsJson = False,
) -> None:
    """List the bundles."""
    from drydock.catalog.bundles.lifecycle import list_bundles

    show(list_bundles(source_type, symbol, start, end), as_json)


@bundle.command()
def info(
    name: Name,
    files: Annotated[bool, typer.Option("--files", help="List every file's checksum.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a bundle's source, symbols, quality and history."""
    from drydock.catalog.bundles import info

    show(info(name, files=files), as_json)


@bundle.command()
def validate(
    name: Name,
    new: Annotated[bool, typer.Option("--new", help="Read only files not read before.")] = False,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """Check a bundle's checksums and the quality of its rows. Exits 1 on a fault."""
    from drydock.catalog.bundles import validate

    with progress() as steps:
        report = validate(name, parse_options(option), only_new=new, steps=steps)
    show(report, as_json)


@job_command(bundle)
def clean() -> JobCommand:
    """Move the bars of earlier imports to the trash."""
    from drydock.catalog.bundles.importing.clean import CleanReport, clean

    def question(plan: CleanReport) -> str | None:
        rows = plan.rows_removed
        return f"Move {rows:,} bars of {plan.bundle} to the trash?" if rows else None

    return JobCommand(clean, "drydock.flows.bundles:clean_flow", after_showing_plan(question))


@bundle.command()
def remove(name: Name, dry_run: DryRun = False, yes: Yes = False, as_json: AsJson = False) -> None:
    """Forget a bundle and its history. Its catalog is not touched."""
    from drydock.catalog.bundles import remove

    report = remove(name, dry_run=True)
    if not dry_run:
        confirm(f"Forget {name} and its history?", yes)
        report = remove(name)
    show(report, as_json)
