"""Commands that run the jobs unattended."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from drydock.cli.options import AsJson, Port
from drydock.cli.output import show, tell
from drydock.tasks.text import printable

commands = typer.Typer()

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file. [default: drydock.toml]"),
]


@commands.command()
def status(
    config: Config = None,
    as_json: AsJson = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print it in Prometheus's text format.")
    ] = False,
) -> None:
    """Show whether each catalog in the settings is healthy.

    It reads the catalogs, and needs no server. The exit code is 1 if any is unhealthy.
    """
    from drydock.catalog.errors import RefusedError
    from drydock.catalog.health.prometheus import as_prometheus
    from drydock.deployments.status import status
    from drydock.flows.settings import load_settings, settings_file

    if as_json and prometheus:
        raise typer.BadParameter("give --json or --prometheus, and not both.")
    settings = load_settings(config)
    if not settings.catalogs:
        raise RefusedError(
            f"The settings ({settings_file(config)}) name no catalog. Give --config, or start a "
            "file with: drydock settings --example > drydock.toml"
        )
    report = status(settings)
    if prometheus:
        print(as_prometheus(report), end="")
    else:
        show(report, as_json)
    raise typer.Exit(0 if report.healthy else 1)


@commands.command()
def serve(config: Config = None, port: Port = None) -> None:
    """Run the dashboard, schedules and alerts until stopped."""
    from drydock.deployments.serve import serve

    serve(config, port, say=lambda text: print(text, flush=True))


@commands.command()
def deploy(
    pool: Annotated[str, typer.Option(metavar="NAME", help="An existing work pool.")] = "drydock",
    shards: Annotated[
        int, typer.Option(min=1, metavar="N", help="Split migrations and nightly runs N ways.")
    ] = 1,
    config: Config = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print them as a prefect.yaml instead.")
    ] = False,
) -> None:
    """Register the deployments on a Prefect work pool.

    The server is the one at PREFECT_API_URL.
    """
    from drydock.deployments.connection import given_server
    from drydock.deployments.plan import as_prefect_yaml, plan_deployments
    from drydock.flows.settings import load_settings

    planned = plan_deployments(load_settings(config), shards=shards)
    if dry_run:
        print(as_prefect_yaml(planned, pool), end="")
        return
    with given_server():
        from drydock.deployments.register import deploy

        registered, paused = deploy(planned, pool)
    for name in registered:
        print(printable(f"Registered {name} on {pool}"))
    for name in paused:
        print(printable(f"Paused {name}, which the settings no longer call for"))
    tell("Workers run these. For alerts, also keep `drydock watch` running.")


@commands.command()
def watch(config: Config = None) -> None:
    """Raise the alerts and keep the status table for a work pool, as `serve` does itself."""
    from drydock.deployments.connection import given_server
    from drydock.flows.settings import load_settings

    settings = load_settings(config)
    with given_server(), suppress(KeyboardInterrupt):
        from drydock.deployments.monitor import status_link
        from drydock.deployments.serve import watching

        alerts = "on" if settings.alerts.webhook_url else "off (set DRYDOCK_ALERTS__WEBHOOK_URL)"
        with watching(settings, settling=False):
            print(f"Status: {status_link()}\nWatching. Alerts are {alerts}.", flush=True)
            threading.Event().wait()


@commands.command()
def settings(
    config: Config = None,
    example: Annotated[
        bool, typer.Option("--example", help="Print a commented drydock.toml instead.")
    ] = False,
) -> None:
    """Check the settings and print them, without their secrets."""
    if example:
        from importlib.resources import files

        print(files("drydock.deployments").joinpath("example.toml").read_text("utf-8"), end="")
        return
    from drydock.flows.settings import load_settings

    print(json.dumps(load_settings(config).without_secrets(), indent=2))
