"""Reading catalogs with the real NautilusTrader 2.x, the judge of what Drydock writes.

Importing this skips the importing test module where Nautilus is not installed.
"""

from decimal import Context, Decimal

import pyarrow as pa
import pytest

from drydock.catalog.formats.families import Kind, families_named

model = pytest.importorskip("nautilus_trader.model")
persistence = pytest.importorskip("nautilus_trader.persistence")

EXACT = Context(prec=60)
UNDEFINED_RAWS = (2**127 - 1, 2**128 - 1)
DEPTH_FIELDS = ["bid_counts", "ask_counts"]


def open_catalog(root, storage_options=None):
    return persistence.ParquetDataCatalog(str(root), storage_options=storage_options)


def selector(type_name):
    """Nautilus's name for one of our types, such as `quotes` or `custom/News`."""
    (family,) = families_named(type_name)
    if family.kind is Kind.CUSTOM:
        return model.NautilusDataType.Custom(family.name)
    kinds = {
        Kind.MARKET_DATA: model.NautilusDataType,
        Kind.INSTRUMENT: model.NautilusInstrumentType,
        Kind.RECORD: model.NautilusRecordType,
    }
    return getattr(kinds[family.kind], family.name)


def read_objects(root, type_name, identifier=None, storage_options=None):
    """Market data or instruments, decoded by Nautilus into its own objects."""
    (family,) = families_named(type_name)
    catalog, keys = open_catalog(root, storage_options), [identifier] if identifier else None
    if family.kind is Kind.INSTRUMENT:
        return catalog.instruments(keys)
    found = catalog.query(selector(type_name), keys)
    # A query returns the whole directory, which two identifiers can share.
    return [o for o in found if identifier in (None, str(getattr(o, family.identity_key)))]


def read_rows(root, type_name, identifier=None, storage_options=None):
    """Rows of a built-in type as dictionaries of `plain` values, in Nautilus's order."""
    (family,) = families_named(type_name)
    if family.kind is Kind.RECORD:
        catalog = open_catalog(root, storage_options)
        data = catalog.query_record_arrow_bytes(selector(type_name), identifier, display=False)
        return arrow_rows(pa.ipc.open_stream(data).read_all()) if data else []
    found = read_objects(root, type_name, identifier, storage_options)
    if family.kind is Kind.INSTRUMENT:
        return [plain(_definition(instrument)) for instrument in found]
    names = [*family.columns.names, "instrument_id", "bar_type", "order", *DEPTH_FIELDS]
    names = [name for name in names if found and hasattr(found[0], name)]
    rows = [{name: plain(getattr(o, name)) for name in names} for o in found]
    return [row | row.get("order", {}) for row in rows]


def _definition(instrument):
    """`to_dict` leaves out a betting instrument's venue name."""
    return {"venue_name": str(instrument.id.venue)} | instrument.to_dict()


def intervals(root, type_name, identifier=None, storage_options=None):
    catalog = open_catalog(root, storage_options)
    return [tuple(span) for span in catalog.get_intervals(selector(type_name), identifier)]


def arrow_rows(table):
    columns = [c.cast("int64") if pa.types.is_timestamp(c.type) else c for c in table.columns]
    return plain(pa.table(columns, names=table.column_names).to_pylist())


def plain(value):
    """A price as text at its precision, or with a remark if its raw has more places than that."""
    kind = type(value).__name__
    if kind in ("Price", "Quantity"):
        if value.raw in UNDEFINED_RAWS:
            return None
        exact = Decimal(value.raw).scaleb(-16, EXACT)
        stated = exact.quantize(Decimal(1).scaleb(-value.precision), context=EXACT)
        return f"{stated:f}" if stated == exact else f"{exact:f} at precision {value.precision}"
    if kind == "BookOrder":
        return {key: plain(getattr(value, key)) for key in ("side", "price", "size", "order_id")}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return value if value is None or type(value) in (bool, int, float, str) else str(value)
