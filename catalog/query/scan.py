"""The plan of one query: which row groups of which files, and the schema of their rows."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from drydock.catalog.dataset.facts import FileFacts, describe
from drydock.catalog.dataset.selection import (
    Names,
    bar_types_of,
    chosen,
    identifier_of,
    needs_migration,
    select,
)
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.columns import TIMESTAMP, by_ts_init
from drydock.catalog.formats.conforming import is_legacy, unreadable_because
from drydock.catalog.formats.families import FAMILIES, Family, Kind, families_named
from drydock.catalog.formats.instants import Instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.formats.reader import (
    STREAM_BUFFER_BYTES,
    WAY_OUT,
    Footer,
    decode,
    naming,
    read_footer,
    require_unchanged,
)
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.predicate import Predicate
from drydock.catalog.query.shapes import LABEL, common_labels, common_schema
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Query:
    data_type: str
    identifiers: Sequence[str] | None = None
    bounds: Interval = ALL_TIME
    where: str | None = None
    files: Sequence[str] | None = None
    missing_ok: bool = True
    columns: Sequence[str] | None = None

    @classmethod
    def of(
        cls,
        data_type: str,
        identifiers: Names,
        start: Instant | None,
        end: Instant | None,
        where: str | None,
        files: Names,
        columns: Names = None,
    ) -> Query:
        bounds = Interval.between(start, end)
        names = chosen(identifiers)
        return cls(str(data_type), names, bounds, where, chosen(files), columns=chosen(columns))


class FilePart(NamedTuple):
    """Neighbouring row groups of one file, which are read together."""

    groups: list[int]
    rows: int
    span: Interval
    extent: range | None
    """Their bytes, if the rest of the file is worth leaving unread."""


@dataclass(frozen=True, slots=True)
class ScannedFile:
    family: Family
    entry: Entry
    identifier: str | None
    schema: pa.Schema
    parts: list[FilePart]


class Scan:
    """Reads footers when made, so a bad file fails the query before it gives any row."""

    def __init__(self, store: Store, query: Query) -> None:
        self.store = store
        self.families = families_named(query.data_type)
        self.bounds = query.bounds
        self.predicate: Predicate | None = None
        self._readable: dict[tuple[str, int], pa.Schema] = {}
        # Where the columns are known beforehand, the filter can spare even the footers.
        if query.where and len(self.families) == 1 and self.families[0].columns:
            self._filter(query.where, self._schema([]))
        files = _files(store, query, self.bounds)
        self.sources = list(ordered_map(self._source, files, store.concurrency))
        self.schema = self._schema(self.sources)
        if query.where and not self.predicate and self.sources:
            self._filter(query.where, self.schema)
        self._read: list[str] | None = None
        if query.columns is not None:
            self._narrow(query.columns)

    def read(self, source: ScannedFile, part: FilePart) -> pa.Table:
        """The part's rows within the bounds, in `ts_init` order."""
        with naming(source.entry), self._open(source.entry, part.extent) as file:
            try:
                first, *more = decode(file, self._read, part.groups)[1]
            finally:
                require_unchanged(self.store, source.entry)
            table = pa.concat_tables([first, *more]) if more else first
            if table["ts_init"].null_count:
                raise DataError("a row has no ts_init. Correct it in a copy of the file.")
        table, times = by_ts_init(table)
        if self.bounds.covers(part.span):
            return table
        start, end = self.bounds
        return table[int(times.searchsorted(start)) : int(times.searchsorted(end, "right"))]

    def _narrow(self, columns: Sequence[str]) -> None:
        """To those asked for, and those that ordering and filtering need."""
        unknown = [name for name in columns if name not in self.schema.names]
        if self.families[0].kind is Kind.CUSTOM and not self.sources:  # No file says what it has.
            self.schema = pa.schema([*self.schema, *(pa.field(it, pa.null()) for it in unknown)])
        elif unknown or not columns:
            cause = f"There is no column {unknown[0]!r}" if unknown else "No column is selected"
            raise RefusedError(f"{cause}. Choose from {', '.join(self.schema.names)}.")
        needed = {"ts_init", *columns, *(self.predicate.columns if self.predicate else ())}
        self.schema = pa.schema([f for f in self.schema if f.name in needed], self.schema.metadata)
        self._read = self.schema.names

    def _filter(self, where: str, schema: pa.Schema) -> None:
        self.predicate = Predicate(where, schema)
        self.bounds = self.bounds.within(self.predicate.bounds)

    def _source(self, file: tuple[Family, Entry]) -> ScannedFile:
        family, entry = file
        with naming(entry):
            footer = read_footer(self.store, entry)
            # Files of one schema share the object. Keeping it keeps its id from being reused.
            if (key := (family.name, id(footer.schema))) not in self._readable:
                require_readable(self.store, family, footer.schema)
                self._readable[key] = footer.schema
            facts = describe(self.store, entry, footer)
            identifier = identifier_of(self.store, family, entry, facts)
            parts = list(self._parts(facts, footer))
        return ScannedFile(
            family, entry, identifier or named_by(family, entry), footer.schema, parts
        )

    def _parts(self, facts: FileFacts, footer: Footer) -> Iterator[FilePart]:
        entry = facts.entry
        runs: list[list[tuple[int, Interval]]] = []
        rows = 0
        for index, (group, span) in enumerate(zip(footer.groups, facts.group_spans, strict=True)):
            if span and span.intersects(self.bounds):
                rows += group.num_rows
                if not runs or runs[-1][-1][0] != index - 1 or rows > footer.batch_rows:
                    runs.append([])
                    rows = group.num_rows
                runs[-1].append((index, span))
        for run in runs:
            groups = [index for index, _ in run]
            span = Interval(min(s.start for _, s in run), max(s.end for _, s in run))
            in_part = len(groups) < len(footer.groups) and entry.size > STREAM_BUFFER_BYTES
            rows = sum(footer.groups[index].num_rows for index in groups)
            yield FilePart(groups, rows, span, _extent(entry, footer, groups) if in_part else None)

    def _schema(self, sources: Sequence[ScannedFile]) -> pa.Schema:
        stored = list({id(s.schema): s.schema for s in sources}.values())
        if self.families[0].kind is Kind.CUSTOM:
            schemas = stored or [pa.schema({"ts_event": TIMESTAMP, "ts_init": TIMESTAMP})]
        else:
            found = dict.fromkeys(source.family for source in sources) or self.families
            schemas = [family.columns for family in found]
        schema = common_schema(schemas)
        if len(self.families) > 1:
            schema = schema.append(pa.field("type_name", LABEL))
        if "identifier" not in schema.names:
            schema = schema.append(pa.field("identifier", LABEL))
        return schema.with_metadata(common_labels(stored))

    def _open(self, entry: Entry, extent: range | None) -> pa.NativeFile:
        if extent is None:
            return self.store.open(entry)
        return pa.PythonFile(_Window(self.store, entry, extent), mode="r")


