"""The legacy shapes of records that keep their columns: order events, snapshots and reports."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.families import FAMILIES, Family, Kind
from drydock.catalog.formats.record_rules import TEXT_LIST, TEXT_MAP, check_records
from drydock.catalog.legacy.adjustments import JSON_NULL, on_matching, on_text
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.shape import Adjustment, Derived, Shape, SourceRows
from drydock.catalog.legacy.unregistered import note_currencies


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _string(value: object) -> str:
    return value if isinstance(value, str) else compact(value)


def _parsed(document: str) -> Any:
    try:
        return json.loads(document)
    except (ValueError, RecursionError):
        return document


def _map_of_strings(document: str) -> str:
    """Anything but an object stays, for `check_records` to report."""
    parsed = _parsed(document)
    if not isinstance(parsed, dict):
        return document
    return compact({key: _string(value) for key, value in parsed.items()})


def _list_of_strings(split: Callable[[str], list[str]], document: str) -> str:
    """Early releases kept one string where there is now a list."""
    parsed = _parsed(document)
    if isinstance(parsed, list):
        return compact([_string(item) for item in parsed])
    return compact(split(_string(parsed)) if parsed != "" else [])


def _listing(split: Callable[[str], list[str]]) -> Adjustment:
    respell = on_matching(TEXT_LIST, partial(_list_of_strings, split), matches=False)
    return Adjustment(respell, Altered.RESPELLED, "as a list of strings")


def _float_as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()) if pa.types.is_floating(column.type) else column


def _copy_of(name: str) -> Derived:
    def times(batch: SourceRows) -> pa.Array:
        return batch.column(name)

    return Derived([name], lambda batch: times(batch).view(TIMESTAMP), times)


STRING_VALUES = Adjustment(
    on_matching(TEXT_MAP, _map_of_strings, matches=False),
    Altered.RESPELLED,
    "with its values as strings, as Nautilus 2.x requires",
)
NONE_AS_NULL = Adjustment(on_matching("^None$", lambda _: None), Altered.RESPELLED, "None as null")
LAST_PRICE = Adjustment(
    on_text(lambda text: pc.replace_substring(text, "LAST_TRADE", "LAST_PRICE")),
    Altered.RESPELLED,
    "LAST_TRADE as LAST_PRICE",
)
FLOAT_AS_TEXT = Adjustment(_float_as_text, Altered.SHORTEST, "which was a float")
ADJUSTED = {
    "info": [JSON_NULL, STRING_VALUES],
    "exec_algorithm_params": [JSON_NULL, STRING_VALUES],
    "tags": [JSON_NULL, _listing(lambda tag: [tag])],
    "linked_order_ids": [JSON_NULL, _listing(lambda ids: ids.split(","))],
    "price": [NONE_AS_NULL],
    "trigger_price": [FLOAT_AS_TEXT, NONE_AS_NULL],
    "emulation_trigger": [LAST_PRICE],
    "avg_px": [FLOAT_AS_TEXT],
    "slippage": [FLOAT_AS_TEXT],
}
FLAGS = ("reconciliation", "due_post_only", "is_quote_quantity", "quote_quantity", "is_reopened")


def record_shape(
    family: Family, audit: Callable[[SourceRows, pa.Table], None] | None = None, **differences: Any
) -> Shape:
    """A shape with what all records have in common, and then its `differences`."""

    def audit_all(batch: SourceRows, records: pa.Table) -> None:
        check_records(family.name, records)
        note_currencies(records, batch.alterations)
        if audit:
            audit(batch, records)

    defaults: dict[str, object] = dict.fromkeys(FLAGS, False)
    if family.name in ("OrderDenied", "OrderInitialized", "OrderEmulated", "OrderReleased"):
        defaults["ts_event"] = _copy_of("ts_init")
    elif family.name == "PositionClosed":
        defaults["ts_event"] = _copy_of("ts_closed")
    adjusted = ADJUSTED | ({"info": [JSON_NULL]} if family.name == "AccountState" else {})
    return Shape(
        family,
        adjusted=adjusted | differences.pop("adjusted", {}),
        defaults=defaults | differences.pop("defaults", {}),
        audit=audit_all,
        **differences,
    )


SHAPES = [record_shape(family) for family in FAMILIES.values() if family.kind is Kind.RECORD]
