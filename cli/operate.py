"""Commands that run the jobs unattended."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from drydock.cli.options import Port
from drydock.cli.output import tell
from drydock.tasks.text import printable

commands = typer.Typer()

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file. [default: drydock.toml]"),
]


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
    """Raise the alerts for a work pool's runs until stopped. `serve` does this itself."""
    from drydock.deployments.connection import given_server
    from drydock.flows.settings import load_settings

    settings = load_settings(config)
    with given_server(), suppress(KeyboardInterrupt):
        from drydock.deployments.watchdog import keep_watch

        alerts = "on" if settings.alerts.webhook_url else "off (set DRYDOCK_ALERTS__WEBHOOK_URL)"
        print(f"Watching. Alerts are {alerts}.", flush=True)
        keep_watch(settings, threading.Event())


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
