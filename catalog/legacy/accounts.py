"""The Cython account state, which has a row for each balance and margin of an event."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import Checksums, mismatch, row_hashes
from drydock.catalog.formats.columns import is_text, plain, ts_init, whole
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.rules import RowError, require_values
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.amounts import EXACT, exact_texts, require_same_amounts
from drydock.catalog.legacy.precision import NOISE_RATIO
from drydock.catalog.legacy.records import compact, record_shape
from drydock.catalog.legacy.shape import SOURCE_ROW, Derived, SourceRows

EVENT = (
    *("account_id", "account_type", "base_currency", "reported", "is_reported", "info"),
    *("event_id", "ts_event", "ts_init"),
)
SLOT = ("balance_currency", "margin_currency", "margin_instrument_id")
"""What tells the rows of one event apart."""

ROWS_AT_ONCE = 20_000


class Entries(NamedTuple):
    """One of an event's two lists."""

    prefix: str
    amounts: tuple[str, ...]
    keys: tuple[str, ...]
    """In the order that Nautilus writes them."""

    def columns(self, keys: Iterable[str]) -> list[str]:
        return [f"{self.prefix}_{key}" for key in keys]


BALANCES = Entries("balance", ("total", "locked", "free"), ("currency", "total", "locked", "free"))
MARGINS = Entries(
    "margin", ("initial", "maintenance"), ("initial", "maintenance", "currency", "instrument_id")
)
LISTS = {f"{entries.prefix}s": entries for entries in (BALANCES, MARGINS)}
PARTS = [column for entries in LISTS.values() for column in entries.columns(entries.keys)]


