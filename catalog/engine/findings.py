"""What each file's footer says, for `check` and `inspect`."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.facts import NO_SCHEMA, FileFacts, describe
from drydock.catalog.dataset.selection import (
    identifier_of,
)
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.conforming import conformed, is_legacy, unreadable_because
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.reader import WAY_OUT, read_footer, read_tables
from drydock.catalog.formats.rules import RowError, check_precision, check_rows
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Finding(Failure):
    """Something wrong with a file or directory."""

    kind: str

    command: str | None = None
    """What mends it. None where only a person can, as the message then says."""

    def __str__(self) -> str:
        return super().__str__() + (f" Mend it with: {self.command}" if self.command else "")


@dataclass
class Examined(FileFacts):
    identifier: str | None = None

    fault: Finding | None = None
    """Why it cannot be read, if it cannot."""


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
        facts.fault = _fault_in_rows(store, family, facts)
    return facts


def _fault_in_rows(store: Store, family: Family, facts: Examined) -> Finding | None:
    """The first that it has."""
    path, done, latest, disorder = facts.entry.path, 0, 0, None
    try:
        for stored in read_tables(store, facts.entry):
            table = conformed(stored, _lenient(family) or stored.schema)
            decodable = False
            check_rows(family, table)
            decodable = True
            if family.labelled:
                check_precision(table, facts.precision)
            times = ts_init(table)
            if facts.span and not facts.span.covers(Interval(int(times.min()), int(times.max()))):
                raise DataError(f"its statistics misstate its ts_init. {WAY_OUT}")
            early = np.flatnonzero(np.diff(times, prepend=latest) < 0)
            if len(early) and not disorder:
                message = f"row {done + early[0]} is earlier than the row before it."
                disorder = Finding(path, message, "row order", command("repair", store))
            done, latest = done + table.num_rows, times[-1]
    except RowError as error:
        if not decodable:
            return Finding(path, str(error.at(done + error.row)), "bad value")
        message = f"{error.field}, row {done + error.row}: {error.cause}, so Nautilus cuts it."
        return Finding(path, message, "precision", command("migrate", store, "NEW_CATALOG"))
    except (DataError, MissingError) as error:
        return unreadable(store, facts.entry, error)
    return disorder


def _lenient(family: Family) -> pa.Schema:
    """Its columns, admitting nulls so that the rules can name the row."""
    return pa.schema([field.with_nullable(True) for field in family.columns])
