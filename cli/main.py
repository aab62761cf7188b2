"""The `drydock` command.

At its top, a module of commands imports nothing from the lower layers, which keeps `--help` quick.
Let a `DrydockError` rise: its report, message and exit code are handled here.
"""

import io
import os
import re
import signal
import sys
import traceback
from importlib import import_module
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from drydock.cli.options import JSON_WANTED
from drydock.cli.output import show, tell
from drydock.cli.running import lost_server

# The modules of this package that hold commands, under their headings in `--help`.
AREAS = {
    "Try it, and migrate from 1.x": ["demo", "migrate"],
    "Add and copy data": ["promote", "bundles", "sync"],
    "Maintain a catalog": ["maintenance"],
    "Look at a catalog": ["inspection"],
    "Prepare a backtest": ["snapshots", "cache"],
    "Run on a schedule": ["operate"],
}

FAILED, REFUSED, INTERRUPTED = 1, 2, 130
AFTER_AN_INTERRUPTION = (
    "Interrupted. Run the command again to finish (a migration needs --resume). Before you repeat "
    "edit --shift, or an undo that names no run, see in drydock history whether it took effect."
)


def _commands_of(area: str) -> Any:
    return import_module(f"drydock.cli.{area}").commands


class Commands(TyperGroup):
    """Lists commands by purpose, and turns whatever one raises into a message and an exit code."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for purpose, areas in AREAS.items():
            groups = (typer.main.get_group(_commands_of(area)) for area in areas)
            rows = [
                (name.ljust(width), command.get_short_help_str(limit=sys.maxsize))
                for group in groups
                for name, command in group.commands.items()
            ]
            with formatter.section(purpose):
                formatter.write_dl(rows)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            tell(AFTER_AN_INTERRUPTION)
            raise typer.Exit(INTERRUPTED) from None
        except Exception as error:
            if type(error).__module__.startswith(("typer", "click")):
                raise  # A usage error or an exit, which typer handles.
            if isinstance(error, BrokenPipeError):
                raise
            raise typer.Exit(_explain(error, ctx.meta.get(JSON_WANTED, False))) from None


def _explain(error: Exception, as_json: bool) -> int:
    from drydock.catalog.errors import DrydockError, RefusedError
    from drydock.catalog.storage.secrets import scrub

    if not isinstance(error, DrydockError):
        tell(scrub("".join(traceback.format_exception(error))))
        tell(f"Unexpected {type(error).__name__}. Please report it, with the lines above.")
        return FAILED
    lines = f"Error: {error}".split("\n")
    if error.report is not None:
        show(error.report, as_json)
        sys.stdout.flush()
        if sys.stdout.isatty() and sys.stderr.isatty() and not as_json:
            shown = set(map(str, error.report.failures))  # They stand just above.
            lines = [line for line in lines if line not in shown and not line.startswith("...")]
            lines[0] = re.sub(":$", ".", lines[0])
    tell(scrub("\n".join(lines)))
    return REFUSED if isinstance(error, RefusedError) else FAILED


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for area in chain.from_iterable(AREAS.values()):
    app.add_typer(_commands_of(area))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"drydock {version('drydock')}")
        raise typer.Exit


@app.callback()
def _drydock(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Migrate, consolidate and feed NautilusTrader Parquet catalogs, checking every value.

    Exit codes: 0 done, 1 some of the work failed, 2 refused before anything changed.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop as tidily as on Ctrl-C.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="drydock")
    except SystemExit as ending:
        if lost_server():  # An ordinary exit would wait for every event still queued for it.
            sys.stdout.flush()
            os._exit(int(ending.code or 0))
        raise


if __name__ == "__main__":
    main()
