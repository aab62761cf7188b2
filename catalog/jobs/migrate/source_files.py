"""What one source file is: its shape, whose rows it holds, and when they are from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from drydock.catalog.dataset.facts import FileFacts, describe, scan_spans
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.columns import is_text, labels_of
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.legacy_layouts import Place
from drydock.catalog.formats.reader import Footer, footer_and_digest, read_tables
from drydock.catalog.jobs.migrate.choices import FROM_PATH, Choices
from drydock.catalog.jobs.migrate.lost_metadata import IntactFiles
from drydock.catalog.jobs.migrate.partition_names import mapped_names
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.conversion import by_identifier
from drydock.catalog.legacy.custom import TELLING_COLUMNS
from drydock.catalog.legacy.origin import IdentityLostError, Origin, recognise
from drydock.catalog.legacy.restoration import Restoration, maybe_raws, restoration_of
from drydock.catalog.legacy.supplied import Supplied
from drydock.catalog.storage.store import Entry, Store


class SourceFile(NamedTuple):
    entry: Entry
    place: Place
    origin: Origin | None
    """None for a zero-byte file."""

    rows: int
    spans: dict[str | None, Interval]
    """The `ts_init` range of each identifier that it has rows for."""

    held: list[pa.Table]
    """An instrument file's rows, which the survey had to read, if there was room to keep them."""

    digest: str | None = None
    """A small remote file's hash, which spares asking whether it has changed."""


def defines_instruments(place: Place) -> bool:
    return place.family is None or place.family.kind is Kind.INSTRUMENT


class _Recognised(NamedTuple):
    schema: pa.Schema
    likeness: tuple[object, ...]
    place: Place
    origin: Origin


