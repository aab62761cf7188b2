"""Splitting a migration among shards. Each destination directory belongs to one of them."""

from collections.abc import Sequence

from drydock.catalog.engine.shards import split
from drydock.catalog.jobs.migrate.plan import Planned, linked


def shares_of(files: Sequence[Planned], shards: int) -> list[list[Planned]]:
    # A source with several identifiers ties their directories together.
    tied = {
        min(group[0].targets.values()).directory: group
        for group in linked(files, lambda target: target.directory)
    }
    weights = {home: sum(file.source.entry.size for file in group) for home, group in tied.items()}
    return [[file for home in share for file in tied[home]] for share in split(weights, shards)]
