"""Whether a migration may write to a destination, and what an earlier one did there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.plan import Planned
from drydock.catalog.jobs.migrate.report import MigrationReport
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    UNFINISHED_MIGRATION,
    commits,
    read_state,
    write_state,
)
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.legacy.kept import KEPT
from drydock.catalog.storage.store import STATE, Entry, Store

MIGRATED_FROM = f"{STATE}/source.json"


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
                    "so there is nothing to resume. Migrate into a new directory."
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
            Failure(path, f"it has changed or gone {where}. Migrate into a new directory.")
            for paths, where in ((changed, "since it was migrated"), (lost, "in the destination"))
            for path in paths
        ]


def source_details(files: Iterable[Planned]) -> list[dict[str, Any]]:
    entries = (file.source.entry for file in files)
    return [{"path": e.path, "size": e.size, "version": e.version} for e in entries]


def require_usable(source: Store, destination: Store, resume: bool) -> None:
    if source.overlaps(destination):
        raise RefusedError(
            f"{destination.uri} overlaps the source, {source.uri}. Give a destination outside it."
        )
    if destination.stat("") is not None:
        raise RefusedError(f"{destination.uri} is a file. Give a new or empty directory.")
    paths = [entry.path for entry in destination.files()]
    # A run that died before it began leaves only its lock and scratch files.
    used = (MIGRATED_FROM, UNFINISHED_MIGRATION, JOURNAL, PENDING)
    if not any(path.startswith(used) or not path.startswith(f"{STATE}/") for path in paths):
        return
    if MIGRATED_FROM not in paths or not (resume or UNFINISHED_MIGRATION in paths):
        nothing = ", and holds no migration to resume" if resume else ""
        raise RefusedError(
            f"{destination.uri} is not empty{nothing}. Give a new or empty directory."
        )
    begun = read_state(destination, MIGRATED_FROM)
    if tuple(begun["location"]) != source.location:
        raise RefusedError(
            f"{destination.uri} holds a migration from {begun['source']}. "
            "Use --resume with that source, or give a new or empty directory."
        )
    if not resume:
        raise RefusedError(f"{destination.uri} is not empty: it is partly migrated. Add --resume.")


def begin(source: Store, destination: Store, choices: Choices) -> None:
    record = {"source": source.uri, "location": source.location, "choices": asdict(choices)}
    destination.replace(MIGRATED_FROM, write_state(record))
    destination.replace(UNFINISHED_MIGRATION, write_state({}))


def recorded_choices(destination: Store) -> Choices:
    """How a destination was migrated, if Drydock did it."""
    if destination.stat(MIGRATED_FROM) is None:
        return Choices()
    return Choices(**read_state(destination, MIGRATED_FROM)["choices"])
