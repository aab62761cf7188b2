"""`drydock bundle ...`."""

from typing import Annotated, Any

import typer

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
from drydock.cli.running import flow_server, progress

commands = typer.Typer()
bundle = typer.Typer(no_args_is_help=True, help="Import bars, and track where catalogs came from.")
commands.add_typer(bundle, name="bundle")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The bundle's name.")]
Text = str | None


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


Calendar = Annotated[Text, _option("NAME", "The trading calendar, such as XNYS, 24/5 or 24/7.")]


@bundle.command()
def ingest(
    name: Name,
    source: Annotated[
        Text,
        typer.Argument(
            metavar="[SOURCE]", help="CSV or a zipline store. By default, the last one."
        ),
    ] = None,
    catalog: Annotated[
        Text, typer.Option("--catalog", metavar="CATALOG", help="Where a new bundle is kept.")
    ] = None,
    symbol: Annotated[Text, _option("TEXT", "The symbol. By default, the file's name.")] = None,
    venue: Annotated[Text, _option("NAME", "The venue, such as XNYS or BINANCE.")] = None,
    currency: Annotated[Text, _option("CODE", "The currency of a new instrument.")] = None,
    calendar: Calendar = None,
    interval: Annotated[Text, _option("D", "A bar's length, from 1s to 1d.")] = None,
    price_type: Annotated[Text, _option("TYPE", "LAST (the default), BID, ASK or MID.")] = None,
    stamp: Annotated[Text, _option("open|close", "Which end of a bar its time is.")] = None,
    timezone: Annotated[Text, _option("ZONE", "The zone of times that state none.")] = None,
    date_order: Annotated[Text, _option("dmy|mdy|ymd", "How to read 01/02/2024.")] = None,
    decimal: Annotated[Text, _option(".|,", "The decimal mark.")] = None,
    columns: Annotated[Text, _option("A,B,...", "What each column holds; - skips one.")] = None,
    encoding: Annotated[Text, _option("NAME", "The text encoding, if not Unicode.")] = None,
    price_precision: Annotated[int | None, _option("N", "Round prices to N places.")] = None,
    size_precision: Annotated[int | None, _option("N", "Round volumes to N places.")] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Import the good rows, and report the others.")
    ] = False,
    option: Options = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Import OHLCV bars from CSV, or from zipline's bcolz or HDF5 stores.

    All of the source is imported, or none of it. Bars that are there already are not added again.
    """
    arguments = dict(locals())
    from dataclasses import fields

    from drydock.catalog.bundles import ImportOptions, ingest

    options = ImportOptions(**{it.name: arguments[it.name] for it in fields(ImportOptions)})
    storage = parse_options(option)
    if dry_run:
        with progress() as steps:
            report = ingest(
                name, source, catalog, options, storage_options=storage, dry_run=True, steps=steps
            )
    else:
        with flow_server():
            from drydock.flows.bundles import ingest_flow
            from drydock.flows.profiles import profile_of

            report = ingest_flow(name, source, catalog, options, profile=profile_of(storage))
    show(report, as_json)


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


@bundle.command()
def clean(
    name: Name,
    before: Annotated[Text, _option("TIME", "The imports made before this.")] = None,
    after: Annotated[Text, _option("TIME", "The imports made after this.")] = None,
    keep_last: Annotated[int | None, _option("N", "All but the last N imports.")] = None,
    option: Options = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Move the bars of earlier imports to the trash, unless a kept import supplied them too."""
    from drydock.catalog.bundles import clean

    options = parse_options(option)
    report = clean(name, options, before=before, after=after, keep_last=keep_last, dry_run=True)
    report.dry_run = dry_run
    if report.rows_removed and not dry_run:
        confirm(f"Move {report.rows_removed:,} bars of {name} to the trash?", yes)
        with flow_server():
            from drydock.flows.bundles import clean_flow
            from drydock.flows.profiles import profile_of

            report = clean_flow(name, before, after, keep_last, profile=profile_of(options))
    show(report, as_json)


@bundle.command()
def remove(name: Name, dry_run: DryRun = False, yes: Yes = False, as_json: AsJson = False) -> None:
    """Forget a bundle and its history. Its catalog is not touched."""
    from drydock.catalog.bundles import remove

    report = remove(name, dry_run=True)
    if not dry_run:
        confirm(f"Forget {name} and its history?", yes)
        report = remove(name)
    show(report, as_json)
