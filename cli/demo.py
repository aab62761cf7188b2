"""`drydock demo`."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from drydock.cli.options import AsJson, Port
from drydock.cli.output import show, tell
from drydock.cli.running import flow_server

commands = typer.Typer()


@commands.command()
def demo(
    directory: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="Where to put it. [default: a temporary directory]"),
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then open the dashboard and schedules on it.")
    ] = False,
    port: Port = None,
    as_json: AsJson = False,
) -> None:
    """Migrate a small sample catalog and print the report."""
    from drydock.catalog.sample.unpack import unpack_sample

    directory = directory or Path(tempfile.mkdtemp(prefix="drydock-demo-"))
    old, new = unpack_sample(directory)
    if serve:
        from drydock.deployments.demo import isolate_demo

        settings = isolate_demo(directory)
    with flow_server():
        from drydock.flows.migrate import migrate_flow

        report = migrate_flow(str(old), str(new))
    show(report, as_json)
    if serve:
        from drydock.deployments import serve as serving

        tell(f"\nUnder Deployments, try migrate from {old.absolute()} to a new directory.")
        serving.serve(settings, port, say=tell)
        return
    tell("\nTry next:")
    for words in (("verify", old, new), ("inspect", new), ("consolidate", new)):
        tell(f"  drydock {shlex.join(map(str, words))}")
