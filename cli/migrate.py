"""`drydock migrate` and `drydock verify`."""

from typing import Annotated, Any

import typer

from drydock.cli.options import AsJson, DryRun, Shards, parse_options
from drydock.cli.output import show
from drydock.cli.running import flow_server, progress

commands = typer.Typer()
nautilus_spelling = typer.Typer(no_args_is_help=True)

Source = Annotated[str, typer.Argument(metavar="SRC", help="The 1.x catalog: a path or a URI.")]
Destination = Annotated[str, typer.Argument(metavar="DST", help="The current-format catalog.")]
Workers = Annotated[int, typer.Option(min=1, metavar="N", help="Work on N files at a time.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave out matching source files. Repeatable."),
]
SideOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A storage option (repeatable), or @PROFILE."),
]


def _fact(value: str, meaning: str) -> Any:
    return typer.Option(metavar=f"GLOB={value}", help=f"{meaning} Repeatable.")


def _by_glob(option: str, pairs: list[str] | None) -> dict[str, str]:
    """Split at the first =, since an identifier may hold one too."""
    parts = [pair.partition("=") for pair in pairs or []]
    for glob, equals, _ in parts:
        if not glob or not equals:
            raise typer.BadParameter("give it as GLOB=VALUE.", param_hint=option)
    return {glob: value for glob, _, value in parts}


@commands.command()
@nautilus_spelling.command("migrate-parquet")
def migrate(
    source: Source,
    destination: Destination,
    dry_run: DryRun = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue a migration that failed or was stopped.")
    ] = False,
    workers: Workers = 1,
    shards: Shards = 1,
    files_per_task: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most files to share a task run.")
    ] = None,
    exclude: Exclude = None,
    widen_coverage: Annotated[
        bool,
        typer.Option("--widen-coverage", help="Widen names that are narrower than their rows."),
    ] = False,
    type_name: Annotated[list[str] | None, _fact("NAME", "The class of custom data.")] = None,
    identity: Annotated[
        list[str] | None, _fact("ID", "A lost instrument ID or bar type, or the word path.")
    ] = None,
    precision: Annotated[list[str] | None, _fact("PRICE/SIZE", "Lost decimal places.")] = None,
    pnl_currency: Annotated[
        list[str] | None, _fact("CODE", "The currency of position events' PnL.")
    ] = None,
    source_option: SideOptions = None,
    target_option: SideOptions = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite a 1.x catalog in the current format.

    Every value is checked. SRC is only read, and DST must be new or empty.
    """
    old, new = parse_options(source_option), parse_options(target_option)
    choices: dict[str, Any] = {
        "resume": resume,
        "workers": workers,
        "files_per_task": files_per_task,
        "exclude": exclude or [],
        "widen_coverage": widen_coverage,
        "type_names": _by_glob("--type-name", type_name),
        "identities": _by_glob("--identity", identity),
        "precisions": _by_glob("--precision", precision),
        "pnl_currencies": _by_glob("--pnl-currency", pnl_currency),
    }
    if dry_run:
        from drydock.catalog.jobs.migrate import job

        report = job.migrate(
            source, destination, dry_run=True, source_options=old, target_options=new, **choices
        )
    else:
        with flow_server(shards):
            from drydock.flows.migrate import migrate_flow
            from drydock.flows.profiles import profile_of

            choices |= {"source_profile": profile_of(old), "target_profile": profile_of(new)}
            report = migrate_flow(source, destination, shards=shards, **choices)
    show(report, as_json)


@commands.command()
def verify(
    source: Source,
    destination: Destination,
    workers: Workers = 1,
    exclude: Exclude = None,
    source_option: SideOptions = None,
    target_option: SideOptions = None,
    as_json: AsJson = False,
) -> None:
    """Compare a migrated catalog with its source.

    Values, identities, timestamps and coverage are compared. Neither catalog is changed.
    """
    from drydock.catalog.jobs.migrate import comparison

    with progress() as steps:
        report = comparison.verify(
            source,
            destination,
            exclude=exclude or (),
            workers=workers,
            source_options=parse_options(source_option),
            target_options=parse_options(target_option),
            steps=steps,
        )
    show(report, as_json)


commands.add_typer(
    nautilus_spelling, name="catalog", help="Migrate, as Nautilus spells the command."
)
