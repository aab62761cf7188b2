"""`inspect` as the command runs it, with a page that shows a bundle's quality too."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from drydock.catalog.bundles.quality.validation import quality_of
from drydock.catalog.database.connection import DatabaseError
from drydock.catalog.engine.options import Option, verb
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.jobs.inspect import inventory
from drydock.catalog.jobs.inspect.page import render_page
from drydock.cli.files import output_file


@dataclass(frozen=True)
class PageOptions(inventory.InspectOptions):
    html: Annotated[
        Path | None, Option("Write a page with a timeline for each identifier.", "FILE")
    ] = None


@verb("inspect", PageOptions)
def inspect(options: PageOptions) -> inventory.Inventory:
    """List what a catalog holds, with its gaps and overlaps."""
    # If a file is unreadable, the page names it and shows the rest.
    report = despite_failures(lambda: inventory.inspect.perform(options))
    if options.html:
        try:
            quality = quality_of(options.store)
        except DatabaseError as error:
            options.steps.say(f"The page leaves out quality. {error}")
            quality = []
        with output_file(options.html, options.store) as file:
            file.write(render_page(report, quality).encode(errors="backslashreplace"))
        options.steps.say(f"Wrote {options.html}")
    return report.checked()
