"""Deliberate changes that several shapes make to a source column."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import is_text
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import as_text, is_bytes
from drydock.catalog.legacy.shape import Adjustment


def on_text(change: Callable[[pa.Array], pa.Array]) -> Callable[[pa.Array], pa.Array]:
    """Apply `change` to a column of text or bytes, as plain text. Others are left alone."""

    def apply(column: pa.Array) -> pa.Array:
        textual = is_text(column.type) or is_bytes(column.type)
        return change(as_text("a text column", column)) if textual else column

    return apply


def on_distinct(respell: Callable[[str], str | None]) -> Callable[[pa.Array], pa.Array]:
    """Apply `respell` once to each distinct text, for columns that have few."""

    def change(text: pa.Array) -> pa.Array:
        encoded = text.dictionary_encode()
        spellings = [respell(value) for value in encoded.dictionary.to_pylist()]
        return pa.array(spellings, pa.string()).take(encoded.indices)

    return on_text(change)


JSON_NULL = Adjustment(
    on_text(lambda text: pc.if_else(pc.equal(text, "null"), pa.scalar(None, pa.string()), text))
)
JSON_STRING = Adjustment(on_text(lambda text: pc.utf8_trim(text, '"')))
UPPER_CASE = Adjustment(on_text(pc.utf8_upper), Altered.RESPELLED, "in upper case")
