"""`drydock fetch` and `drydock cache ...`."""

from typing import Annotated

import typer

from drydock.cli.jobs import JobCommand, job_command
from drydock.cli.options import (
    AsJson,
    DryRun,
)
from drydock.cli.output import show

commands = typer.Typer()
cache = typer.Typer(no_args_is_help=True, help="Show or empty the cache of remote files.")
commands.add_typer(cache, name="cache")

Bundle = Annotated[str | None, typer.Option(metavar="NAME", help="Only this bundle's entries.")]


@job_command(commands)
def fetch() -> JobCommand:
    """Copy a selection to a local catalog, for a backtest."""
    from drydock.catalog.bundles import fetch

    return JobCommand(fetch, "drydock.flows.bundles:fetch_flow")


@cache.command("list")
def list_entries(bundle: Bundle = None, as_json: AsJson = False) -> None:
    """List what is cached, the least recently used first."""
    from drydock.catalog.cache.reports import cache_contents

    show(cache_contents(bundle), as_json)


@cache.command()
def stats(
    days: Annotated[int, typer.Option(min=1, metavar="N", help="How far back to look.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Show each day's hits, misses, size and latency."""
    from drydock.catalog.cache.reports import cache_statistics

    show(cache_statistics(days), as_json)


@cache.command()
def clean(
    keep: Annotated[
        str, typer.Option(metavar="SIZE", help="Keep this much of the latest, such as 2GB.")
    ] = "0",
    bundle: Bundle = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Empty the cache, except for what a running query is using."""
    from drydock.catalog.cache.blocks import parse_size
    from drydock.catalog.cache.reports import clean_cache

    show(clean_cache(bundle, parse_size(keep, "--keep"), dry_run=dry_run), as_json)
