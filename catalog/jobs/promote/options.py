"""The options of `promote`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.dataset.selection import Names
from drydock.catalog.engine.options import (
    Argument,
    CatalogArgument,
    CatalogCredentials,
    Credentials,
    DryRun,
    Identifiers,
    JobOptions,
    Option,
    Text,
    Texts,
    Types,
)
from drydock.catalog.legacy.supplied import OFF_STEP
from drydock.catalog.storage.locations import Location, StorageOptions

STAGING = "The directory that holds backtest/, sandbox/ or live/. It may be the catalog."
ENVIRONMENTS = (
    "Only these of backtest, sandbox and live. Simulated orders, positions and accounts are left "
    "out unless their environment is named."
)


@dataclass(frozen=True)
class PromoteOptions(JobOptions):
    staging: Annotated[Location, Argument(STAGING, "STAGING", form=str)]
    catalog: CatalogArgument
    _: KW_ONLY
    environments: Annotated[Names, Option(ENVIRONMENTS, "NAME", "--environment", Texts)] = None
    runs: Annotated[Names, Option("Only these instance IDs.", "ID", "--run", Texts)] = None
    types: Types = None
    identifiers: Identifiers = None
    use_ts_event_for_ts_init: Annotated[
        bool, Option("Give each row its ts_event as its ts_init.")
    ] = False
    salvage: Annotated[
        bool, Option("Take the whole batches of files that have no end marker, or are damaged.")
    ] = False
    refill: Annotated[
        bool,
        Option("Read promoted files again, and add the rows that the catalog no longer holds."),
    ] = False
    remove_staged: Annotated[
        bool, Option("Remove each staged file once its rows have been read back from the catalog.")
    ] = False
    rebuild_record: Annotated[
        bool, Option("Go on without the damaged parts of the record of what has been promoted.")
    ] = False
    off_step: Annotated[Text, Option(OFF_STEP, "round|relabel")] = None
    allow_absent: Annotated[bool, Option("Accept an environment that has no directory yet.")] = (
        False
    )
    dry_run: DryRun = False
    options: CatalogCredentials = field(default=None, repr=False)
    staging_options: Annotated[
        StorageOptions,
        Credentials(
            "the staging root", flag="--staging-option", profile="staging_profile", of_source=True
        ),
    ] = field(default=None, repr=False)
