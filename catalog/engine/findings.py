"""Findings, and what a file's footer and rows say of it, for `check`, `repair` and `inspect`."""

from __future__ import annotations

import json
import shlex
from collections import deque
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import pyarrow as pa
from blake3 import blake3

from drydock.catalog.dataset.facts import NO_SCHEMA, FileFacts, describe
from drydock.catalog.dataset.selection import identifier_of
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.columns import TIMESTAMP, ts_init, whole, words
from drydock.catalog.formats.conforming import conformed, is_legacy, unreadable_because
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.reader import WAY_OUT, read_footer, read_tables
from drydock.catalog.formats.rules import RowError, check_precision, check_rows
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Finding(Failure):
    """Something wrong with a file or directory, or with some neighbouring rows of a series."""

    kind: str

    command: str | None = None
    """What mends it. None where only a person can, as the message then says."""

    _: KW_ONLY
    data_type: str | None = None
    identifier: str | None = None

    first: int | None = None
    last: int | None = None
    """The `ts_init` of its first and last row. For a silence, of the rows on either side."""

    count: int = 1
    sample: dict[str, str | None] | None = field(default=None, compare=False)

    fault: bool = True
    """Otherwise it is a doubt, which fails only a strict check."""

    new: bool = True
    """Whether the last check of the whole catalog did not find it."""

    accepted: str | None = None
    """The operator's reason for accepting it."""

    id: str = field(init=False)
    """The same from check to check. One in rows keeps it however they are divided into files."""

    def __post_init__(self) -> None:
        place = (self.data_type, self.identifier, self.first, self.last)
        key = json.dumps([self.kind, *(place if self.identifier else (self.path, self.message))])
        object.__setattr__(self, "id", blake3(key.encode()).hexdigest(6))

    @property
    def span(self) -> Interval | None:
        return None if self.first is None or self.last is None else Interval(self.first, self.last)

    def __str__(self) -> str:
        when = f" ({self.kind}: {self.count:,} from {self.span})" if self.span else ""
        mend = f" Mend it with: {self.command}" if self.command else ""
        return super().__str__() + when + mend


@dataclass
class Examined(FileFacts):
    identifier: str | None = None

    fault: Finding | None = None
    """Why it cannot be read, if it cannot."""

    gone: bool = False
    """Whether another run retired it while its rows were being read."""


def survey(store: Store, family: Family, entry: Entry) -> Examined | None:
    """None for a file that another run has retired since it was listed."""
    if not entry.size:
        return Examined(entry, NO_SCHEMA)
    fault: Finding | None
    try:
        footer = read_footer(store, entry)
        if is_legacy(footer.schema):
            fault = legacy(store, entry.path, "file")
        elif cause := unreadable_because(family, footer.schema):
            fault = Finding(entry.path, f"{cause}. {WAY_OUT}", "schema")
        else:
            facts = describe(store, entry, footer)
            _ = facts.precision  # So that a bad label is this file's fault.
            return Examined(**vars(facts), identifier=identifier_of(store, family, entry, facts))
    except (DataError, MissingError) as error:
        fault = unreadable(store, entry, error)
    return Examined(entry, NO_SCHEMA, fault=fault) if fault else None


def unreadable(store: Store, entry: Entry, error: DataError | MissingError) -> Finding | None:
    """None if the file has merely been retired."""
    if isinstance(error, MissingError) and entry not in store.files(entry.directory):
        return None
    return Finding(entry.path, Failure.of(entry.path, error).message, "unreadable")


def legacy(store: Store, path: str, what: str) -> Finding:
    message = f"it is a Nautilus 1.x {what}, which 2.x does not read."
    return Finding(path, message, "legacy", command("migrate", store, "NEW_CATALOG"))


def command(name: str, store: Store, *arguments: str) -> str:
    return shlex.join(["drydock", name, store.uri, *arguments])


def examined(store: Store, family: Family, entry: Entry) -> Examined | None:
    """`survey`, with every row read too."""
    facts = survey(store, family, entry)
    if facts and facts.rows and not facts.fault:
        deque(checked_rows(store, family, facts), maxlen=0)
    return facts


def checked_rows(store: Store, family: Family, facts: Examined) -> Iterator[pa.Table]:
    """A file's rows, for as long as they have times. `facts` then holds their first fault."""
    entry, done, latest, disorder = facts.entry, 0, 0, None
    fault: Finding | None = None
    try:
        for stored in read_tables(store, entry):
            table = conformed(stored, _lenient(family) or stored.schema)
            fault = fault or _bad_value(store, family, facts, table, done)
            times = ts_init(table)
            if fault and not _has_times(table):
                break
            if facts.span and not facts.span.covers(Interval(int(times.min()), int(times.max()))):
                raise DataError(f"its statistics misstate its ts_init. {WAY_OUT}")
            if not disorder and len(early := np.flatnonzero(np.diff(times, prepend=latest) < 0)):
                message = f"row {done + early[0]} is earlier than the row before it."
                disorder = fault_in_rows(store, entry, "row order", message)
            done, latest = done + table.num_rows, times[-1]
            yield table
    except RowError as error:
        fault = fault or fault_in_rows(store, entry, "bad value", str(error.at(done + error.row)))
    except (DataError, MissingError) as error:
        fault = unreadable(store, entry, error)
        facts.gone = fault is None
    facts.fault = fault or disorder


def fault_in_rows(store: Store, entry: Entry, kind: str, message: str) -> Finding:
    mend = {"row order": ["repair"], "precision": ["migrate", "NEW_CATALOG"]}.get(kind)
    return Finding(entry.path, message, kind, command(mend[0], store, *mend[1:]) if mend else None)


def _bad_value(
    store: Store, family: Family, facts: Examined, table: pa.Table, done: int
) -> Finding | None:
    try:
        check_rows(family, table)
    except RowError as error:
        return fault_in_rows(store, facts.entry, "bad value", str(error.at(done + error.row)))
    try:
        if family.labelled:
            check_precision(table, facts.precision)
    except RowError as error:
        message = f"{error.field}, row {done + error.row}: {error.cause}, so Nautilus cuts it."
        return fault_in_rows(store, facts.entry, "precision", message)
    return None


def _has_times(table: pa.Table) -> bool:
    instants = (whole(column) for column in table.columns if column.type == TIMESTAMP)
    return all(not it.null_count and words(it).view(np.int64).min() >= 0 for it in instants)


def _lenient(family: Family) -> pa.Schema:
    """Its columns, admitting nulls so that the rules can name the row."""
    return pa.schema([column.with_nullable(True) for column in family.columns])
