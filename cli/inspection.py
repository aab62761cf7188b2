"""`drydock inspect`, `check`, `accept` and `query`. They change no data, and need no Prefect."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from drydock.cli.jobs import JobCommand, job_command
from drydock.cli.options import (
    AsJson,
    CatalogArgument,
    End,
    Identifiers,
    Options,
    Start,
    parse_options,
)
from drydock.cli.output import table, tell

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_ROWS = 20

commands = typer.Typer()


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


@job_command(commands)
def inspect() -> JobCommand:
    """List what a catalog holds, with its gaps and overlaps."""
    from drydock.cli.inventory import inspect

    return JobCommand(inspect)


@job_command(commands)
def check() -> JobCommand:
    """Find what is wrong with a catalog, and what mends it."""
    from drydock.cli.checking import check

    return JobCommand(check)


@job_command(commands)
def accept() -> JobCommand:
    """Accept a finding of check, such as a halt, with a reason."""
    from drydock.catalog.jobs.check.accept import accept

    return JobCommand(accept)


@commands.command()
def query(
    catalog: CatalogArgument,
    data_type: Annotated[
        str, typer.Argument(metavar="TYPE", help="Such as quotes, instruments or custom/News.")
    ],
    identifiers: Identifiers = None,
    start: Start = None,
    end: End = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition, such as 'size > 100'.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Only these columns, in this order.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help=f"Stop after N rows. [default: {TABLE_ROWS} in a table]"
        ),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="[default: by FILE's suffix, or table]")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
    floats: Annotated[
        bool, typer.Option("--floats", help="Give prices and sizes as floats, not exactly.")
    ] = False,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """Print or export rows, in ts_init order."""
    from drydock.catalog.cache.store import through_cache
    from drydock.catalog.formats.intervals import Interval
    from drydock.catalog.formats.reader import BATCH_ROWS
    from drydock.catalog.query import export
    from drydock.catalog.query.reading import DEFAULT_BATCH_SIZE, read_stream
    from drydock.catalog.query.scan import Query
    from drydock.catalog.storage.locations import open_store
    from drydock.cli.files import output_file

    form = _format(form, output, as_json)
    store = open_store(catalog, parse_options(option))
    bounds = Interval.between(start, end)
    names = None if columns is None else list(dict.fromkeys(map(str.strip, columns.split(","))))
    wanted = Query(data_type, identifiers, bounds, where, missing_ok=False, columns=names)
    batch_size = BATCH_ROWS if form is Format.parquet else DEFAULT_BATCH_SIZE
    rows = read_stream(through_cache(store), [wanted], floats, batch_size)
    if form is Format.table:
        if not _print_table(rows, TABLE_ROWS if limit is None else limit):
            tell(f"No rows match from {bounds}." if start or end else "No rows match.")
        return
    write = {"csv": export.write_csv, "json": export.write_json, "parquet": export.write_parquet}
    with output_file(output, store) as file:
        write[form](rows.schema, export.first_rows(rows, limit), file)


def _format(form: Format | None, output: Path | None, as_json: bool) -> Format:
    if as_json and form not in (None, Format.json):
        raise typer.BadParameter(f"--json and --format {form} disagree.")
    form = Format.json if as_json else form
    if output is None:
        if form is Format.parquet and sys.stdout.isatty():
            raise typer.BadParameter("Parquet is not text. Give --output FILE.")
        return form or Format.table
    form = form or Format.__members__.get(output.suffix.lower().lstrip("."))
    if form is None or form is Format.table:
        raise typer.BadParameter("a file takes --format csv, json or parquet, or such a suffix.")
    return form


def _print_table(rows: "pa.RecordBatchReader", limit: int) -> bool:
    """Whether there were any rows."""
    from drydock.catalog.query.export import as_text, first_rows

    lines: list[list[str]] = []
    for batch in first_rows(rows, limit + 1):
        columns = (column.fill_null("").to_pylist() for column in as_text(batch))
        lines += map(list, zip(*columns, strict=True))
    print("\n".join(table(lines[:limit], rows.schema.names)))
    if len(lines) > limit:
        tell(f"More rows follow the first {limit:,}. Raise --limit, or use --format csv for all.")
    return bool(lines)
