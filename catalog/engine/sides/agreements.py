"""Which files of two catalogs are known to agree, so that nothing has to read them again.

    _drydock/compared/<hash of the source's URI>.json

It holds a hash for each set of files that a run found to agree, made of their names, sizes and
versions. Losing it costs only time.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from blake3 import blake3

from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.engine.sides.pairs import Counterparts, DirectoryPair
from drydock.catalog.errors import MissingError
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.journal.records import DamagedStateError, read_state, write_state
from drydock.catalog.storage.store import STATE, Store

COMPARED = f"{STATE}/compared"


class Agreements:
    """List both catalogs before asking. With `reread`, nothing counts as known."""

    def __init__(self, source: Store, target: Store, *, reread: bool = False) -> None:
        self._source, self._target, self._reread = source, target, reread
        self._found: dict[str, set[str]] = {}

    def in_doubt(self, pair: DirectoryPair, *, adding: bool = False) -> list[Counterparts]:
        """Those that may differ or, for `adding`, may have something that the target lacks."""
        path = pair.ours.path
        known = {*self._stored.get(path, ()), *self._reverse.get(path, ())}
        # Another selection's files would be read again if they were forgotten.
        bounded = pair.bounds != ALL_TIME and not self._reread
        found = self._found[path] = set(self._stored.get(path, ())) if bounded else set()

        def is_settled(overlap: Counterparts) -> bool:
            if not (overlap.theirs and overlap.ours):
                return adding and not overlap.theirs
            if self._reread:
                return False
            # A manifest does not notice a file that was written over, as a version does.
            if (key := _key(pair, overlap, True)) in known or (not known and self._equal(overlap)):
                found.add(key)
                return True
            if (key := _key(pair, overlap, False)) in known:
                found.add(key)
                return adding
            return False

        return [overlap for overlap in pair.overlaps if not is_settled(overlap)]

    def learn(self, pair: DirectoryPair, overlaps: Iterable[Counterparts], *, alike: bool) -> None:
        """The target's files are `alike`, or at least lack nothing."""
        found = self._found.setdefault(pair.ours.path, set())
        found.update(_key(pair, overlap, alike) for overlap in overlaps)

    def keep(self) -> None:
        """Store what was found, under the target's lock."""
        known = self._stored | {path: sorted(keys) for path, keys in self._found.items()}
        known = {path: keys for path, keys in known.items() if keys}
        if known != self._stored:
            self._target.replace(_path(self._source), write_state({"directories": known}))

    @cached_property
    def _their_manifest(self) -> Manifest:
        return Manifest(self._source)

    @cached_property
    def _our_manifest(self) -> Manifest:
        return Manifest(self._target)

    @cached_property
    def _stored(self) -> dict[str, list[str]]:
        return _read(self._target, self._source)

    @cached_property
    def _reverse(self) -> dict[str, list[str]]:
        return _read(self._source, self._target)

    def _equal(self, overlap: Counterparts) -> bool:
        if (twins := overlap.twins) is None:
            return False
        theirs = self._their_manifest.digest(twins[0])
        return theirs is not None and theirs == self._our_manifest.digest(twins[1])


def _path(source: Store) -> str:
    return f"{COMPARED}/{blake3(ascii(source.uri).encode()).hexdigest(8)}.json"


def _read(target: Store, source: Store) -> dict[str, list[str]]:
    with suppress(MissingError, DamagedStateError, KeyError, TypeError, AttributeError):
        stored = read_state(target, _path(source))["directories"]
        return {path: list(map(str, keys)) for path, keys in stored.items()}
    return {}


def _key(pair: DirectoryPair, overlap: Counterparts, alike: bool) -> str:
    """Being alike has no direction, so a restore can use what a backup found."""
    span = overlap.span
    reach = Interval(span.start - 1, span.end)  # Whether a book is cut depends on what precedes.
    sides = [
        (tuple(bounds.within(reach)), [(it.path, it.size, it.version) for it in files])
        for bounds, files in ((pair.bounds, overlap.theirs), (pair.our_bounds, overlap.ours))
    ]
    stated = (alike, overlap.opens_book, sorted(sides) if alike else sides)
    return blake3(ascii(stated).encode()).hexdigest(10)
