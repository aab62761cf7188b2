"""Which files an edit changes, and where their rows go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import FileFacts
from drydock.catalog.dataset.selection import (
    Directory,
    bar_types_of,
    families_in,
    identifier_of,
    select,
)
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.columns import is_text
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.intervals import Interval, is_data_file, missing
from drydock.catalog.formats.reader import naming, read_tables
from drydock.catalog.jobs.edit.options import Request
from drydock.catalog.jobs.edit.rewriting import edited_schema, renamed_rows
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry


@dataclass
class Held:
    """A file, and whose rows it holds."""

    facts: FileFacts
    owner: str | None
    coverage: Interval


@dataclass
class Piece:
    """The rows that a file has in one span, which go on together."""

    file: Held
    span: Interval

    coverage: Interval
    """What the span becomes."""

    timed: bool = False
    """Whether they are shifted and relabelled as asked. Any piece is renamed."""


@dataclass
class Destination:
    directory: Directory
    pieces: list[Piece] = field(default_factory=list)


class EditPlan:
    def __init__(self, attempt: Attempt, request: Request) -> None:
        self._attempt, self._store, self._request = attempt, attempt.store, request
        self._aliases = Aliases(self._store)
        self.directories: dict[str, Directory] = {}
        self._held: dict[str, list[Held]] = {}
        self.destinations: dict[str, Destination] = {}
        self.leaving: dict[str, dict[Entry, Held]] = defaultdict(dict)
        """By directory, the files to retire."""

        self.moves: set[tuple[str, str]] = set()
        """The directories that the identifier's rows leave and enter, which may be one."""

        found = False
        for family in families_in(self._store):
            if request.new or request.takes(family):
                for path, name in self._homes(family):
                    found |= self._take_own(self.directory(family, path), name)
        if not found and request.families != frozenset():
            self._refuse()
        if request.new:
            self._take_mentions()

    def directory(self, family: Family, path: str) -> Directory:
        if path not in self.directories:
            listed = self._attempt.context.custody.files(path)
            files = tuple(entry for entry in listed if is_data_file(entry.path))
            self.directories[path] = Directory(family, path, files, files)
        return self.directories[path]

    def held_in(self, directory: Directory) -> list[Held]:
        def held(entry: Entry) -> Held:
            facts = read_contents(self._store, entry)
            with naming(entry):
                owner = identifier_of(self._store, directory.family, entry, facts)
            if (coverage := facts.coverage or facts.span) is None:
                raise RefusedError(f"{entry.path} has no rows or interval. Run drydock repair.")
            return Held(facts, owner, coverage)

        if directory.path not in self._held:
            files = ordered_map(held, directory.files, self._store.concurrency)
            self._held[directory.path] = list(files)
        return self._held[directory.path]

    def _homes(self, family: Family) -> Iterator[tuple[str, str]]:
        old = self._request.old
        mixed = family.name == "Bar" or family.kind is Kind.CUSTOM
        bar_types = bar_types_of(self._store, old, family) if mixed else ()
        for name in dict.fromkeys([old, *bar_types]):
            yield self._aliases.home(family.path(name)), name

    def _take_own(self, directory: Directory, name: str) -> bool:
        """A file that does not say whose it is goes with the others, unless those are mixed."""
        request, family, files = self._request, directory.family, self.held_in(directory)
        owners = {file.owner for file in files if file.owner}
        linked = partial(self._aliases.renames, family, name)
        ours: set[str | None] = {
            it for it in owners if it == name or (not request.new and linked(it))
        }
        own = [file for file in files if file.owner in ours or (ours == owners and not file.owner)]
        target = self._aliases.home(family.path(request.renamed(name)))
        for file in own:
            schema, span = file.facts.schema, file.coverage.within(request.bounds)
            timed = request.takes(family)
            relabelled = edited_schema(request, family, schema, timed).metadata != schema.metadata
            if span.start <= span.end and (request.new or request.shift or relabelled):
                coverage = request.shifted(span) if timed else span
                rest = (Piece(file, it, it) for it in missing(file.coverage, [span]))
                self._take(directory, target, Piece(file, span, coverage, timed), *rest)
                self.moves.add((directory.path, target))
        return bool(own)

    def _take_mentions(self) -> None:
        """Records, definitions and custom data may name it from any directory."""
        request, store = self._request, self._store

        def mentions(family: Family, file: Held) -> bool:
            schema, entry = file.facts.schema, file.facts.entry
            texts = [field.name for field in schema if is_text(field.type)]
            if edited_schema(request, family, schema, False) is not schema:
                return True
            with naming(entry):
                tables = read_tables(store, entry, texts) if texts else ()
                return any(renamed_rows(request, table) is not table for table in tables)

        types = [it.directory for it in families_in(store) if it.kind is not Kind.MARKET_DATA]
        for found in select(store, types, missing_ok=True):
            directory = self.directory(found.family, found.path)
            taken = self.leaving.get(directory.path, {})
            files = [file for file in self.held_in(directory) if file.facts.entry not in taken]
            named = ordered_map(partial(mentions, found.family), files, store.concurrency)
            for file, names_it in zip(files, list(named), strict=True):
                if names_it:
                    moves = file.owner and request.names(file.owner)
                    path = found.family.path(request.renamed(file.owner or "")) if moves else None
                    target = self._aliases.home(path) if path else directory.path
                    self._take(directory, target, Piece(file, file.coverage, file.coverage))

    def _take(self, source: Directory, target: str, *pieces: Piece) -> None:
        self.leaving[source.path][pieces[0].file.facts.entry] = pieces[0].file
        if target not in self.destinations:
            self.destinations[target] = Destination(self.directory(source.family, target))
        self.destinations[target].pieces += pieces

    def _refuse(self) -> None:
        request = self._request
        types = sorted(it.directory for it in request.families) if request.families else None
        select(self._store, types, request.old, exact=True)  # Its refusal has hints.
        raise RefusedError(f"{self._store.uri} holds no market or custom data for {request.old!r}.")
