"""Laying the directories and files of two catalogs side by side, from their listings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.extract import selected_series, with_instruments
from drydock.catalog.dataset.globs import as_read_in
from drydock.catalog.dataset.selection import Directory, select, unknown_directories
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.sources import coverages
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.books import DELTAS
from drydock.catalog.formats.families import DATA, Kind
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    hull,
    overlapping,
    union,
)
from drydock.catalog.journal.view import visible_files
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

Files = dict[Entry, Interval]


class Extent(NamedTuple):
    types: list[str] | None = None
    identifiers: list[str] | None = None
    bounds: Interval = ALL_TIME


@dataclass(slots=True)
class Counterparts:
    """Files of both sides whose names overlap. No other file can hold a row of their time."""

    theirs: Files
    ours: Files

    opens_book: bool = False
    """Whether it must begin with the book at the cut."""

    @property
    def span(self) -> Interval:
        return hull([*self.theirs.values(), *self.ours.values()])

    @property
    def twins(self) -> tuple[Entry, Entry] | None:
        """Its two files, if they could be copies of each other."""
        if len(self.theirs) == len(self.ours) == 1 and not self.opens_book:
            ((theirs, their_name),), ((ours, our_name),) = self.theirs.items(), self.ours.items()
            if theirs.size == ours.size and their_name == our_name:
                return theirs, ours
        return None


@dataclass(frozen=True)
class DirectoryPair:
    source: Store
    theirs: Directory
    target: Store
    ours: Directory

    bounds: Interval
    """Of the source's rows that count."""

    our_bounds: Interval

    their_custody: Custody
    our_custody: Custody
    """Both only judge what is read against the manifest, and write nothing."""

    @cached_property
    def overlaps(self) -> list[Counterparts]:
        """In order of time."""
        theirs = coverages(self.source, self.theirs.selected)
        ours = coverages(self.target, self.ours.selected)
        sides = (theirs, self.bounds), (ours, self.our_bounds)
        files = [
            (name, side, entry)
            for side, (names, bounds) in enumerate(sides)
            for entry, name in names.items()
            if name.intersects(bounds)
        ]
        found = []
        for group in overlapping(sorted(files, key=lambda it: it[0]), lambda it: it[0]):
            found.append(overlap := Counterparts({}, {}))
            for name, side, entry in group:
                (overlap.ours if side else overlap.theirs)[entry] = name
        if self._cuts_book():
            for overlap in [it for it in found if any(entry.size for entry in it.theirs)][:1]:
                overlap.opens_book = True
        return found

    def their_coverage(self, overlap: Counterparts) -> list[Interval]:
        return union(name.within(self.bounds) for name in overlap.theirs.values())

    def our_coverage(self, overlap: Counterparts) -> list[Interval]:
        return union(name.within(self.our_bounds) for name in overlap.ours.values())

    def reaches(self, instant: int) -> bool:
        """Whether a file of the destination has the rows up to this instant."""
        names = coverages(self.target, [entry for entry in self.ours.files if entry.size])
        return any(name.start <= instant <= name.end for name in names.values())

    def _cuts_book(self) -> bool:
        """Not if the destination has the deltas up to the cut, and keeps them."""
        if self.theirs.family != DELTAS or not (start := self.bounds.start):
            return False
        names = coverages(self.source, [entry for entry in self.theirs.files if entry.size])
        ends = [min(name.end, start - 1) for name in names.values() if name.start < start]
        return bool(ends) and (self.our_bounds.start < start or not self.reaches(max(ends)))


def source_directories(
    source: Store, scope: Extent, *, missing_ok: bool = False
) -> tuple[list[Directory], list[str]]:
    """The selection with its instruments, and notices. Selecting everything opens no file."""
    if scope != Extent():
        return with_instruments(source, *scope, missing_ok=missing_ok)
    found = select(source)
    strange = [
        f"{path} is of no known type, and is left out." for path in unknown_directories(source)
    ]
    return found, [*Aliases(source).notices(it.path for it in found), *strange]


def paired(
    source: Store,
    directories: Iterable[Directory],
    target: Store,
    scope: Extent,
    *,
    exclusive: bool = False,
) -> list[DirectoryPair]:
    """These directories of the source, and the rest of the selection in the target, by path.

    If the selection is `exclusive`, the target's rows outside the bounds count as well.
    """
    our_bounds = ALL_TIME if exclusive else scope.bounds
    held = {it.path: it for it in _held(source, target, scope, our_bounds)}
    aliases, custodies = Aliases(target), (Custody(source), Custody(target))
    theirs: dict[str, Directory] = {}
    for directory in directories:
        if (other := theirs.setdefault(aliases.home(directory.path), directory)) is not directory:
            raise RefusedError(
                f"A link makes one directory of {other.path} and {directory.path} in {target.uri}, "
                f"and they are two in {source.uri}. Select one of them, or remove the link."
            )

    def one(path: str) -> DirectoryPair:
        family = (theirs.get(path) or held[path]).family
        nothing = Directory(family, path, (), ())
        is_instrument = family.kind is Kind.INSTRUMENT
        ours = held.get(path, nothing)
        if path not in held and scope != Extent():
            files = tuple(it for it in visible_files(target, path) if it.directory == path)
            ours = replace(nothing, files=files, selected=files if is_instrument else ())
        bounds = (ALL_TIME, ALL_TIME) if is_instrument else (scope.bounds, our_bounds)
        return DirectoryPair(source, theirs.get(path, nothing), target, ours, *bounds, *custodies)

    return list(ordered_map(one, sorted({*theirs, *held}), target.concurrency))


def unselected(pair: DirectoryPair) -> list[Interval]:
    """The coverage of the destination's files that hold another identifier, or another time."""
    others = set(pair.ours.files).difference(pair.ours.selected)
    return union(filter(None, (coverage_of(entry.path) for entry in others)))


def _held(source: Store, store: Store, scope: Extent, bounds: Interval) -> list[Directory]:
    """No instrument belongs to a range of time, so there only the source's are selected."""
    if DATA not in store.directories():
        return []
    names = as_read_in(source, scope.identifiers)
    found = selected_series(store, scope.types, names, bounds, missing_ok=True)
    if any(it.linked for it in found):
        # Where the source lacks the link, it cannot say what the other identifier should have.
        ours, theirs = Aliases(store), Aliases(source)
        found = [
            it if {*ours.of(it.path)} <= {*theirs.of(it.path)} else it.as_named() for it in found
        ]
    return [it for it in found if scope.bounds == ALL_TIME or it.family.kind is not Kind.INSTRUMENT]
