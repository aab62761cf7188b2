"""Converting one legacy file's rows, from Parquet or a stream, into current ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.columns import DECIMAL, SCALE, is_text, whole
from drydock.catalog.formats.families import Family, Kind, Precision, measure
from drydock.catalog.formats.fixed_point import Rows
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.rules import RowError, check_measures, check_rows, require_values
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.casts import as_text
from drydock.catalog.legacy.kept import Keeper
from drydock.catalog.legacy.origin import Origin
from drydock.catalog.legacy.precision import PrecisionFit, off_step_error, snapped
from drydock.catalog.legacy.raws import NARROW, NARROW_UNIT
from drydock.catalog.legacy.shape import SOURCE_ROW, SourceRows
from drydock.catalog.legacy.supplied import RELABEL, ROUND

BOOKS = ("OrderBookDelta", "OrderBookDepth")
RAW_COLUMNS = (
    *("bid_size", "size", "volume", "value", "close_price"),
    *("bid_size_0", "ref_price", "quantity"),
)
"""Every type that has prices or sizes has one of these."""


@dataclass
class ConvertedRows:
    """One identifier's rows, converted and still in their stored order."""

    family: Family
    identifier: str | None
    schema: pa.Schema
    rows: Spool
    expected: Checksums
    """Taken from the source before conversion, and allowing for the reported changes."""


def convert(
    origin: Origin,
    tables: Iterable[pa.Table],
    instruments: Instruments,
    workspace: Workspace,
    alterations: Alterations,
    keeper: Keeper | None = None,
) -> list[ConvertedRows]:
    """A series for each identifier that has rows. Whatever changes is counted in `alterations`."""
    converter, shape = origin.converter, origin.converter.shape
    builders: dict[str | None, _Builder] = {}
    done = 0
    tables = origin.restored(tables)
    for table in converter.tables(map(keeper.add, tables) if keeper else tables, alterations):
        try:
            batch = converter.adjust(SourceRows(table, instruments, alterations, origin.supplied))
            converted = converter.convert(batch)
            check_rows(origin.family, converted)
            if shape.measures:
                check_measures(converted, shape.measures)
            if shape.audit:
                shape.audit(batch, converted)
            for identifier, rows in by_identifier(origin, table):
                if identifier not in builders:
                    builders[identifier] = _Builder(origin, identifier, workspace)
                if rows is None:
                    builders[identifier].add(batch, converted)
                elif (rows[1:] <= rows[:-1]).any():
                    raise mismatch(f"the rows of {identifier} were taken out of their order")
                else:
                    part = batch._replace(table=batch.table.take(rows))
                    builders[identifier].add(part, converted.take(rows))
        except RowError as error:
            row = table[SOURCE_ROW][error.row].as_py() if shape.regroup else done + error.row
            raise error.at(row) from None
        done += table.num_rows
    if (counted := sum(builder.expected.rows for builder in builders.values())) != done:
        raise mismatch(f"{done:,} rows were read, and {counted:,} given an identifier")
    return [builder.finish(instruments, alterations) for builder in builders.values()]


def by_identifier(origin: Origin, table: pa.Table) -> Iterator[tuple[str | None, Rows | None]]:
    """Each identifier in a source table with its rows, or with None if it has them all."""
    if origin.identifier_column is None:
        yield origin.identifier, None
        return
    if table.num_rows == 1 and isinstance(only := table[origin.identifier_column][0].as_py(), str):
        yield only, None  # An instrument's file, for which the calls below would cost the most.
        return
    column = as_text(origin.identifier_column, whole(table[origin.identifier_column]))
    if origin.converter.shape.identity_key:
        require_values(origin.identifier_column, column)
    encoded = column.dictionary_encode("encode")
    identifiers = encoded.dictionary.to_pylist()
    if len(identifiers) == 1:
        yield identifiers[0], None
        return
    codes = encoded.indices.to_numpy()
    order = codes.argsort(kind="stable")
    starts = codes[order].searchsorted(range(len(identifiers) + 1))
    for code, identifier in enumerate(identifiers):
        yield identifier, order[starts[code] : starts[code + 1]]


