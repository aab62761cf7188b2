"""Finding the runs and staged files below a staging root, in the 1.x and 2.x layouts."""

from __future__ import annotations

import difflib
import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from drydock.catalog.errors import MissingError, RefusedError
from drydock.catalog.formats.families import CUSTOM, DATA, Family
from drydock.catalog.formats.legacy_layouts import ANY_INSTRUMENT, Place, locate
from drydock.catalog.formats.litter import left_by
from drydock.catalog.storage.store import Entry, Store

LIVE = "live"
ENVIRONMENTS = (LIVE, "sandbox", "backtest")
MANIFEST = "_nautilus_run_manifest.json"
PARTIAL = ".feather.partial"
NAME = re.compile(r"(.+?)(?:_([0-9]{1,20})(?:-([0-9]{1,9}))?)?\.feather(?:\.partial)?", re.DOTALL)


class StagedFile(NamedTuple):
    entry: Entry
    name: str
    """Its path once it is sealed."""

    stream: str
    """What the files that one writer rotates through share, such as `live/a/quotes/quotes`."""

    turn: tuple[int, int]
    """The writer's clock when it opened the file, and its count of files on that instant."""

    @classmethod
    def of(cls, entry: Entry) -> StagedFile | None:
        directory, _, name = entry.path.rpartition("/")
        if (match := NAME.fullmatch(name)) is None:
            return None
        prefix, clock, count = match.groups("0")
        sealed = entry.path.removesuffix(".partial")
        return cls(entry, sealed, f"{directory}/{prefix}", (int(clock), int(count)))

    @property
    def is_partial(self) -> bool:
        return self.entry.path.endswith(PARTIAL)

    @property
    def sealed_by_name(self) -> bool:
        """Whether it is in the 2.x layout, where only a finished file ends in `.feather`."""
        *directories, prefix = self.stream.split("/")[2:]
        return directories in ([prefix], [DATA, CUSTOM, prefix]) or prefix == ANY_INSTRUMENT


@dataclass(frozen=True)
class Stream:
    name: str
    files: Sequence[StagedFile]
    """In the order that they were written."""

    @property
    def type_directory(self) -> str:
        """Where a catalog of the writer's release would keep these rows, below `data/`."""
        *directories, prefix = self.name.split("/")[2:]
        return "/".join(directories).removeprefix(f"{DATA}/").removeprefix("instruments/") or prefix

    @cached_property
    def place(self) -> Place | None:
        return locate(self.type_directory)

    @property
    def family(self) -> Family | None:
        return self.place.family if self.place else None

    def holds_any(self, families: Sequence[Family]) -> bool:
        return self.place is not None and any(map(self.place.holds, families))


@dataclass
class StagedRun:
    path: str
    """Such as `live/<instance_id>`."""

    streams: list[Stream] = field(default_factory=list)

    def status(self, staging: Store) -> str | None:
        """From its manifest, which only some runs have."""
        with suppress(MissingError, ValueError, AttributeError):
            manifest = json.loads(staging.read(f"{self.path}/{MANIFEST}"))
            return str(manifest.get("status"))
        return None


def find_runs(
    staging: Store, environments: Sequence[str], names: Sequence[str], allow_absent: bool = False
) -> list[str]:
    """The paths of the chosen runs. Refuses an environment or a run that is not there."""
    present = staging.directories()
    for environment in environments:
        if environment not in ENVIRONMENTS:
            raise RefusedError(
                f"{environment!r} is not an environment. Use {', '.join(ENVIRONMENTS)}."
            )
        if environment not in present and not allow_absent:
            raise RefusedError(
                f"{staging.uri} has no {environment}/ directory. Check the path and environment."
            )
    runs = [
        f"{environment}/{name}"
        for environment in ENVIRONMENTS
        if environment in present
        for name in staging.directories(environment)
    ]
    chosen = [run for run in runs if not environments or run.partition("/")[0] in environments]
    for name in names:
        if not any(_is_called(run, name) for run in chosen):
            alike = [run for run in runs if _is_called(run, name)]
            alike = alike or difflib.get_close_matches(name, runs, 3, 0.3)
            advice = f"It has {', '.join(alike)}." if alike else "Check the name and the path."
            where = f" in {' or '.join(environments)}" if environments else ""
            raise RefusedError(f"{staging.uri} has no run {name!r}{where}. {advice}")
    return [run for run in chosen if not names or any(_is_called(run, name) for name in names)]


def require_staging(staging: Store, catalog: Store) -> None:
    """A root that no node has written to yet passes if it is empty, or is the catalog."""
    present = staging.directories()
    if set(present).intersection(ENVIRONMENTS):
        return
    root = local_root(staging)
    if present and staging.location == catalog.location:
        return
    if root is None or not root.is_dir() or present or staging.files():
        raise RefusedError(
            f"There are no staged runs at {staging.uri}. "
            "Give the directory that holds backtest/, sandbox/ or live/."
        )


def list_run(staging: Store, path: str) -> StagedRun:
    """Only Feather files are ever looked at. A 1.x run's `config.json` may hold credentials."""
    by_stream: dict[str, dict[str, StagedFile]] = defaultdict(dict)
    for file in filter(None, map(StagedFile.of, staging.files(path))):
        # A listing made during a rename can show both names. The sealed one sorts first.
        by_stream[file.stream].setdefault(file.name, file)
    streams = [
        Stream(name, sorted(files.values(), key=attrgetter("turn")))
        for name, files in sorted(by_stream.items())
        if not _is_hidden(next(iter(files)))
    ]
    return StagedRun(path, streams)


def _is_hidden(path: str) -> bool:
    return bool(left_by(path)) or any(part.startswith(".") for part in path.split("/")[2:])


def local_root(store: Store) -> Path | None:
    return Path(os.path.normpath(store.uri)) if store.on_disk else None


def _is_called(run: str, name: str) -> bool:
    return name.strip("/") in (run, run.partition("/")[2])
