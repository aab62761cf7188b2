"""The Cython position events, which keep quantities, prices and PnL as floats."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import is_text, plain, whole
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.amounts import exact_texts, require_same_amounts
from drydock.catalog.legacy.records import record_shape
from drydock.catalog.legacy.shape import Derived, Shape, SourceRows
from drydock.catalog.legacy.vocabulary import price_or_size, source_column

T = TypeVar("T")

# By current column: the source column, and which of the instrument's precisions it has.
MEASURES = {
    "quantity": ("quantity", "size"),
    "peak_quantity": ("peak_qty", "size"),
    "last_qty": ("last_qty", "size"),
    "last_px": ("last_px", "price"),
}


def _looked_up(names: pa.Array, look_up: Callable[[str], T]) -> list[T]:
    """An answer for each row, asking once for each distinct name."""
    encoded = plain(names).dictionary_encode("encode")
    answers = np.fromiter(map(look_up, encoded.dictionary.to_pylist()), object)
    return list(answers[encoded.indices.to_numpy()])


def _precisions(kind: str, batch: SourceRows) -> list[int | None]:
    if (supplied := getattr(batch.supplied.precision, kind)) is not None:
        return [supplied] * batch.table.num_rows
    defined = batch.instruments.precision_of
    return _looked_up(batch.column("instrument_id"), lambda name: getattr(defined(name), kind))


def _measure(source: str, kind: str, batch: SourceRows) -> pa.Array:
    texts = exact_texts(source, batch.column(source), _precisions(kind, batch), batch.alterations)
    return pa.array(texts, pa.string())


def _stated_currencies(batch: SourceRows) -> list[str | None]:
    """The writer dropped the PnL's own currency. Its `currency` column is the quote currency."""
    if batch.supplied.pnl_currency:
        return [batch.supplied.pnl_currency] * batch.table.num_rows
    return _looked_up(
        batch.column("instrument_id"),
        lambda name: known.pnl_currency if (known := batch.instruments.get(name)) else None,
    )


def _money(name: str, floats: pa.Array, batch: SourceRows) -> pa.Array:
    stated, quoted = _stated_currencies(batch), _looked_up(batch.column("currency"), lambda it: it)
    codes = [known or quote for known, quote in zip(stated, quoted, strict=True)]
    precisions = [CURRENCY_PRECISIONS.get(code) for code in codes]
    texts = exact_texts(name, floats, precisions, batch.alterations)
    for text, code, digits, known in zip(texts, codes, precisions, stated, strict=True):
        if text and not known and digits is not None and len(text.partition(".")[2]) > digits:
            raise DataError(
                f"its {name} of {text} has too many places for {code}, so it is in another "
                "currency, as an inverse contract's is. To migrate it, pass --pnl-currency "
                "GLOB=CODE. To promote it, first write the instrument to the catalog."
            )
    money = [text and f"{text} {code}" for text, code in zip(texts, codes, strict=True)]
    return pa.array(money, pa.string())


def _pnl(name: str) -> Derived:
    return Derived([name], lambda batch: _money(name, batch.column(name), batch))


def _no_pnl(batch: SourceRows) -> pa.Array:
    zeros = pa.repeat(0.0, batch.table.num_rows)
    return _money("unrealized_pnl", zeros, batch)


def _audit(floats: Iterable[str], batch: SourceRows, records: pa.Table) -> None:
    for name in floats:
        texts = whole(records[name])
        require_same_amounts(
            name, batch.column(source_column(name, batch.table.schema) or name), texts
        )
        if name in MEASURES:
            places = pc.binary_length(pc.ascii_ltrim(texts, "-0123456789"))  # With the point.
            digits = pa.array(_precisions(price_or_size(name), batch), pa.int8())
            if pc.and_(pc.greater(digits, 0), pc.less_equal(places, digits)).true_count:
                raise mismatch(f"{name} has fewer decimal places than its instrument")
    detail = "the currency of the PnL, as the quote currency: the instrument is not in the catalog"
    batch.alterations.note(Altered.ASSUMED, detail, _stated_currencies(batch).count(None))


def _shape(name: str, *pnls: str) -> Shape:
    family = FAMILIES[name]
    measures = {column: how for column, how in MEASURES.items() if column in family.columns.names}
    floats = {column: source for column, (source, _) in measures.items()} | {p: p for p in pnls}
    return record_shape(
        family,
        partial(_audit, floats),
        requires=dict.fromkeys(floats.values(), pa.types.is_floating)
        | {"instrument_id": is_text, "currency": is_text},
        renamed={"duration": "duration_ns"},
        derived={
            column: Derived(how[:1], partial(_measure, *how)) for column, how in measures.items()
        }
        | {pnl: _pnl(pnl) for pnl in pnls},
        defaults={"unrealized_pnl": Derived([], _no_pnl)},
    )


SHAPES = [
    _shape("PositionOpened", "realized_pnl"),
    _shape("PositionChanged", "realized_pnl", "unrealized_pnl"),
    _shape("PositionClosed", "realized_pnl"),
]