class _Builder:
    def __init__(self, origin: Origin, identifier: str | None, workspace: Workspace) -> None:
        self.origin = origin
        self.identifier = identifier
        self.rows = Spool(workspace)
        self.expected = Checksums()
        self.shape = origin.converter.shape
        self.fit = PrecisionFit(origin.precision, _raw_unit(origin))
        self.text_places: dict[str, set[int]] = {}
        self.rounding: set[str] = set()

    def add(self, source: SourceRows, converted: pa.Table) -> None:
        self.expected.add(self.origin.converter.second_reading(source))
        if self.shape.labelled:
            for name, kind in self._stating_places(source).items():
                self._read_places(kind, source.column(name))
            self.fit.observe(converted, self.shape.measures)
        self.rows.append(converted)

    @property
    def instrument_id(self) -> str | None:
        identifier = self.origin.current_identifier(self.identifier)
        if self.shape.identity_key == "bar_type" and identifier:
            return BarType.parse(identifier).instrument_id
        return identifier

    def _stating_places(self, source: SourceRows) -> Mapping[str, str]:
        """The columns whose digits, if they are text, give the precision."""
        if self.shape.measures:
            return self.shape.measures
        # Early writers padded some values with zeros, so the instrument comes first.
        closes = self.origin.family.name == "InstrumentClose"
        if not closes and source.instruments.get(self.instrument_id):
            return {}
        decimals = (field.name for field in self.shape.target if field.type == DECIMAL)
        stored = source.table.column_names
        return {n if n in stored else self.shape.renamed[n]: measure(n) for n in decimals}

    def _read_places(self, kind: str, numbers: pa.Array) -> None:
        """A price or size kept as text states its precision by its digits."""
        if is_text(numbers.type):
            fractions = pc.replace_substring_regex(
                numbers.cast(pa.string()), r"^[^.]*\.?|[eE].*", ""
            )
            places = self.text_places.setdefault(kind, set())
            places.update(pc.unique(pc.binary_length(fractions)).drop_null().to_pylist())
            self.fit.needed[kind] = min(max([self.fit.needed[kind], *places]), SCALE)

    def finish(self, instruments: Instruments, alterations: Alterations) -> ConvertedRows:
        family, rows = self.origin.family, self.rows
        identifier = self.origin.current_identifier(self.identifier)
        if identifier != self.identifier:
            alterations.note(Altered.RENAMED, f"{self.identifier} to {identifier}", rows.rows)
        precision = self._label(instruments, alterations) if self.shape.labelled else Precision()
        if not self.fit.exact:
            unit, kinds = self.fit.unit, self.shape.measures
            on_step = snapped(
                iter(rows), precision, unit, self.expected, alterations, kinds, self.rounding
            )
            rows = Spool(rows.workspace, on_step)
        schema = self.shape.schema(identifier, precision)
        return ConvertedRows(family, identifier, schema, rows, self.expected)

    def _label(self, instruments: Instruments, alterations: Alterations) -> Precision:
        family, stated, needed = self.origin.family, self.origin.precision, self.fit.needed
        instrument = instruments.precision_of(self.instrument_id)
        # Book writers labelled a file 0/0 when its first rows held no order.
        unlabelled = family.name in BOOKS and stated == (0, 0) and any(needed.values())
        chosen = {}
        for kind in self.shape.labelled:
            label, defined = getattr(stated, kind), getattr(instrument, kind)
            places = self.text_places.get(kind, set())
            wrong = unlabelled or (label != needed[kind] and not places)
            chosen[kind] = max(needed[kind], defined or 0) if wrong else needed[kind]
            real = not places and family.kind is not Kind.CUSTOM
            if real and defined is not None and (label or 0) <= defined < chosen[kind]:
                chosen[kind] = self._off_step(kind, chosen[kind], defined)
            if len(places) > 1 or label not in (None, chosen[kind]):
                detail = f"{kind} precision {min(places) if places else label} to {chosen[kind]}"
                alterations.note(Altered.RELABELLED, detail, self.rows.rows)
            elif label is None and not places:
                how = "the instrument's" if defined == chosen[kind] else "the least that holds them"
                detail = f"{kind} precision {chosen[kind]}, {how}"
                alterations.note(Altered.UNLABELLED, detail, self.rows.rows)
            if defined not in (None, chosen[kind]) and family.kind is not Kind.CUSTOM:
                detail = f"{kind} precision is {chosen[kind]}, and the instrument's is {defined}"
                alterations.note(Altered.MISLABELLED, detail, self.rows.rows)
        return Precision(**chosen)

    def _off_step(self, kind: str, needed: int, defined: int) -> int:
        """The label for values that have more decimal places than their instrument."""
        choice = self.origin.supplied.off_step
        if choice == ROUND:
            self.rounding.add(kind)
        elif choice != RELABEL:
            raise off_step_error(
                f"some {kind}s have {needed} decimal places, and {self.instrument_id} has {defined}"
            )
        return defined if choice == ROUND else needed


def _raw_unit(origin: Origin) -> int:
    """One unit of the file's raws at scale 16, if they are 64-bit. Prices and sizes agree."""
    for name in RAW_COLUMNS:
        if (index := origin.schema.get_field_index(name)) >= 0:
            kind = origin.schema.field(index).type
            return NARROW_UNIT if getattr(kind, "value_type", kind) in NARROW else 0
    return 0
