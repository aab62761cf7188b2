"""What each file's footer says, for `check` and `inspect`."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import pyarrow as pa

from drydock.catalog.dataset.selection import identifier_of
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.families import Family, Precision
from drydock.catalog.formats.intervals import Interval, coverage_of
from drydock.catalog.formats.reader import WAY_OUT, read_footer
from drydock.catalog.query.coverage import span_of
from drydock.catalog.query.shapes import is_legacy, unreadable_because
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Finding(Failure):
    """Something wrong with a file or directory."""

    kind: str

    command: str | None = None
    """What mends it. None where only a person can, as the message then says."""

    def __str__(self) -> str:
        return super().__str__() + (f" Mend it with: {self.command}" if self.command else "")


@dataclass(slots=True)
class Facts:
    entry: Entry
    coverage: Interval | None
    schema: pa.Schema | None = None
    identifier: str | None = None
    precision: Precision | None = None
    rows: int = 0
    span: Interval | None = None
    declares_order: bool = True

    fault: Finding | None = None
    """Why it cannot be read, if it cannot."""


def survey(store: Store, family: Family, entry: Entry) -> Facts | None:
    """None for a file that another run has retired since it was listed."""
    facts = Facts(entry, coverage_of(entry.path))
    if not entry.size:
        return facts
    try:
        footer = read_footer(store, entry)
        if is_legacy(footer.schema):
            facts.fault = legacy(store, entry.path, "file")
        elif cause := unreadable_because(family, footer.schema):
            facts.fault = Finding(entry.path, f"{cause}. {WAY_OUT}", "schema")
        else:
            facts.schema, facts.precision = footer.schema, Precision.of(footer.schema)
            facts.identifier = identifier_of(store, family, entry, footer)
            facts.span = span_of(store, entry, footer)
            facts.rows, facts.declares_order = footer.rows, footer.declares_order
    except (DataError, MissingError) as error:
        facts.fault = unreadable(store, entry, error)
        if facts.fault is None:
            return None
    return facts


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
