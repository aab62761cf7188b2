"""Faults planted in a conversion or a written file, to prove that verification can fail."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft, encode
from drydock.catalog.jobs.migrate import stages
from drydock.catalog.legacy.converter import Converter


def _with(table, name, values):
    index = table.schema.get_field_index(name)
    return table.set_column(index, table.field(index), values)


def _first_changed(table, name, change):
    column = table[name]
    plain = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
    first, *rest = plain.to_pylist()
    return _with(table, name, pa.array([change(first), *rest], column.type))


FAULTS = {
    "a flipped value": lambda t: _first_changed(t, "bid_size", lambda size: size + Decimal(1)),
    "a dropped row": lambda t: t.slice(1),
    "swapped columns": lambda t: _with(
        _with(t, "bid_price", t["ask_price"]), "ask_price", t["bid_price"]
    ),
    "swapped values": lambda t: _with(t, "bid_size", t["bid_size"].take([1, 0, *range(2, len(t))])),
    "ts_event shifted 1 ns": lambda t: _first_changed(t, "ts_event", lambda ns: ns + 1),
    "ts_init shifted 1 ns": lambda t: _first_changed(t, "ts_init", lambda ns: ns + 1),
}


def plant_in_conversion(monkeypatch, fault):
    convert = Converter.convert
    monkeypatch.setattr(Converter, "convert", lambda self, batch: fault(convert(self, batch)))


def plant_in_file(monkeypatch, fault):
    def faulty(draft, *options):
        rows = Spool(draft.rows.workspace, map(fault, draft.rows))
        return encode(Draft(draft.directory, draft.schema, rows, draft.coverage), *options)

    monkeypatch.setattr(stages, "encode", faulty)


def plant_after(monkeypatch, owner, name, fault):
    """Pass what a function returns through `fault`."""
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: fault(sound(*given, **options)))


def bid_as_ask(table):
    """A fault that a second pass through the same code would not show."""
    is_quotes = "bid_price" in table.column_names
    return _with(table, "bid_price", table["ask_price"]) if is_quotes else table


def reversed_ties(table):
    rows = np.arange(len(table))
    return table.take(np.lexsort((-rows, ts_init(table))))
