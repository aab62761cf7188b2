"""Remembering files that look unconsolidated by name and cannot be improved.

A long gap or a change of precision leaves several files in one period. The record, one for each
directory below `_drydock/finished/`, saves reading them again. It also holds the period that `auto`
chose, where the merged files' sizes would now suggest another. It is safe to delete.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress

from blake3 import blake3

from drydock.catalog.errors import MissingError, RefusedError
from drydock.catalog.formats.instants import DAY
from drydock.catalog.jobs.consolidate.periods import SHORTER, Length
from drydock.catalog.journal.records import read_state, write_state
from drydock.catalog.storage.store import STATE, Entry, Store

FINISHED = f"{STATE}/finished"


class Finished:
    def __init__(self, store: Store, directory: str, rules: str) -> None:
        """What was finished under other `rules` does not count."""
        self._store, self._path, self._rules = store, f"{FINISHED}/{directory}.json", rules
        self._first_files: dict[str, str] = {}
        self._lengths: dict[str, Length] = {}
        with suppress(MissingError, RefusedError, KeyError, TypeError, ValueError):
            record = read_state(store, self._path)
            self._first_files = dict(record["groups"])
            self._lengths = dict(record.get("lengths", {}))

    def __contains__(self, group: Collection[Entry]) -> bool:
        return self._key(group) in self._first_files

    def length_for(self, files: Collection[Entry]) -> Length | None:
        """The period that left the directory with just these files, if it was kept."""
        length = self._lengths.get(self._key(files)) if self._lengths else None
        return length if length in (DAY, *SHORTER) else None

    def update(
        self, groups: Iterable[Collection[Entry]], files: Collection[Entry], length: Length | None
    ) -> None:
        """Add `groups`, and forget those whose first file is not among the directory's `files`."""
        present = {entry.name for entry in files}
        known = {key: name for key, name in self._first_files.items() if name in present}
        known |= {self._key(group): min(entry.name for entry in group) for group in groups}
        lengths = {self._key(files): length} if length else {}
        if (known, lengths) != (self._first_files, self._lengths):
            self._store.replace(self._path, write_state({"groups": known, "lengths": lengths}))

    def _key(self, group: Collection[Entry]) -> str:
        # Not by version, which copying the catalog would change.
        lines = [self._rules, *sorted(f"{entry.name} {entry.size}" for entry in group)]
        return blake3("\n".join(lines).encode(errors="backslashreplace")).hexdigest(16)