class _Window(io.RawIOBase):
    """A file of which one extent is fetched in a single request, and the footer on demand."""

    def __init__(self, store: Store, entry: Entry, extent: range) -> None:
        self._store, self._entry, self._extent = store, entry, extent
        self._held = store.read(entry.path, extent.start, extent.stop)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = stop = self._entry.size if size < 0 else start + size
        if self._extent.start <= start and stop <= self._extent.stop:
            return self._held[start - self._extent.start : stop - self._extent.start]
        return self._store.read(self._entry.path, start, stop)


def _extent(entry: Entry, footer: Footer, groups: list[int]) -> range | None:
    if not (first := footer.group_chunks(groups[0])):
        return None
    start, last = first[0].start, footer.group_chunks(groups[-1])[-1]
    stop = last.start + last.size
    return range(start, stop) if start < stop <= entry.size else None


def require_readable(store: Store, family: Family, schema: pa.Schema) -> None:
    if is_legacy(schema):
        raise DataError(needs_migration(store, "file"))
    if cause := unreadable_because(family, schema):
        raise DataError(f"{cause}. {WAY_OUT}")


def named_by(family: Family, entry: Entry) -> str | None:
    """The identifier that a file's directory suggests, for a file that states none."""
    return unquote(entry.directory.removeprefix(family.path()).lstrip("/")) or None


def _files(store: Store, query: Query, bounds: Interval) -> list[tuple[Family, Entry]]:
    identifiers = query.identifiers
    if identifiers and families_named(query.data_type) == (FAMILIES["Bar"],):
        identifiers = [bar_type for name in identifiers for bar_type in bar_types_of(store, name)]
    directories = select(store, query.data_type, identifiers, bounds, missing_ok=query.missing_ok)
    files = [(d.family, entry) for d in directories for entry in d.selected if entry.size]
    if query.files is None:
        return files
    root = PurePath(store.uri).as_posix()
    wanted = {PurePath(path).as_posix().removeprefix(f"{root}/") for path in query.files}
    known = directories if identifiers is None else select(store, query.data_type, missing_ok=True)
    if unknown := wanted.difference(entry.path for d in known for entry in d.files):
        raise RefusedError(
            f"{min(unknown)} is not one of the {query.data_type} files of {store.uri}. "
            "Give its path from the catalog's root, beginning with data/."
        )
    return [file for file in files if file[1].path in wanted]
