"""Measuring a series file by file, so that what was measured once need not be read again."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from drydock.catalog.bundles.quality.counting import VALUES, FaultCounter, FaultCounts
from drydock.catalog.database.connection import rows, transaction
from drydock.catalog.database.fields import file_path
from drydock.catalog.dataset.facts import describe
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import Calendar
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.intervals import Interval, hull, overlapping
from drydock.catalog.formats.reader import STREAM_BUFFER_BYTES, read_tables
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.parallel import read_ahead
from drydock.catalog.storage.store import Entry, Store


@dataclass
class Stretch:
    """One file of a series, or several whose rows overlap in time."""

    identifier: str
    files: list[Entry]
    span: Interval
    tick: float
    calendar: str | None = None
    findings: FaultCounts | None = None


def step_of(family: Family, identifier: str) -> int | None:
    """The length of a series' bars, if they are bars cut by time."""
    return BarType.parse(identifier).length if family.name == "Bar" else None


def survey(store: Store, family: Family, entry: Entry) -> Stretch | None:
    """A file as a stretch that is yet to be measured, or None if it has no rows."""
    if not (facts := describe(store, entry)).rows:
        return None
    schema, identifier = facts.schema, family.identifier_in(facts.schema)
    types = dict(zip(schema.names, schema.types, strict=True))
    current = all(types.get(name) == family.columns.field(name).type for name in _columns(family))
    if not current or identifier is None or facts.span is None:
        raise DataError("it is not in the current format. drydock check says what to do.")
    step_of(family, identifier)  # A bar type that cannot be read fails this file alone.
    digits = facts.precision.price
    return Stretch(identifier, [entry], facts.span, 0.0 if digits is None else 10.0**-digits)


def joined(stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    """In time order. Those that overlap become one, to be measured again."""
    for group in overlapping(sorted(stretches, key=lambda it: it.span), lambda it: it.span):
        files, span = [file for it in group for file in it.files], hull(it.span for it in group)
        first = group[0]
        yield Stretch(first.identifier, files, span, first.tick) if group[1:] else first


def measure(
    store: Store,
    family: Family,
    stretch: Stretch,
    calendar: Calendar | None,
    before: FaultCounts | None,
    workspace: Workspace,
) -> FaultCounts:
    columns, step = _columns(family), step_of(family, stretch.identifier)
    descents: dict[Entry, int] = {}
    large = stretch.files[0].size > STREAM_BUFFER_BYTES

    def stored_order() -> Iterator[pa.Table]:
        for entry in stretch.files:
            descents[entry], last = 0, np.empty(0, np.int64)
            for table in read_tables(store, entry, columns):
                times = np.append(last, ts_init(table))
                descents[entry] += int(np.count_nonzero(times[1:] < times[:-1]))
                last = times[-1:]
                yield pa.table({name: table[name] for name in columns})

    def gauged(tables: Iterable[pa.Table]) -> FaultCounts:
        counter = FaultCounter(family.name, step, calendar, before)
        for table in read_ahead(tables) if large else tables:
            counter.add(table, stretch.tick)
        return counter.found

    found = gauged(stored_order()) if len(stretch.files) == 1 else None
    if found is None or any(descents.values()):
        found = gauged(Spool(workspace, stored_order()).sorted())
    found.counts["out_of_order"] = sum(descents.values())
    return found


def remembered(name: str) -> list[Stretch]:
    stretches = []
    for row in rows("SELECT findings FROM bundle_stretches WHERE bundle_name = ?", [name]):
        record = json.loads(row["findings"])
        found = record.pop("findings")
        findings = FaultCounts(
            **found | {"counts": Counter(found["counts"]), "days": {*found["days"]}}
        )
        record |= {
            "files": [Entry(*it) for it in record["files"]],
            "span": Interval(*record["span"]),
        }
        stretches.append(Stretch(**record, findings=findings))
    return stretches


def remember(name: str, stretches: Iterable[Stretch]) -> None:
    def record(stretch: Stretch) -> str:
        assert stretch.findings
        files = [(entry.path, entry.size, entry.version) for entry in stretch.files]
        findings = vars(stretch.findings) | {"days": sorted(stretch.findings.days)}
        return json.dumps(vars(stretch) | {"files": files, "findings": findings})

    with transaction() as database:
        database.execute("DELETE FROM bundle_stretches WHERE bundle_name = ?", [name])
        database.executemany(
            "INSERT INTO bundle_stretches VALUES (?, ?, ?)",
            ((name, file_path(it.files[0].path), record(it)) for it in stretches),
        )


def _columns(family: Family) -> list[str]:
    trade_id = ["trade_id"] if family.name == "TradeTick" else []
    return [*VALUES.get(family.name, ()), *trade_id, "ts_event", "ts_init"]
