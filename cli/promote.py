"""`drydock promote`."""

from typing import Annotated, Any

import typer

from drydock.cli.options import (
    AsJson,
    CatalogArgument,
    DryRun,
    Identifiers,
    Options,
    Types,
    parse_options,
)
from drydock.cli.output import show
from drydock.cli.running import flow_server, progress

commands = typer.Typer()

Staging = Annotated[
    str,
    typer.Argument(metavar="STAGING", help="The directory holding backtest/, sandbox/ or live/."),
]
Environments = Annotated[
    list[str] | None,
    typer.Option(
        "--environment",
        metavar="NAME",
        help="Only backtest, sandbox or live. Simulated orders, positions and accounts need it.",
    ),
]
Runs = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="ID", help="Only this instance ID. Repeatable."),
]
Retime = Annotated[
    bool, typer.Option("--use-ts-event-for-ts-init", help="Give rows their ts_event as ts_init.")
]
Salvage = Annotated[
    bool, typer.Option("--salvage", help="Take the whole batches of unfinished or damaged files.")
]
Refill = Annotated[
    bool, typer.Option("--refill", help="Add promoted rows that the catalog no longer holds.")
]
RemoveStaged = Annotated[
    bool, typer.Option("--remove-staged", help="Remove staged files whose rows are verified.")
]
RebuildRecord = Annotated[
    bool, typer.Option("--rebuild-record", help="Go on without damaged parts of the record.")
]
StagingOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A storage option for a remote STAGING. Repeatable."),
]


@commands.command()
def promote(
    staging: Staging,
    catalog: CatalogArgument,
    environments: Environments = None,
    runs: Runs = None,
    types: Types = None,
    identifiers: Identifiers = None,
    use_ts_event_for_ts_init: Retime = False,
    salvage: Salvage = False,
    refill: Refill = False,
    remove_staged: RemoveStaged = False,
    rebuild_record: RebuildRecord = False,
    option: Options = None,
    staging_option: StagingOptions = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Add staged Feather streams to a catalog.

    Each sealed row is added once, however often this runs. Open files are listed as waiting.
    """
    options, staging_options = parse_options(option), parse_options(staging_option)
    choices: dict[str, Any] = {
        "environments": environments,
        "runs": runs,
        "types": types,
        "identifiers": identifiers,
        "use_ts_event_for_ts_init": use_ts_event_for_ts_init,
        "salvage": salvage,
        "refill": refill,
        "remove_staged": remove_staged,
        "rebuild_record": rebuild_record,
    }
    if dry_run:
        from drydock.catalog.jobs.promote import job

        choices |= {"options": options, "staging_options": staging_options}
        with progress() as steps:
            report = job.promote(staging, catalog, dry_run=True, steps=steps, **choices)
    else:
        with flow_server():
            from drydock.flows.profiles import profile_of
            from drydock.flows.promote import promote_flow

            choices["profile"] = profile_of(options)
            choices["staging_profile"] = profile_of(staging_options)
            report = promote_flow(staging, catalog, **choices)
    show(report, as_json)
