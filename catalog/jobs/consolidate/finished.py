"""Remembering files that look unconsolidated by name and cannot be improved.

A long gap or a change of precision leaves several files in one period. The record, one for each
directory below `_drydock/finished/`, only saves reading them again: it is safe to delete.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress

from blake3 import blake3

from drydock.catalog.errors import MissingError, RefusedError
from drydock.catalog.journal.records import read_state, write_state
from drydock.catalog.storage.store import STATE, Entry, Store

FINISHED = f"{STATE}/finished"


class Finished:
    def __init__(self, store: Store, directory: str, rules: str) -> None:
        """What was finished under other `rules` does not count."""
        self._store, self._path, self._rules = store, f"{FINISHED}/{directory}.json", rules
        self._first_files: dict[str, str] = {}
        with suppress(MissingError, RefusedError, KeyError, TypeError, ValueError):
            self._first_files = dict(read_state(store, self._path)["groups"])

    def __contains__(self, group: Collection[Entry]) -> bool:
        return self._key(group) in self._first_files

    def update(self, groups: Iterable[Collection[Entry]], present: Collection[str]) -> None:
        """Add `groups`, and forget those whose first file is not among the `present` names."""
        known = {key: name for key, name in self._first_files.items() if name in present}
        known |= {self._key(group): min(entry.name for entry in group) for group in groups}
        if known != self._first_files:
            self._store.replace(self._path, write_state({"groups": known}))

    def _key(self, group: Collection[Entry]) -> str:
        # Not by version, which copying the catalog would change.
        lines = [self._rules, *sorted(f"{entry.name} {entry.size}" for entry in group)]
        return blake3("\n".join(lines).encode(errors="backslashreplace")).hexdigest(16)
