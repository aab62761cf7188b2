"""Directories that links give several names, as after a ticker is renamed."""

from collections.abc import Iterable
from contextlib import suppress

from drydock.catalog.errors import DataError
from drydock.catalog.formats.families import Family, family_at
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

    def home(self, directory: str) -> str:
        """The one path of its type to change it by, so that the journal knows it by one name."""
        family = family_at(directory)
        return next((path for path in self.of(directory) if family_at(path) == family), directory)

    def renames(self, family: Family, identifier: str, other: str) -> bool:
        """Whether a link makes one directory of these two identifiers' own."""
        with suppress(DataError):  # `other` is what a file states, and may have no directory.
            own, others = family.path(identifier), family.path(other)
            return own != others and others in self.of(own)
        return False

    def notices(self, directories: Iterable[str]) -> list[str]:
        groups = dict.fromkeys(tuple(self.of(directory)) for directory in directories)
        return [
            f"{' and '.join(paths)} are one directory, through a link. It is handled once."
            for paths in groups
            if len(paths) > 1
        ]
