"""A second opinion on what became of a user's data. It shares no code with what converts it."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import mismatch, row_hashes
from drydock.catalog.formats.columns import DECIMAL, LEVELS, SCALE, TIMESTAMP, is_text, whole

FLOAT_NOISE = 2.0**-48


def require_same_ends(data: Any, table: pa.Table) -> None:
    """The plain values in the first and last rows of Python or pandas data must be the table's."""
    for row in (0, -1) if table.num_rows else ():
        for name, given in _cells(data, row).items():
            comparable = type(given) in (str, int, float, Decimal) and given == given
            if comparable and name in table.column_names:
                cell = table[name][row]
                found = None if pa.types.is_temporal(cell.type) else cell.as_py()
                if type(found) is type(given) and found != given:
                    raise mismatch(f"{given!r:.80} in {name} was read as {found!r:.80}")


def _cells(data: Any, row: int) -> Mapping[str, Any]:
    if isinstance(data, list | tuple):
        return dict(data[row]) if isinstance(data[row], Mapping) else {}
    if isinstance(data, Mapping):
        return {name: it[row] for name, it in data.items() if isinstance(it, list | tuple)}
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return {name: it.iloc[[row]].tolist()[0] for name, it in data.items()}
    return {}


def require_same_values(given: pa.Table, made: pa.Table) -> None:
    """Row for row, so that the order of ties counts too."""
    for name in made.column_names:
        if name in given.column_names and not _same(whole(given[name]), whole(made[name])):
            raise mismatch(f"the values of {name} differ from those given")


def _same(given: pa.Array, made: pa.Array) -> bool:
    if (len(given), given.null_count) == (made.null_count, len(made)):
        return True
    if given.type == made.type and given.equals(made):
        return True
    if isinstance(given, pa.ExtensionArray):
        given = given.storage
    if is_text(given.type) and is_text(made.type):
        return np.array_equal(row_hashes(given), row_hashes(made))
    if isinstance(given, pa.DictionaryArray):
        words = given.dictionary.cast(pa.string()) if is_text(given.type) else given.dictionary
        return _same(words.take(given.indices), made)
    if made.type == LEVELS:
        ours, theirs = made.flatten(), given.flatten()
        names = theirs.type.names if len(theirs) else ()
        lengths = (pc.list_value_length(it).to_numpy() for it in (given, made))
        return np.array_equal(*lengths) and all(
            _same(pc.struct_field(theirs, name), pc.struct_field(ours, name)) for name in names
        )
    if pa.types.is_floating(given.type) and (made.type == DECIMAL or is_text(made.type)):
        before, after = (it.cast(pa.float64()).to_numpy(False) for it in (given, made))
        return len(given) == len(made) and np.allclose(after, before, FLOAT_NOISE, 0, True)
    if made.type == DECIMAL:
        given = pc.utf8_trim_whitespace(given.cast(pa.string())) if is_text(given.type) else given
        given = given.cast(pa.decimal256(76, SCALE))
    elif made.type == TIMESTAMP and pa.types.is_integer(given.type):
        given = given.cast(pa.int64())
    elif is_text(given.type):
        given = given.cast(pa.string())
    expected = given.cast(pa.string() if is_text(made.type) else made.type)
    return np.array_equal(row_hashes(expected), row_hashes(made))
