"""`drydock fetch` and `drydock cache ...`."""

import typer

from drydock.cli.jobs import JobCommand, job_command

commands = typer.Typer()
cache = typer.Typer(no_args_is_help=True, help="Show or empty the cache of remote files.")
commands.add_typer(cache, name="cache")


@job_command(commands)
def fetch() -> JobCommand:
    """Copy a selection to a local catalog, for a backtest."""
    from drydock.catalog.bundles import fetch

    return JobCommand(fetch, "drydock.flows.bundles:fetch_flow")


@job_command(cache, "list")
def list_entries() -> JobCommand:
    """List what is cached, the least recently used first."""
    from drydock.catalog.cache.reports import cache_contents

    return JobCommand(cache_contents)


@job_command(cache)
def stats() -> JobCommand:
    """Show each day's hits, misses, size and latency."""
    from drydock.catalog.cache.reports import cache_statistics

    return JobCommand(cache_statistics)


@job_command(cache)
def clean() -> JobCommand:
    """Empty the cache, except for what a running query is using."""
    from drydock.catalog.cache.reports import clean_cache

    return JobCommand(clean_cache)