def _events(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A row for each event. An event's rows share a `ts_init`, so no cut is made within one."""
    held: list[pa.Table] = []
    rows = done = 0
    for table in tables:
        for start in range(0, table.num_rows, ROWS_AT_ONCE):
            piece = table.slice(start, ROWS_AT_ONCE)
            if rows >= ROWS_AT_ONCE:
                later = np.flatnonzero(ts_init(piece) != ts_init(held[-1])[-1])
                if len(later):
                    cut = int(later[0])
                    yield _grouped(pa.concat_tables([*held, piece.slice(0, cut)]), done)
                    held, rows, done, piece = [], 0, done + rows + cut, piece.slice(cut)
            held.append(piece)
            rows += piece.num_rows
    if held:
        yield _grouped(pa.concat_tables(held), done)


def _grouped(table: pa.Table, first_row: int) -> pa.Table:
    """The event's own columns once, and each of the others as a list of its rows' values."""
    rows = {name: plain(table[name]) for name in (*EVENT, *PARTS) if name in table.column_names}
    numbers = _event_numbers(rows)
    order = numbers.argsort(kind="stable")
    offsets = np.searchsorted(numbers[order], np.arange(numbers.max() + 2)).astype(np.int32)
    firsts = order[offsets[:-1]]
    events = {
        name: pa.ListArray.from_arrays(offsets, column.take(order))
        if name in PARTS
        else whole(table[name]).take(firsts)
        for name, column in rows.items()
    }
    _require_same_rows(rows, events)
    return pa.table(events | {SOURCE_ROW: firsts + first_row})


def _event_numbers(rows: dict[str, pa.Array]) -> np.ndarray[Any, np.dtype[np.intp]]:
    """Where a row repeats, the event was written twice, and it stays two events."""

    def keys(names: Iterable[str]) -> Iterator[tuple[int, ...]]:
        return zip(
            *(row_hashes(rows[name]).tolist() for name in names if name in rows), strict=True
        )

    seen: Counter[object] = Counter()
    events: dict[object, int] = {}
    numbers = []
    for event, slot in zip(keys(EVENT), keys(SLOT), strict=True):
        seen[event, slot] += 1
        numbers.append(events.setdefault((event, seen[event, slot]), len(events)))
    return np.array(numbers, np.intp)


def _require_same_rows(rows: dict[str, pa.Array], events: dict[str, pa.Array]) -> None:
    """Spreading the events out again must give the source's rows."""
    owners = pc.list_parent_indices(events[PARTS[0]])
    before, after = Checksums(), Checksums()
    before.add(rows)
    after.add({n: c.flatten() if n in PARTS else c.take(owners) for n, c in events.items()})
    before.require_in(after)


def _present(entries: Entries, batch: SourceRows) -> tuple[dict[str, pa.Array], list[int]]:
    """The values of the rows that hold one of these entries, and the event that each is of."""
    lists = dict(zip(entries.keys, map(batch.column, entries.columns(entries.keys)), strict=True))
    values = {key: column.flatten() for key, column in lists.items()}
    # pandas turns an absent amount into NaN.
    absent = [values[key].is_null(nan_is_null=True) for key in entries.amounts]
    rows = np.flatnonzero(~np.logical_and.reduce([np.asarray(mask) for mask in absent]))
    owners = pc.list_parent_indices(lists["currency"]).take(rows).to_pylist()
    return {key: column.take(rows) for key, column in values.items()}, owners


def _documents(entries: Entries, batch: SourceRows) -> pa.Array:
    values, owners = _present(entries, batch)
    texts = {key: values[key].to_pylist() for key in entries.keys if key not in entries.amounts}
    codes = texts["currency"]
    precisions = [CURRENCY_PRECISIONS.get(code) for code in codes]
    try:
        for key in ("currency", *entries.amounts):
            name, column = f"{entries.prefix}_{key}", values[key]
            require_values(name, column)
            if key in entries.amounts:
                texts[key] = exact_texts(name, column, precisions, batch.alterations)
    except RowError as error:
        raise error.at(owners[error.row]) from None
    if "free" in texts:
        _reconcile(texts, batch)
    for key in entries.amounts:
        texts[key] = [f"{text} {code}" for text, code in zip(texts[key], codes, strict=True)]
    events: list[list[dict[str, str]]] = [[] for _ in range(batch.table.num_rows)]
    for owner, *entry in zip(owners, *(texts[key] for key in entries.keys), strict=True):
        events[owner].append(dict(zip(entries.keys, entry, strict=True)))
    return pa.array([compact(event) for event in events], pa.string()).cast(pa.json_())


def _reconcile(texts: dict[str, list[Any]], batch: SourceRows) -> None:
    """1.x required that total = locked + free. Restore that where only float noise broke it."""
    for row, amounts in enumerate(zip(texts["total"], texts["locked"], texts["free"], strict=True)):
        total, locked, free = map(Decimal, amounts)
        rest = EXACT.subtract(total, locked)
        if rest != free and abs(rest - free) * NOISE_RATIO <= abs(total):
            texts["free"][row] = f"{rest:f}"
            batch.alterations.note(Altered.SNAPPED, "balance_free, to the total less the locked")


def _audit(batch: SourceRows, records: pa.Table) -> None:
    """Parse the JSON back, and hold every entry against the row that it came from."""
    for name, entries in LISTS.items():
        values, owners = _present(entries, batch)
        events = [json.loads(document) for document in records[name].to_pylist()]
        if owners != [number for number, event in enumerate(events) for _ in event]:
            raise mismatch(f"the events do not have the {name} that the source gives them")
        for key in entries.keys:
            found = pa.array([entry[key] for event in events for entry in event], pa.string())
            if key in entries.amounts:
                noise = values["total"] if key == "free" else None
                require_same_amounts(f"{name}.{key}", values[key], found, noise)
            elif not found.equals(values[key]):
                raise mismatch(f"the values of {name}.{key} differ from the source")


SHAPES = [
    record_shape(
        FAMILIES["AccountState"],
        _audit,
        requires={name: is_text if name in SLOT else pa.types.is_floating for name in PARTS},
        regroup=_events,
        renamed={"is_reported": "reported"},
        derived={
            name: Derived(entries.columns(entries.keys), partial(_documents, entries))
            for name, entries in LISTS.items()
        },
    )
]
