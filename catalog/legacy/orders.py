"""The Cython `OrderInitialized`, whose prices are in its `options` JSON and not in its columns."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import TIMESTAMP, is_text
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.fixed_point import where
from drydock.catalog.formats.rules import reject
from drydock.catalog.legacy.adjustments import on_text
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import as_text, is_bytes
from drydock.catalog.legacy.records import record_shape
from drydock.catalog.legacy.shape import Adjustment, Derived, SourceRows
from drydock.catalog.legacy.vocabulary import require_same_words

EXPIRY = "expire_time_ns"
OPTIONS = (
    *("price", "activation_price", "trigger_price", "trigger_type", "limit_offset"),
    *("trailing_offset", "trailing_offset_type", "display_qty", EXPIRY),
)
PARSED = pa.struct([*((key, pa.string()) for key in OPTIONS), ("others", pa.list_(pa.string()))])


def _parse(options: pa.Array) -> pa.Array:
    """Each document beside its fields. Numbers stay text, so that none passes through a float."""
    encoded = options.fill_null("null").dictionary_encode()
    decode = json.JSONDecoder(parse_float=str, parse_int=str).decode
    rows = []
    for document in encoded.dictionary.to_pylist():
        try:
            parsed = decode(document)
            fields = {k: v for k, v in ({} if parsed is None else parsed).items() if v is not None}
            valid = all(isinstance(fields.get(key, ""), str) for key in OPTIONS)
        except (ValueError, AttributeError, RecursionError):
            valid = False
        if not valid:
            faulty = where(pc.equal(options, document))
            reject("options", options, faulty, "it must be a JSON object of an order's prices")
        rows.append(fields | {"others": [key for key in fields if key not in OPTIONS]})
    fields = pa.array(rows, PARSED).take(encoded.indices)
    return pa.StructArray.from_arrays([options, fields], ["document", "fields"])


def _decoded(key: str, batch: SourceRows) -> pa.Array:
    return batch.column("options").field("fields").field(key)


def _searched(key: str, batch: SourceRows) -> pa.Array:
    """The same value, found without a JSON parser."""
    documents = batch.column("options").field("document")
    found = pc.extract_regex(documents, rf'[{{,]\s*"{key}"\s*:\s*"?(?P<value>[^",}}\s]*)')
    return _unless(pc.struct_field(found, "value"), "null")


def _unless(text: pa.Array, nothing: str) -> pa.Array:
    return pc.if_else(pc.equal(text, nothing), pa.scalar(None, pa.string()), text)


def _column(key: str, batch: SourceRows) -> pa.Array:
    """The column of that name, which no known writer filled."""
    if key not in batch.table.column_names:
        return pa.nulls(batch.table.num_rows, pa.string())
    return as_text(key, batch.column(key))


def _value(key: str, option: pa.Array, batch: SourceRows) -> pa.Array:
    text = pc.coalesce(_unless(option, "None"), _column(key, batch))
    if key == EXPIRY:
        return cast_exactly(key, _unless(text, "0"), pa.uint64()).view(TIMESTAMP)
    if key != "trigger_type":
        return text
    respelled = pc.replace_substring(text, "LAST_TRADE", "LAST_PRICE")
    require_same_words(key, text, respelled)
    return respelled


def _option(key: str) -> Derived:
    return Derived(
        ["options", key],
        lambda batch: _value(key, _decoded(key, batch), batch),
        lambda batch: _value(key, _searched(key, batch), batch),
    )


def _count_changes(batch: SourceRows, _: pa.Table) -> None:
    note = batch.alterations.note
    for key, count in Counter(_decoded("others", batch).flatten().to_pylist()).items():
        note(Altered.DROPPED, f"options.{key}, which the current format has no column for", count)
    for key in OPTIONS:
        overruled = pc.not_equal(_decoded(key, batch), _column(key, batch)).true_count
        note(Altered.DROPPED, f"{key}, where options holds another value", overruled)
    renamed = pc.equal(_decoded("trigger_type", batch), "LAST_TRADE").true_count
    note(Altered.RESPELLED, "trigger_type LAST_TRADE as LAST_PRICE", renamed)


SHAPES = [
    record_shape(
        FAMILIES["OrderInitialized"],
        _count_changes,
        requires={"options": lambda kind: is_bytes(kind) or is_text(kind)},
        adjusted={"options": [Adjustment(on_text(_parse))]},
        derived={key.removesuffix("_ns"): _option(key) for key in OPTIONS},
    )
]
