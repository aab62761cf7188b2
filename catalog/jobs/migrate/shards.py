"""Splitting a migration among shards. Each destination directory belongs to one of them."""

from collections import Counter
from collections.abc import Sequence

from drydock.catalog.engine.shards import split
from drydock.catalog.jobs.migrate.plan import Planned


def shares_of(files: Sequence[Planned], shards: int) -> list[list[Planned]]:
    leaders: dict[str, str] = {}

    def leader(directory: str) -> str:
        while directory in leaders:
            directory = leaders[directory]
        return directory

    # A source with several identifiers ties their directories together.
    for file in files:
        first, *others = sorted({leader(target.directory) for target in file.targets.values()})
        leaders.update(dict.fromkeys(others, first))
    homes = [leader(min(file.targets.values()).directory) for file in files]
    weights: Counter[str] = Counter()
    for file, home in zip(files, homes, strict=True):
        weights[home] += file.source.entry.size
    return [
        [file for file, home in zip(files, homes, strict=True) if home in share]
        for share in map(set, split(weights, shards))
    ]
