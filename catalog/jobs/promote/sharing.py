"""Finding the other catalogs that share a directory through a link, and may rely on its rows.

The way to a directory's owner is the directory's own path. The owner cannot see who links to it,
so a catalog that finds its staged rows through a link leaves a note there, with the way to itself.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from drydock.catalog.errors import AlreadyExistsError, RefusedError, explaining_storage
from drydock.catalog.journal.ownership import real_root
from drydock.catalog.journal.records import JOURNAL
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import STATE, Store

NOTE_SUFFIX = ".drydock-sharer"


def real_path(catalog: Store, directory: str) -> str:
    """The same for every name that links give the directory, in any catalog."""
    return os.path.realpath(real_root(catalog) / directory) if catalog.on_disk else directory


def announce_sharing(catalog: Store, directories: Iterable[str]) -> None:
    """Call it before the catalog comes to rely on rows that it has found in these directories."""
    for directory in directories if catalog.on_disk else ():
        root, real = real_root(catalog), Path(real_path(catalog, directory))
        if not real.is_relative_to(root):
            way = os.fsencode(os.path.relpath(root, real) if root.drive == real.drive else root)
            if not catalog.stat(note := f"{directory}/{blake3(way).hexdigest(8)}{NOTE_SUFFIX}"):
                with suppress(AlreadyExistsError):
                    catalog.create(note, way)


def sharers(catalog: Store, real_paths: Iterable[str]) -> list[Store]:
    """The other catalogs that own these directories, or have left a note in one."""
    if not catalog.on_disk:
        return []
    root, found = real_root(catalog), set[Path]()
    for real in map(Path, real_paths):
        with explaining_storage(real):
            found.update(_noted(real))
            if not real.is_relative_to(root):
                found.update(above for above in real.parents if (above / JOURNAL).is_dir())
    return [LocalStore(other) for other in sorted(found - {root})]


def _noted(directory: Path) -> Iterator[Path]:
    for note in directory.glob(f"[!.]*{NOTE_SUFFIX}"):
        other = (directory / os.fsdecode(note.read_bytes())).resolve()
        if not (other / STATE).is_dir():
            raise RefusedError(
                f"A promotion into {other} found its rows in {directory}, and that catalog is no "
                f"longer there to ask. Use drydock delete, or if no other catalog still relies on "
                f"this directory, delete {note}."
            )
        yield other
