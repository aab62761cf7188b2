"""Deliberate changes that several shapes make to a source column."""

from collections.abc import Callable, Mapping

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


def on_matching(
    pattern: str, respell: Callable[[str], str | None], matches: bool = True
) -> Callable[[pa.Array], pa.Array]:
    """Apply `respell` once to each distinct text that matches `pattern`, or that does not."""

    def change(text: pa.Array) -> pa.Array:
        chosen = pc.equal(pc.match_substring_regex(text, pattern), matches).fill_null(False)
        if not chosen.true_count:
            return text
        distinct = text.filter(chosen).dictionary_encode()
        spellings = pa.array(map(respell, distinct.dictionary.to_pylist()), pa.string())
        return pc.replace_with_mask(text, chosen, spellings.take(distinct.indices))

    return on_text(change)


def respelling(successors: Mapping[str, str]) -> Adjustment:
    """Former names of an enum as their current ones."""
    change = on_matching(f"^({'|'.join(successors)})$", successors.get)
    detail = ", ".join(f"{old} as {new}" for old, new in successors.items())
    return Adjustment(change, Altered.RESPELLED, detail)


JSON_NULL = Adjustment(
    on_text(lambda text: pc.if_else(pc.equal(text, "null"), pa.scalar(None, pa.string()), text))
)
JSON_STRING = Adjustment(on_text(lambda text: pc.utf8_trim(text, '"')))
UPPER_CASE = Adjustment(on_text(pc.utf8_upper), Altered.RESPELLED, "in upper case")
