"""Whether a migration may write to a destination, and what an earlier one did there."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypedDict

from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.plan import Planned
from drydock.catalog.jobs.migrate.report import MigrationReport
from drydock.catalog.journal.guard import lift_migration_guards
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    UNFINISHED_MIGRATION,
    commits,
    read_state,
    write_state,
)
from drydock.catalog.journal.run import Run
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.legacy.kept import KEPT
from drydock.catalog.legacy.supplied import RELABEL
from drydock.catalog.storage.store import STATE, Entry, Store

MIGRATED_FROM = f"{STATE}/source.json"
OTHER_OPTIONS = (
    "it was migrated with other options. Leave out the new ones, or use a new directory."
)


class MigrationDetails(TypedDict):
    """What the journal keeps with a migration's commit."""

    sources: list[dict[str, Any]]
    tally: dict[str, Any]


@dataclass
class Progress:
    """What earlier runs of this migration committed."""

    sources: dict[str, Entry] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)

    @classmethod
    def read(cls, destination: Store) -> Progress:
        progress = cls()
        for commit in commits(destination):
            if commit.job != MigrationReport.job:
                raise RefusedError(
                    f"{destination.uri} has been changed by {commit.job} since it was migrated, "
                    "so there is nothing to resume. To add the source's new rows, use --update."
                )
            progress.sources |= {s["path"]: Entry(**s) for s in commit.details["sources"]}
            progress.outputs |= {it.path: it.size for it in commit.added}
            progress.tally.include(Tally.from_dict(commit.details["tally"]))
        return progress

    def objections(self, source: Store, destination: Store) -> list[Failure]:
        """Files that are no longer as they were when they were migrated."""
        if not self.sources:
            return []
        sources = set(source.files("data"))
        written = [*destination.files("data"), *destination.files(KEPT)]
        sizes = {entry.path: entry.size for entry in written}
        changed = [path for path, entry in self.sources.items() if entry not in sources]
        lost = [path for path, size in self.outputs.items() if sizes.get(path) != size]
        return [
            Failure(path, f"it has changed or gone {rest}.")
            for paths, rest in (
                (changed, "since it was migrated. Use --update, which compares rows"),
                (lost, "in the destination. Migrate into a new directory"),
            )
            for path in paths
        ]


def source_details(files: Iterable[Planned]) -> list[dict[str, Any]]:
    entries = (file.source.entry for file in files)
    return [{"path": e.path, "size": e.size, "version": e.version} for e in entries]


def _require_apart(source: Store, destination: Store) -> None:
    if source.overlaps(destination):
        raise RefusedError(
            f"{destination.uri} overlaps the source, {source.uri}. Give a destination outside it."
        )


def require_updatable(source: Store, destination: Store) -> None:
    """A source that has moved is known by still having most of the files that were migrated."""
    _require_apart(source, destination)
    if destination.stat(MIGRATED_FROM) is None:
        raise RefusedError(
            f"{destination.uri} holds no migration to update. "
            "Check its path, or migrate into it without --update."
        )
    if not (destination.directories(JOURNAL) or destination.stat(UNFINISHED_MIGRATION)):
        raise RefusedError(
            f"{destination.uri} has lost {JOURNAL}, so nothing says which rows it has had. "
            "Restore that from a backup, or migrate into a new directory."
        )
    begun = read_state(destination, MIGRATED_FROM)
    if tuple(begun["location"]) != source.location:
        runs = (commit for commit in commits(destination) if commit.job == MigrationReport.job)
        migrated = {(it["path"], it["size"]) for run in runs for it in run.details["sources"]}
        there = migrated & {(entry.path, entry.size) for entry in source.files("data")}
        if 2 * len(there) <= len(migrated):
            raise RefusedError(
                f"{destination.uri} holds a migration from {begun['source']}, and {source.uri} "
                "does not seem to be that catalog. Use --update with that source."
            )


def choices_for_update(destination: Store, given: Choices, taken: Collection[Entry]) -> Choices:
    """The recorded choices, and any given ones that bear on none of the files already `taken`."""
    earlier = recorded_choices(destination)
    if "off_step" not in read_state(destination, MIGRATED_FROM)["choices"]:
        earlier = replace(earlier, off_step=RELABEL)  # As 0.1.0 did without being asked.
    choices = replace(
        given.following(earlier),
        exclude=list(dict.fromkeys([*earlier.exclude, *given.exclude])),
        widen_coverage=earlier.widen_coverage or given.widen_coverage,
    )
    earlier = replace(earlier, off_step=earlier.off_step or choices.off_step)
    for entry in taken if choices != earlier else ():
        if choices.supplied(entry.path) != earlier.supplied(entry.path):
            raise RefusedError(f"{entry.path}: {OTHER_OPTIONS}")
    return choices


def record_choices(destination: Store, choices: Choices) -> None:
    if choices != recorded_choices(destination):
        record = read_state(destination, MIGRATED_FROM) | {"choices": asdict(choices)}
        destination.replace(MIGRATED_FROM, write_state(record))


def require_usable(source: Store, destination: Store, resume: bool) -> bool:
    """Returns whether an earlier run has begun the migration."""
    _require_apart(source, destination)
    if destination.stat("") is not None:
        raise RefusedError(f"{destination.uri} is a file. Give a new or empty directory.")
    paths = [entry.path for entry in destination.files()]
    # A run that died before it began leaves only its lock and scratch files.
    used = (MIGRATED_FROM, UNFINISHED_MIGRATION, JOURNAL, PENDING)
    if not any(path.startswith(used) or not path.startswith(f"{STATE}/") for path in paths):
        return False
    if MIGRATED_FROM not in paths or not (resume or UNFINISHED_MIGRATION in paths):
        nothing = ", and holds no migration to resume" if resume else ""
        update = ", or add --update to bring it up to date" if MIGRATED_FROM in paths else ""
        raise RefusedError(
            f"{destination.uri} is not empty{nothing}. Give a new or empty directory{update}."
        )
    begun = read_state(destination, MIGRATED_FROM)
    if tuple(begun["location"]) != source.location:
        raise RefusedError(
            f"{destination.uri} holds a migration from {begun['source']}. "
            "Use --resume with that source, or give a new or empty directory."
        )
    if not resume:
        raise RefusedError(f"{destination.uri} is not empty: it is partly migrated. Add --resume.")
    return True


def begin(source: Store, destination: Store, choices: Choices) -> None:
    record = {"source": source.uri, "location": source.location, "choices": asdict(choices)}
    destination.replace(MIGRATED_FROM, write_state(record))
    destination.replace(UNFINISHED_MIGRATION, write_state({}))


def finish(run: Run, written: float, guards: Sequence[str] | None = None) -> None:
    """`lift_migration_guards` explains the arguments."""
    run.lock.confirm()
    lift_migration_guards(run.store, written, guards)
    run.store.delete(UNFINISHED_MIGRATION)


def recorded_choices(destination: Store) -> Choices:
    """How a destination was migrated, if Drydock did it."""
    if destination.stat(MIGRATED_FROM) is None:
        return Choices()
    return Choices(**read_state(destination, MIGRATED_FROM)["choices"])
