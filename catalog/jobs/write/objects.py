"""From a list of Nautilus's objects to an Arrow table.

Nautilus encodes them itself wherever it can. Whoever has such objects has imported it already.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.conforming import columns_of, widened
from drydock.catalog.formats.families import Family, Kind, families_named
from drydock.catalog.query.shapes import common_schema

PACKAGE = "nautilus_trader"


def are_objects(data: object) -> bool:
    if not (isinstance(data, list | tuple) and data):
        return False
    ours = type(data[0]).__module__.partition(".")[0] == PACKAGE
    return ours or hasattr(data[0], "encode_record_batch_py")


def custom_type_of(objects: Sequence[Any]) -> str:
    """The type name of custom data, whether or not it is wrapped in `CustomData`."""
    if not objects:
        return "CustomData"
    stated = getattr(objects[0], "data_type", None)
    return str(getattr(stated, "type_name", type(objects[0]).__name__))


def table_of(objects: Sequence[Any], families: Sequence[Family]) -> pa.Table:
    if not hasattr(import_module(f"{PACKAGE}.model"), "NautilusDataType"):
        raise DataError(
            "these are objects of Nautilus 1.x. Write them with its catalog, and migrate that."
        )
    family = families[0]
    if family.name == "OrderBookDelta" and hasattr(objects[0], "deltas"):
        objects = [delta for it in objects for delta in getattr(it, "deltas", [it])]
    classes = {kind.__name__ for kind in set(map(type, objects))}
    if family.kind is not Kind.CUSTOM and (others := classes - {it.name for it in families}):
        raise DataError(f"the list holds a {min(others)}. Write each type in a call of its own.")
    try:
        table = _encoded(objects, family)
    except (ValueError, TypeError, RuntimeError, OSError, AttributeError) as error:
        raise DataError(
            f"Nautilus cannot encode them ({error!s:.300}). Give objects of one identifier and "
            "one precision, in ts_init order."
        ) from error
    if len(table) != len(objects):
        raise DataError(
            f"Nautilus made {len(table):,} rows of {len(objects):,} objects. Give a table instead."
        )
    return table


def _encoded(objects: Sequence[Any], family: Family) -> pa.Table:
    if family.kind is Kind.INSTRUMENT:
        return _instruments(objects)
    if family.kind is Kind.CUSTOM:
        return _custom(objects)
    if family.kind is Kind.RECORD:
        raise DataError("Nautilus does not encode records from Python. Give a table instead.")
    if family.name == "FundingRateUpdate":
        return _funding_rates(objects)
    encode = import_module(f"{PACKAGE}.serialization").pyobjects_to_arrow_record_batch_bytes
    return pa.ipc.open_stream(encode(objects)).read_all()


def _funding_rates(objects: Sequence[Any]) -> pa.Table:
    """The one type of market data that Nautilus does not encode from Python."""
    columns = {
        "instrument_id": pa.array([str(it.instrument_id) for it in objects]),
        "rate": pa.array([f"{it.rate:f}" for it in objects]),
        "interval": pa.array([it.interval for it in objects], pa.uint64()),
    }
    for name in ("next_funding_ns", "ts_event", "ts_init"):
        instants = pa.array([getattr(it, name) for it in objects], pa.uint64())
        columns[name] = instants.cast(pa.int64()).view(TIMESTAMP)
    return pa.table(columns)


def _instruments(objects: Sequence[Any]) -> pa.Table:
    """With a column for each field of any class, as a query gives them."""
    written = _as_written("write_instruments", sorted(objects, key=lambda it: it.ts_init))
    tables = [
        table.append_column("type_name", pa.repeat(families_named(folder)[0].name, len(table)))
        for folder, table in written
    ]
    schema = common_schema([table.schema for table in tables])
    return pa.concat_tables(widened(columns_of(table), len(table), schema) for table in tables)


def _custom(objects: Sequence[Any]) -> pa.Table:
    model = import_module(f"{PACKAGE}.model")
    if not isinstance(objects[0], model.CustomData):
        data_type = model.DataType(custom_type_of(objects))
        objects = [model.CustomData(data_type, it) for it in objects]
    if len({(it.data_type.topic, it.data_type.identifier, type(it.data)) for it in objects}) > 1:
        raise DataError("they have several data types. Write each in a call of its own.")
    ((_, table),) = _as_written("write_custom_data", objects)
    return table


def _as_written(writer: str, objects: Sequence[Any]) -> list[tuple[str, pa.Table]]:
    """These reach Arrow only through a catalog, so Nautilus writes them to a scratch one.

    Each table comes with the name of its type's directory.
    """
    with TemporaryDirectory(prefix="drydock-objects-") as folder:
        catalog = import_module(f"{PACKAGE}.persistence").ParquetDataCatalog(folder)
        getattr(catalog, writer)(list(objects))
        return [
            (path.relative_to(folder).parts[1], _read(path))
            for path in sorted(Path(folder).rglob("*.parquet"))
        ]


def _read(path: Path) -> pa.Table:
    with pq.ParquetFile(path, arrow_extensions_enabled=True) as file:
        return file.read()
