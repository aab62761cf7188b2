"""Options that mean the same in every command."""

import re
from typing import Annotated

import typer

JSON_WANTED = "drydock.json"


def _remember_json(context: typer.Context, wanted: bool) -> bool:
    context.meta[JSON_WANTED] = wanted  # So that a failed job's report is printed as JSON too.
    return wanted


CatalogArgument = Annotated[
    str, typer.Argument(metavar="CATALOG", help="The catalog: a path or a URI.")
]
Identifiers = Annotated[
    list[str] | None,
    typer.Option(
        "--id", metavar="ID", help="Only this identifier, or a glob like *.SIM. Repeatable."
    ),
]
Start = Annotated[
    str | None,
    typer.Option("--start", metavar="TIME", help="From this instant: ISO 8601 or UNIX ns."),
]
End = Annotated[
    str | None,
    typer.Option("--end", metavar="TIME", help="Up to and including this instant."),
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option", metavar="KEY=VALUE", help="A storage option (repeatable), or @PROFILE."
    ),
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="The dashboard's port. [default: 4200]"),
]
AsJson = Annotated[
    bool, typer.Option("--json", callback=_remember_json, help="Print the result as JSON.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def parse_options(pairs: list[str] | None) -> dict[str, str] | None:
    """Storage options from repeated `KEY=VALUE` arguments, or from one `@PROFILE`."""
    if pairs and len(pairs) == 1 and re.fullmatch(r"@[\w-]+", pairs[0]):
        from drydock.flows.profiles import Profile

        return Profile(pairs[0][1:])
    options: dict[str, str] = {}
    for position, pair in enumerate(pairs or [], start=1):
        key, equals, value = pair.partition("=")
        if not key or not equals:
            # The text is not repeated, as it may be a secret.
            raise typer.BadParameter(
                f"storage option {position} is not of the form KEY=VALUE, or a lone @PROFILE."
            )
        if options.setdefault(key, value) != value:
            raise typer.BadParameter(f"the storage option {key!r} is given two values.")
    return options or None
