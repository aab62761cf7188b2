"""The options of `sync` and `diff`."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated

from drydock.catalog.dataset.selection import EMPTY_LIST, chosen, selects_nothing
from drydock.catalog.engine.options import (
    Argument,
    Credentials,
    DryRun,
    End,
    Identifiers,
    JobOptions,
    Option,
    Start,
    Types,
)
from drydock.catalog.engine.sides.pairs import Extent
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.storage.locations import Location, StorageOptions


@dataclass(frozen=True, kw_only=True)
class TwoCatalogOptions(JobOptions):
    types: Types = None
    identifiers: Identifiers = None
    start: Start = None
    end: End = None
    reread: Annotated[
        bool, Option("Also read the files that are known to be equal, to find damage.")
    ] = False
    source_options: Annotated[
        StorageOptions,
        Credentials(
            "the first catalog", flag="--source-option", profile="source_profile", of_source=True
        ),
    ] = field(default=None, repr=False)
    target_options: Annotated[
        StorageOptions,
        Credentials("the second catalog", flag="--target-option", profile="target_profile"),
    ] = field(default=None, repr=False)

    @cached_property
    def scope(self) -> Extent:
        types, identifiers = chosen(self.types), chosen(self.identifiers)
        if selects_nothing(types, identifiers):
            raise RefusedError(f"Nothing is selected. {EMPTY_LIST}")
        return Extent(types, identifiers, Interval.between(self.start, self.end))


@dataclass(frozen=True)
class DiffOptions(TwoCatalogOptions):
    a: Annotated[Location, Argument("A catalog or a snapshot: a path or a URI.", "A", form=str)]
    b: Annotated[Location, Argument("The one to compare it with.", "B", form=str)]


@dataclass(frozen=True)
class SyncOptions(TwoCatalogOptions):
    source: Annotated[
        Location, Argument("A catalog or a snapshot, which is only read.", "SRC", form=str)
    ]
    destination: Annotated[
        Location, Argument("The catalog to change. It is made if need be.", "DST", form=str)
    ]
    mirror: Annotated[
        bool, Option("Also remove what the source lacks, so that the selection equals it.")
    ] = False
    _: KW_ONLY
    dry_run: DryRun = False
