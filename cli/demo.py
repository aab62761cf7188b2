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
    if serve:
        _serve(directory, port, as_json)
        return
    old, new = unpack_sample(directory)
    _migrate(old, new, as_json)
    tell("\nTry next:")
    for words in (("verify", old, new), ("inspect", new), ("consolidate", new)):
        tell(f"  drydock {shlex.join(map(str, words))}")


def _migrate(old: Path, new: Path, as_json: bool) -> None:
    with flow_server():
        from drydock.flows.migrate import migrate_flow

        report = migrate_flow(str(old), str(new), resume=new.exists())
    show(report, as_json)


def _serve(directory: Path, port: int | None, as_json: bool) -> None:
    from drydock.deployments.demo import is_migrated, open_demo
    from drydock.deployments.serve import serve

    settings, old, new = open_demo(directory), directory / "old", directory / "new"
    if not is_migrated(new):
        _migrate(old, new, as_json)
    tell(
        "\nUnder Deployments, run promote/demo to add the staged rows, and nightly/demo to merge "
        f"the files.\nOr try migrate, from {old.absolute()} to a new directory."
    )
    serve(settings, port, say=tell)
