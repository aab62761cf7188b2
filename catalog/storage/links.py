"""Symbolic links in a catalog: those that lead nowhere, those in the trash, and second names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from drydock.catalog.errors import StorageError
from drydock.catalog.storage.store import STATE

IN_TRASH = re.compile(rf"{STATE}/trash/[^/]+/[^/]+/(.+)", re.DOTALL)


class BrokenLinkError(StorageError):
    """What lies behind the link is unknown, which is not the same as absent."""


def refuse_broken(path: Path) -> None:
    """For a path that was not found: raise if the way to it ends at a link."""
    for place in (path, *path.parents):
        if place.exists():
            return
        if place.is_symlink():
            raise BrokenLinkError(
                f"{place} is a link to {place.readlink()}, which is not there. "
                "Mount its disk, or mend or remove the link, then run again."
            )


def retired_target(root: Path, path: str) -> Path | None:
    """What a link in the trash stands for. It keeps its text, which is read from where it was."""
    if (match := IN_TRASH.fullmatch(path)) is None or not (link := root / path).is_symlink():
        return None
    target = Path(os.path.realpath((root / match[1]).parent / link.readlink()))
    commit = Path(os.path.realpath(root / path.removesuffix(match[1])))
    beside = Path(os.path.realpath(link))
    # Its target may have been retired along with it.
    return beside if beside.is_relative_to(commit) and beside.is_file() else target


def linked_directories(root: Path) -> list[list[str]]:
    """For each data directory that a link leads to, all of its paths, the most direct first."""
    found = list(_directories(root, "data", os.path.realpath(root / "data"), 0))
    if not any(links for links, _, _ in found):
        return []
    paths = defaultdict(list)
    for _, path, real in sorted(found):
        paths[real].append(path)
    return [paths[real] for real in sorted({real for links, _, real in found if links})]


def _directories(root: Path, parent: str, real: str, links: int) -> Iterator[tuple[int, str, str]]:
    """Those of types and identifiers: how many links are on the way, the path and the real one."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for child in list(os.scandir(root / parent)):
            if child.is_dir():
                path, linked = f"{parent}/{child.name}", child.is_symlink()
                target = os.path.realpath(child) if linked else f"{real}{os.sep}{child.name}"
                yield links + linked, path, target
                if parent in ("data", "data/custom"):
                    yield from _directories(root, path, target, links + linked)
