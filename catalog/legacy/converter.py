"""A shape fitted to one source schema: the column-by-column conversion of its batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.formats.checksums import mismatch, row_hashes
from drydock.catalog.formats.columns import DECIMAL, whole
from drydock.catalog.formats.rules import ENUM_NAMES, RowError
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.casts import Cast, cast_for
from drydock.catalog.legacy.second_reading import second_reading
from drydock.catalog.legacy.shape import Derived, Shape, SourceRows
from drydock.catalog.legacy.vocabulary import require_same_words, source_column


class _Carried(NamedTuple):
    source: str
    cast: Cast


class Converter:
    def __init__(self, shape: Shape, source: pa.Schema) -> None:
        self.shape = shape
        self.misfits = [
            f"{name} is {source.field(name).type}" if name in source.names else f"{name} is missing"
            for name, accepts in shape.requires.items()
            if name not in source.names or not accepts(source.field(name).type)
        ]
        """Why the source does not have this shape. Empty if it does."""

        self._target = shape.target
        self._adjusted = {name: how for name, how in shape.adjusted.items() if name in source.names}
        self._carried: dict[str, _Carried] = {}
        self._computed: dict[str, Callable[[SourceRows], pa.Array]] = {}
        self._second_readings: dict[str, Callable[[SourceRows], pa.Array]] = {}
        self._used = {"instrument_id", shape.identity_key} if shape.identity_key else set()
        adjusted = source if self.misfits else self._adjusted_schema(source)
        for target in self._target:
            self._fit(target, adjusted)
            if target.name not in shape.derived and (name := source_column(target.name, source)):
                self._second_readings[target.name] = partial(
                    _read_again, name, shape.family.name, target
                )
        self.unused = [name for name in source.names if name not in self._used]
        """The source's columns that the current format has no place for."""

        self._adjusted = {name: how for name, how in self._adjusted.items() if name in self._used}

    def _adjusted_schema(self, source: pa.Schema) -> pa.Schema:
        for name, adjustments in self._adjusted.items():
            column = pa.nulls(0, source.field(name).type)
            try:
                for adjustment in adjustments:
                    column = adjustment.apply(column)
            except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
                self.misfits.append(f"{name} is {column.type}")
            source = source.set(source.get_field_index(name), pa.field(name, column.type))
        return source

    def _fit(self, target: pa.Field, source: pa.Schema) -> None:
        shape = self.shape
        name = target.name if target.name in source.names else shape.renamed.get(target.name)
        if derived := shape.derived.get(target.name):
            self._derive(target.name, derived)
        elif name is not None and name in source.names:
            codes = ENUM_NAMES.get((shape.family.name, target.name), ())
            measured = (shape.measures or {}).get(target.name)
            if cast := cast_for(source.field(name).type, target, codes, measured):
                self._carried[target.name] = _Carried(name, cast)
                self._used.add(name)
            else:
                self.misfits.append(f"{name} is {source.field(name).type}")
        elif isinstance(default := shape.defaults.get(target.name), Derived):
            self.misfits += [
                f"{used} is missing" for used in default.uses if used not in source.names
            ]
            self._derive(target.name, default._replace(compute=partial(_filled, target, default)))
        elif default is not None or (target.nullable and target.type != DECIMAL):
            self._computed[target.name] = partial(_filled, target, default)
        else:
            self.misfits.append(f"{target.name} is missing")

    def _derive(self, name: str, derived: Derived) -> None:
        self._computed[name] = derived.compute
        self._used.update(derived.uses)
        if derived.second_reading:
            self._second_readings[name] = derived.second_reading

    def tables(self, source: Iterable[pa.Table], alterations: Alterations) -> Iterator[pa.Table]:
        """The source with a row for each current row. Values that have no place are counted."""
        read = kept = 0

        def counted() -> Iterator[pa.Table]:
            nonlocal read
            for table in source:
                read += table.num_rows
                for name in self.unused:
                    detail = f"{name}, which the current format has no column for"
                    alterations.note(Altered.KEPT, detail, len(table) - table[name].null_count)
                if table.num_rows:
                    yield table

        for table in (self.shape.regroup or iter)(counted()):
            kept += table.num_rows
            yield table
        if kept != read:
            alterations.note(Altered.GROUPED, "a row for each balance or margin, now one", read)

    def adjust(self, batch: SourceRows) -> SourceRows:
        """Make the shape's deliberate changes, and count them."""
        table = batch.table
        for name, adjustments in self._adjusted.items():
            column = whole(table.column(name))
            for adjustment in adjustments:
                try:
                    before, column = column, adjustment.apply(column)
                except RowError as error:
                    raise RowError(name, error.row, error.cause) from None
                if adjustment.what and column is not before:
                    count = np.count_nonzero(row_hashes(before) != row_hashes(column))
                    batch.alterations.note(
                        adjustment.what, f"{name} {adjustment.detail}", int(count)
                    )
            require_same_words(name, batch.column(name), column)
            table = table.set_column(table.schema.get_field_index(name), name, column)
        return batch._replace(table=table)

    def second_reading(self, batch: SourceRows) -> dict[str, pa.Array]:
        """The source's columns under their current names, for checksums."""
        if unseen := self._carried.keys() - self._second_readings.keys():
            raise mismatch(f"{min(unseen)} was taken from a column that does not hold it")
        return {name: read(batch) for name, read in self._second_readings.items()}

    def convert(self, batch: SourceRows) -> pa.Table:
        columns = [
            how.cast(batch.column(how.source))
            if (how := self._carried.get(name))
            else self._computed[name](batch)
            for name in self._target.names
        ]
        return pa.Table.from_arrays(columns, schema=self._target)


def _read_again(name: str, family: str, target: pa.Field, batch: SourceRows) -> pa.Array:
    return second_reading(batch.column(name), family, target)


def _filled(target: pa.Field, default: object, batch: SourceRows) -> pa.Array:
    rows = batch.table.num_rows
    if default is None:
        return pa.nulls(rows, target.type)
    how = f"as {default}"
    if isinstance(default, Derived):
        how = "from other columns" if default.uses else "as Nautilus 2.x would write it"
    batch.alterations.note(Altered.FILLED, f"{target.name}, which the writer left out, {how}", rows)
    if isinstance(default, Derived):
        return default.compute(batch)
    return pa.repeat(pa.scalar(default, target.type), rows)
