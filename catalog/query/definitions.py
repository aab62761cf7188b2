"""What a catalog's instrument definitions say of its market data."""

from collections.abc import Sequence

import pyarrow as pa

from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.families import Precision
from drydock.catalog.query.merge import Merged
from drydock.catalog.query.scan import Query
from drydock.catalog.storage.store import Store


def instrument_precisions(
    store: Store, identifiers: Sequence[str] | None = None
) -> dict[str, Precision]:
    """The precision of each instrument's latest definition. Nothing, if they cannot be read."""
    try:
        # Not through the cache, since dry runs come here too.
        merged = Merged(store, [Query("instruments", identifiers)])
        table = pa.concat_tables([merged.schema.empty_table(), *merged])
    except (DataError, RefusedError):
        return {}
    wanted = [
        name for name in ("id", "price_precision", "size_precision") if name in table.schema.names
    ]
    return {  # Equities state no size precision, and trade in whole shares.
        row["id"]: Precision(row["price_precision"], row.get("size_precision") or 0)
        for row in table.select(wanted).to_pylist()
    }


def skipped_by_backtests(labels: Precision, defined: Precision) -> str | None:
    """What to tell the operator of rows whose precision is not their instrument's."""
    if all(None in pair or pair[0] == pair[1] for pair in zip(labels, defined, strict=True)):
        return None
    return (
        f"its precision is {labels} and the instrument's is {defined}. "
        "A backtest skips rows whose precision differs from the instrument's."
    )
