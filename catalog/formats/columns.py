"""The Arrow types of the current format, and a short notation for schemas."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Mask = npt.NDArray[np.bool_]

SCALE = 16
DECIMAL = pa.decimal128(38, SCALE)
TIMESTAMP = pa.timestamp("ns", tz="UTC")
ENUM = pa.dictionary(pa.int8(), pa.string())
JSON = pa.json_()
LEVEL = pa.struct(
    [
        pa.field("price", DECIMAL, nullable=False),
        pa.field("size", DECIMAL, nullable=False),
        pa.field("count", pa.uint32(), nullable=False),
        pa.field("order_id", pa.uint64(), nullable=False),
    ]
)
LEVELS = pa.list_(pa.field("item", LEVEL, nullable=False))

NAMED_TYPES = {
    "": pa.string(),
    "decimal": DECIMAL,
    "time": TIMESTAMP,
    "enum": ENUM,
    "json": JSON,
    "levels": LEVELS,
}


def columns(notation: str) -> pa.Schema:
    """A schema from words of the form `name[:type][?]`: text unless typed, `?` if nullable."""
    fields = []
    for word in notation.split():
        name, _, kind = word.removesuffix("?").partition(":")
        arrow_type = NAMED_TYPES[kind] if kind in NAMED_TYPES else pa.type_for_alias(kind)
        fields.append(pa.field(name, arrow_type, nullable=word.endswith("?")))
    return pa.schema(fields)


def labels_of(schema: pa.Schema) -> dict[str, str]:
    """A schema's metadata, as text."""
    pairs = (schema.metadata or {}).items()
    return {key.decode(errors="replace"): value.decode(errors="replace") for key, value in pairs}


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array, copied only if it is in pieces."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, free of dictionaries and of the other layouts of text."""
    array = whole(column)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary).take(array.indices)
    return array.cast(pa.string()) if is_text(array.type) else array


def words(array: pa.Array, width: int = 1) -> npt.NDArray[np.uint64]:
    """The buffer of an array of `width` 64-bit words per value. Nulls hold anything."""
    if not len(array):
        return np.empty(0, np.uint64)
    return np.frombuffer(
        array.buffers()[1], np.uint64, len(array) * width, array.offset * width * 8
    )


def ts_init(table: pa.Table) -> npt.NDArray[np.int64]:
    """The rows' `ts_init` as nanoseconds, whichever 64-bit type holds them."""
    return words(whole(table.column("ts_init"))).view(np.int64)


def by_ts_init(table: pa.Table) -> tuple[pa.Table, npt.NDArray[np.int64]]:
    """The rows stably sorted, with their `ts_init`. They are copied only if out of order."""
    times = ts_init(table)
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        return table.take(order), times[order]
    return table, times


def ts_event(table: pa.Table) -> npt.NDArray[np.int64]:
    """The rows' `ts_event` as nanoseconds. For time bars, that is their close."""
    return words(whole(table.column("ts_event"))).view(np.int64)


def is_text(arrow_type: pa.DataType) -> bool:
    """Whether a column holds strings, in any of Arrow's layouts."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return is_text(arrow_type.storage_type)
    if pa.types.is_dictionary(arrow_type):
        return is_text(arrow_type.value_type)
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def true_rows(booleans: pa.Array | pa.ChunkedArray) -> Mask:
    """Null counts as false."""
    return np.asarray(whole(booleans).fill_null(False).to_numpy(zero_copy_only=False))
