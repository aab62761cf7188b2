"""The options of `migrate` and `verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Annotated

from drydock.catalog.engine.options import (
    Argument,
    Credentials,
    DryRun,
    JobOptions,
    Option,
    Text,
    Texts,
)
from drydock.catalog.engine.shards import Shards
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.legacy_layouts import is_built_in
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.legacy.supplied import OFF_STEP
from drydock.catalog.storage.locations import Location, StorageOptions, open_source, open_store
from drydock.catalog.storage.store import Store

ByGlob = Mapping[str, str] | None


def _fact(meaning: str, value: str, flag: str) -> Option:
    return Option(f"By glob, {meaning}.", f"GLOB={value}", flag, dict[str, str] | None)


@dataclass(frozen=True)
class VerifyOptions(JobOptions):
    source: Annotated[
        Location, Argument("The 1.x catalog, as a path or URI. It is only read.", "SRC", form=str)
    ]
    destination: Annotated[
        Location, Argument("The current-format catalog, outside the source.", "DST", form=str)
    ]
    _: KW_ONLY
    workers: Annotated[
        int, Option("How many files to work on at a time. Each may take up to 1 GB.", "N", least=1)
    ] = 1
    exclude: Annotated[
        Sequence[str],
        Option("Source files to leave out, such as data/bar/*-7-MINUTE-*.", "GLOB", form=Texts),
    ] = ()
    source_options: Annotated[
        StorageOptions,
        Credentials("the source", flag="--source-option", profile="source_profile", of_source=True),
    ] = field(default=None, repr=False)
    target_options: Annotated[
        StorageOptions,
        Credentials("the destination", flag="--target-option", profile="target_profile"),
    ] = field(default=None, repr=False)

    @cached_property
    def stores(self) -> tuple[Store, Store]:
        old = open_source(self.source, self.source_options)
        return old, open_store(self.destination, self.target_options)

    @property
    def excluded(self) -> list[str]:
        return [self.exclude] if isinstance(self.exclude, str) else list(self.exclude)


@dataclass(frozen=True, kw_only=True)
class MigrateOptions(VerifyOptions):
    dry_run: DryRun = False
    resume: Annotated[bool, Option("Continue a migration that failed or was stopped.")] = False
    update: Annotated[
        bool, Option("Add what the source has gained since it was migrated. It may be in use.")
    ] = False
    files_per_task: Annotated[
        int | None,
        Option(
            "The most files that share a task run. By default only small ones do.", "N", least=1
        ),
    ] = None
    widen_coverage: Annotated[
        bool, Option("Widen a name that is narrower than its file's rows, instead of refusing.")
    ] = False
    type_names: Annotated[
        ByGlob, _fact("the class of custom files that state none", "NAME", "--type-name")
    ] = None
    identities: Annotated[
        ByGlob,
        _fact("a lost or unusable instrument ID or bar type, or the word path", "ID", "--identity"),
    ] = None
    precisions: Annotated[
        ByGlob, _fact("the decimal places of files that state none", "PRICE/SIZE", "--precision")
    ] = None
    pnl_currencies: Annotated[
        ByGlob, _fact("the currency of the PnL in position events", "CODE", "--pnl-currency")
    ] = None
    off_step: Annotated[Text, Option(OFF_STEP, "round|relabel")] = None
    pool: Shards = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.update and self.pool:
            raise RefusedError("An update cannot be split into shards. Use --workers instead.")

    def choices(self) -> Choices:
        facts = (self.type_names, self.identities, self.precisions, self.pnl_currencies)
        for pattern, name in (self.type_names or {}).items():
            if is_built_in(str(name)):
                raise RefusedError(
                    f"--type-name {pattern}={name}: that is a built-in type, and the files would "
                    "become custom data that its queries never find. Give a custom class's name, "
                    "or move the files, in a copy, to the built-in type's directory."
                )
        types, identities, precisions, currencies = (dict(it or {}) for it in facts)
        given = types, identities, precisions, currencies, self.off_step
        return Choices(self.excluded, self.widen_coverage, *given)
