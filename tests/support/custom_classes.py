"""Reading custom data with Nautilus 2.x, which needs a registered class for each type.

A class stays registered for the life of the process, so call these through `isolated`.
"""

import importlib
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.formats.families import custom_family
from support.nautilus import arrow_rows, model, open_catalog, persistence, plain

ADAPTERS = ("binance", "databento", "deribit", "hyperliquid")
# Nautilus has this class but no Arrow schema for it, and lets no other class take its name.
UNREADABLE = "BinanceFuturesMarkPriceUpdate"
ANNOTATIONS = {
    pa.string(): str,
    pa.float64(): float,
    pa.int64(): int,
    pa.bool_(): bool,
}
NOT_FIELDS = ("type", "ts_event", "ts_init", "data_type")


def native_class(name):
    adapters = (importlib.import_module(f"nautilus_trader.adapters.{a}") for a in ADAPTERS)
    modules = (persistence, *adapters)
    return next((getattr(module, name) for module in modules if hasattr(module, name)), None)


def declare(name, schema):
    """Declare and register a class for a file's columns, as a user would."""
    fields = {f.name: ANNOTATIONS.get(f.type, object) for f in schema if f.name not in NOT_FIELDS}
    body = {"__annotations__": fields}
    if object in fields.values() or "type" not in schema.names:
        # Nautilus refuses to register a schema with bytes in it, yet reads them from a file.
        own = pa.schema(f for f in schema if f.name != "data_type" and f.type != pa.binary())
        body["arrow_schema_py"] = classmethod(lambda cls: own)
    decorate = importlib.import_module("nautilus_trader.model.custom").customdataclass
    declared = decorate(type(name, (), body))
    model.register_custom_data_class(declared)
    return declared


def read_custom(root, name, identifier=None):
    """Rows as dictionaries of `plain` values."""
    paths = sorted(Path(root, custom_family(name).path(identifier)).rglob("*.parquet"))
    if name == UNREADABLE:
        return [row for path in paths for row in arrow_rows(pq.ParquetFile(path).read())]
    schema = pq.read_schema(paths[0])
    if native := native_class(name):
        if hasattr(native, "decode_record_batch_py"):  # The others register themselves.
            model.register_custom_data_class(native)
    else:
        declare(name, schema)
    keys = [identifier] if identifier else None
    found = open_catalog(root).query_custom_data(model.NautilusDataType.Custom(name), keys)
    objects = [getattr(wrapped, "data", wrapped) for wrapped in found]
    if native and hasattr(native, "to_json"):
        return [json.loads(each.to_json()) for each in objects]
    names = [*schema.names, "bar_type"]
    return [{n: plain(getattr(o, n)) for n in names if hasattr(o, n)} for o in objects]


def append_and_consolidate(root, name, identifier, ts_init):
    """Have Nautilus add a copy of the first row and merge the files. Returns each row's time."""
    directory = Path(root, custom_family(name).path(identifier))
    declare(name, pq.read_schema(next(directory.glob("*.parquet"))))
    catalog, selector = open_catalog(root), model.NautilusDataType.Custom(name)
    first = catalog.query_custom_data(selector, [identifier])[0]
    later = type(first.data).from_dict(first.data.to_dict() | {"ts_init": ts_init})
    catalog.write_custom_data([model.CustomData(first.data_type, later)])
    catalog.consolidate_catalog(ensure_contiguous_files=False)
    (_,) = directory.glob("*.parquet")
    return [row.data.ts_init for row in catalog.query_custom_data(selector, [identifier])]