class SourceExaminer:
    def __init__(self, store: Store, choices: Choices, mappings: list[Entry]) -> None:
        self.store = store
        self.choices = choices
        self.intact_files: IntactFiles | None = None
        self._origins: dict[tuple[object, ...], Origin] = {}
        self._last: _Recognised | None = None
        self._mapped = cache(
            lambda name: mapped_names(store, (e for e in mappings if e.directory == name))
        )

    def examine(self, entry: Entry, place: Place) -> SourceFile | DrydockError | None:
        """None for a file that has lost metadata, until the intact ones are known."""
        if not entry.size:
            return SourceFile(entry, place, None, 0, {}, [])
        try:
            footer, digest = footer_and_digest(self.store, entry)
            if defines_instruments(place):  # It will be read whole, so its statistics need not be.
                facts = FileFacts(entry, footer.schema, footer.rows)
            else:
                facts = describe(self.store, entry, footer)
            place, origin = self._recognise(facts, place)
            if origin is None:
                return None if facts.rows else SourceFile(entry, place, None, 0, {}, [])
            spans: dict[str | None, Interval] = {}
            held: list[pa.Table] = []
            if facts.span and origin.identifier_column is None:
                spans = {origin.identifier: facts.span}
            elif facts.rows:
                spans = self._scan(entry, footer, origin, held)
            return SourceFile(entry, place, origin, facts.rows, spans, held, digest)
        except DrydockError as error:
            return error

    def _recognise(self, facts: FileFacts, place: Place) -> tuple[Place, Origin | None]:
        """Most files are just like the one before, and are spared the questions."""
        supplied, last = self.choices.supplied(facts.entry.path), self._last
        likeness = (facts.entry.directory, supplied, bool(facts.rows))
        if last and last.schema is facts.schema and last.likeness == likeness:
            return last.place, last.origin
        first = self._first_row(facts, place)
        place, restoration = restoration_of(place, facts.schema, first)
        origin = self._origin(facts, place, restoration, supplied, first)
        if origin and not first:
            self._last = _Recognised(facts.schema, likeness, place, origin)
        return place, origin

    def _origin(
        self,
        facts: FileFacts,
        place: Place,
        restoration: Restoration,
        supplied: Supplied,
        first: dict[str, object],
    ) -> Origin | None:
        entry = facts.entry
        first = first | {name: value.as_py() for name, value in restoration.partitions}
        first = {name: value for name, value in first.items() if name in TELLING_COLUMNS}
        # Equal schemas are one object, and the origin keeps it alive.
        key: tuple[object, ...] = (
            entry.directory,
            id(facts.schema),
            supplied,
            restoration.raws,
            *first.items(),
        )
        if defines_instruments(place) and "id" in facts.schema.names:
            # Its rows say whose they are, so it can share an origin with other instruments' files.
            classes = map(labels_of(facts.schema).get, ("type_name", "class"))
            columns = facts.schema.remove_metadata().serialize().to_pybytes()
            key = key if restoration else (place.family, place.early, columns, supplied, *classes)
        if (origin := self._origins.get(key)) is None:
            intact_files = self.intact_files if facts.rows else None
            mapped = partial(self._mapped, "/".join(entry.path.split("/")[:2]))
            origin = _recognised(
                entry.directory, place, restoration.schema, supplied, first, intact_files, mapped
            )
            if origin and restoration:
                remarks = {**origin.remarks, Altered.RESTORED: str(restoration)}
                origin = replace(origin, restoration=restoration, remarks=remarks)
            if origin:
                self._origins[key] = origin
        return origin

    def _first_row(self, facts: FileFacts, place: Place) -> dict[str, object]:
        columns = maybe_raws(place.family, facts.schema)
        if place.family and place.family.kind is Kind.CUSTOM:
            columns += (
                f.name for f in facts.schema if f.name in TELLING_COLUMNS and is_text(f.type)
            )
        if not columns or not facts.rows:
            return {}
        first: dict[str, object]
        (first,) = next(read_tables(self.store, facts.entry, columns)).slice(0, 1).to_pylist()
        return first

    def _scan(
        self, entry: Entry, footer: Footer, origin: Origin, held: list[pa.Table]
    ) -> dict[str | None, Interval]:
        """For a file whose footer cannot say whose rows it holds, or when they are from."""
        defines = origin.family.kind is Kind.INSTRUMENT
        columns = None if defines else [*filter(None, [origin.identifier_column]), "ts_init"]
        tables = origin.restored(read_tables(self.store, entry, columns, footer=footer))
        if defines:
            held += tables
        spans, _ = scan_spans(held or tables, lambda table, _: by_identifier(origin, table))
        return spans


def _recognised(
    directory: str,
    place: Place,
    schema: pa.Schema,
    supplied: Supplied,
    first: dict[str, object],
    intact_files: IntactFiles | None,
    mapped: Callable[[], Mapping[str, set[str]]],
) -> Origin | None:
    """None for a file that has lost some of its metadata, if the intact files are not yet known."""
    trust_path = supplied.identifier == FROM_PATH
    if trust_path:
        supplied = supplied._replace(identifier=None)
    try:
        origin = recognise(place, schema, supplied, first)
    except IdentityLostError as lost:
        if intact_files is None:
            return None
        name = place.identifier.partition("/")[0]
        if place.early and name and lost.key == "instrument_id" and not trust_path:
            identifier, evidence = intact_files.early_identity(name, mapped().get(name, ()))
        else:
            identifier, evidence = intact_files.identity(directory, place, lost.key, trust_path)
        origin = recognise(place, schema, supplied._replace(identifier=identifier), first)
        how = f"from its path and {evidence}" if evidence else "from its path alone"
        remarks = {**origin.remarks, Altered.IDENTIFIED: f"{identifier}, {how}"}
        origin = replace(origin, identifier_from_path=evidence is None, remarks=remarks)
    if not origin.lacks_precision:
        return origin
    if intact_files is None:
        return None
    if recovered := intact_files.precision(directory, origin):
        remarks = {**origin.remarks, Altered.LABELLED: "{}, from {}".format(*recovered)}
        return replace(origin, precision=recovered[0], remarks=remarks)
    return origin
