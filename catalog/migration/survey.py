"""What a source catalog holds, from its listing and footers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.changes.journal import PENDING, require_migrated
from drydock.catalog.errors import DataError, DrydockError, RefusedError
from drydock.catalog.formats.columns import ts_init, whole
from drydock.catalog.formats.families import DATA, Kind
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.formats.reader import read_footer, read_tables
from drydock.catalog.formats.rules import RowError, reject
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.legacy.context import Context
from drydock.catalog.legacy.conversion import by_identifier
from drydock.catalog.legacy.layouts import Place, locate, why_unknown
from drydock.catalog.legacy.origin import Origin, recognise
from drydock.catalog.legacy.shape import Batch
from drydock.catalog.migration.choices import Choices
from drydock.catalog.parallel import ordered_map
from drydock.catalog.report import Failure
from drydock.catalog.storage.store import STATE, Entry, Store

STREAM_ROOTS = ("backtest", "sandbox", "live")


@dataclass(frozen=True)
class Omitted:
    path: str
    reason: str


class Source(NamedTuple):
    entry: Entry
    place: Place
    origin: Origin | None
    """None for a zero-byte file."""

    rows: int
    spans: dict[str | None, Interval]
    """The `ts_init` range of each identifier that it has rows for."""


@dataclass
class Survey:
    sources: list[Source] = field(default_factory=list)
    context: Context = field(default_factory=Context)
    skipped: list[Omitted] = field(default_factory=list)
    unmigrated: list[Omitted] = field(default_factory=list)
    problems: list[Failure] = field(default_factory=list)

    def refuse(self, path: str, error: DrydockError) -> None:
        self.problems.append(failure(path, error))


def failure(path: str, error: DrydockError) -> Failure:
    cause = Failure.of(path, error)
    if isinstance(error, DataError):
        return Failure(path, f"{cause.message} To leave the file out, use --exclude.")
    return cause


def survey(store: Store, choices: Choices) -> Survey:
    entries = store.files()
    _require_catalog(store, entries)
    found = Survey()
    wanted = []
    for entry in entries:
        root, _, directory = entry.directory.partition("/")
        if root == STATE:
            continue
        if any(_excludes(pattern, entry.path) for pattern in choices.exclude):
            found.skipped.append(Omitted(entry.path, "excluded"))
        elif root in STREAM_ROOTS:
            found.unmigrated.append(Omitted(entry.path, "part of a stream: use drydock promote"))
        elif root != DATA:
            found.unmigrated.append(Omitted(entry.path, "outside data/"))
        elif not entry.name.endswith(".parquet"):
            found.unmigrated.append(Omitted(entry.path, "not a Parquet file"))
        elif place := locate(directory):
            wanted.append((entry, place))
        else:
            found.unmigrated.append(Omitted(entry.path, why_unknown(directory)))
    reader = _Reader(store, found.context)
    results = ordered_map(lambda file: reader.examine(*file), wanted, store.concurrency)
    for (entry, _), result in zip(wanted, results, strict=True):
        if isinstance(result, DrydockError):
            found.refuse(entry.path, result)
        else:
            found.sources.append(result)
    return found


def _excludes(pattern: str, path: str) -> bool:
    """By the whole path, a directory above it, or any tail of either. A literal path works too."""
    pattern = pattern.strip("/").removeprefix("./")
    return f"/{pattern}/" in f"/{path}/" or fnmatchcase(f"/{path}/", f"*/{pattern}/*")


def _require_catalog(store: Store, entries: list[Entry]) -> None:
    if not entries:
        raise RefusedError(f"{store.uri} does not exist, or is empty. Check the source's path.")
    if not any(entry.path.startswith(f"{DATA}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} is not a catalog: it has no files in {DATA}/. "
            f"Give the directory that contains {DATA}/."
        )
    require_migrated(store)
    if any(entry.path.startswith(f"{PENDING}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} has a change under way or cut short. "
            f"Let it finish, or run: drydock repair {store.uri}"
        )


class _Reader:
    def __init__(self, store: Store, context: Context) -> None:
        self.store = store
        self.context = context
        self._origins: dict[tuple[Place, int], Origin] = {}

    def examine(self, entry: Entry, place: Place) -> Source | DrydockError:
        if not entry.size:
            return Source(entry, place, None, 0, {})
        try:
            footer = read_footer(self.store, entry)
            origin = self._origin(place, footer.schema)
            span = footer.span
            spans: dict[str | None, Interval] = {}
            if span and span.end <= LAST_INSTANT and origin.identifier_column is None:
                spans = {origin.identifier: span}
            elif footer.rows:
                spans = self._scan(entry, origin)
            return Source(entry, place, origin, footer.rows, spans)
        except DrydockError as error:
            return error

    def _origin(self, place: Place, schema: pa.Schema) -> Origin:
        # Equal schemas are one object, and the origin keeps it alive.
        key = (place, id(schema))
        if key not in self._origins:
            self._origins[key] = recognise(place, schema)
        return self._origins[key]

    def _scan(self, entry: Entry, origin: Origin) -> dict[str | None, Interval]:
        """For a file whose footer cannot say whose rows it holds, or when they are from."""
        defines = origin.family.kind is Kind.INSTRUMENT
        columns = None if defines else [*filter(None, [origin.identifier_column]), "ts_init"]
        spans: dict[str | None, Interval] = {}
        done = 0
        for table in read_tables(self.store, entry, columns):
            try:
                column, times = whole(table["ts_init"]), ts_init(table)
                reject("ts_init", column, where(column.is_null()), "a value is required")
                late = np.flatnonzero(times < 0)
                reject("ts_init", column.view(pa.uint64()), late, "it is not from 1970 to 2262")
                for identifier, rows in by_identifier(origin, table):
                    own = times if rows is None else times[rows]
                    span = Interval(int(own.min()), int(own.max()))
                    spans[identifier] = hull([span, spans.get(identifier, span)])
            except RowError as error:
                raise error.at(done + error.row) from None
            done += table.num_rows
            if defines:
                self._learn(origin, table)
        return spans

    def _learn(self, origin: Origin, table: pa.Table) -> None:
        # A bad value fails this file when it is converted. It need not stop the others.
        with suppress(DataError):
            batch = origin.converter.adjust(Batch(table, self.context, Alterations()))
            self.context.learn([origin.converter.convert(batch)])
