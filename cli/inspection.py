"""`drydock inspect`, `check` and `query`. They only read, so none of them needs Prefect."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from drydock.cli.jobs import JobCommand, job_command
from drydock.cli.options import (
    AsJson,
    CatalogArgument,
    End,
    Identifiers,
    Options,
    Start,
    Types,
    parse_options,
)
from drydock.cli.output import show, table, tell
from drydock.cli.running import progress

if TYPE_CHECKING:
    import pyarrow as pa

    from drydock.catalog.storage.store import Store

TABLE_ROWS = 20

commands = typer.Typer()


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


@commands.command()
def inspect(
    catalog: CatalogArgument,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with a timeline for each identifier."),
    ] = None,
    types: Types = None,
    identifiers: Identifiers = None,
    start: Start = None,
    end: End = None,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """List what a catalog holds, with its gaps and overlaps."""
    from drydock.catalog.bundles.quality.validation import quality_of
    from drydock.catalog.database.connection import DatabaseError
    from drydock.catalog.engine.report import despite_failures
    from drydock.catalog.jobs.inspect import inventory
    from drydock.catalog.jobs.inspect.page import render_page
    from drydock.catalog.storage.locations import open_store

    store = open_store(catalog, parse_options(option))
    with progress() as steps:  # If a file is unreadable, the page names it and shows the rest.
        report = despite_failures(
            lambda: inventory.inspect(store, types, identifiers, start, end, steps=steps)
        )
    if html:
        try:
            quality = quality_of(store)
        except DatabaseError as error:
            tell(f"The page leaves out quality. {error}")
            quality = []
        with _output(html, store) as file:
            file.write(render_page(report, quality).encode(errors="backslashreplace"))
        tell(f"Wrote {html}")
    show(report.checked(), as_json)


@job_command(commands)
def check() -> JobCommand:
    """Find what is wrong with a catalog, and what mends it."""
    from drydock.catalog.jobs.check import check

    return JobCommand(check)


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

    form = _format(form, output, as_json)
    store = open_store(catalog, parse_options(option))
    bounds = Interval.between(start, end)
    wanted = Query(data_type, identifiers, bounds, where, missing_ok=False)
    batch_size = BATCH_ROWS if form is Format.parquet else DEFAULT_BATCH_SIZE
    rows = read_stream(through_cache(store), [wanted], floats, batch_size)
    if form is Format.table:
        if not _print_table(rows, TABLE_ROWS if limit is None else limit):
            tell(f"No rows match from {bounds}." if start or end else "No rows match.")
        return
    write = {"csv": export.write_csv, "json": export.write_json, "parquet": export.write_parquet}
    with _output(output, store) as file:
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


@contextmanager
def _output(path: Path | None, store: "Store") -> Iterator[BinaryIO]:
    """Standard output, or a file that appears only once it is whole."""
    from drydock.catalog.errors import RefusedError, explaining_storage
    from drydock.catalog.storage.local import LocalStore

    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = path.expanduser().resolve()
    if isinstance(store, LocalStore) and LocalStore(store.root / "data").overlaps(
        LocalStore(target)
    ):
        raise RefusedError(f"{path} would be among the catalog's data. Write it somewhere else.")
    if target.exists() and not target.is_file():
        raise RefusedError(f"{path} is not a regular file. Give a file's name.")
    partial = target.with_name(f"{secrets.token_hex(8)}.partial")
    with explaining_storage(path):
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
