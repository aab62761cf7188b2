"""Directories that links give several names, as after a ticker is renamed."""

from collections.abc import Collection, Iterable

from drydock.catalog.formats.families import Family, family_at
from drydock.catalog.formats.identifiers import directory_name
from drydock.catalog.storage.store import Store


class Aliases:
    def __init__(self, store: Store) -> None:
        self._paths = {path: paths for paths in store.linked_directories() for path in paths}

    def of(self, directory: str) -> list[str]:
        """Its paths that belong to a type, the most direct first."""
        above = directory
        while above and above not in self._paths:
            above = above.rpartition("/")[0]
        paths = [path + directory.removeprefix(above) for path in self._paths.get(above, ())]
        return list(filter(family_at, paths)) or [directory]

    def home(self, directory: str, families: Collection[Family] = ()) -> str:
        """The one path to work on it by: within `families`, or else within its own."""
        families = families or [family for family in [family_at(directory)] if family]
        return next((path for path in self.of(directory) if family_at(path) in families), directory)

    def renames(self, family: Family, identifier: str, other: str) -> bool:
        """Whether a link makes one directory of these two identifiers' own."""
        differ = directory_name(identifier) != directory_name(other)
        return differ and family.path(other) in self.of(family.path(identifier))

    def notices(self, directories: Iterable[str]) -> list[str]:
        groups = dict.fromkeys(tuple(self.of(directory)) for directory in directories)
        return [
            f"{' and '.join(paths)} are one directory, through a link. It is handled once."
            for paths in groups
            if len(paths) > 1
        ]
