"""Source columns that the current format has no place for, kept under `_drydock/kept/`.

A file there has one row for each source row. Its other columns say which row that was.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.families import INSTRUMENT_FAMILIES
from drydock.catalog.formats.intervals import is_data_file
from drydock.catalog.formats.reader import decode, naming, read_tables
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.journal.change import NewFile
from drydock.catalog.legacy.casts import as_text
from drydock.catalog.legacy.origin import Origin
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

KEPT = f"{STATE}/kept"
FILE, ROW, IDENTIFIER = "drydock_file", "drydock_row", "drydock_identifier"
FEES = ("maker_fee", "taker_fee")


class Keeper:
    """Collects those columns from the tables of one origin, into one file."""

    def __init__(self, origin: Origin, paths: Sequence[str], rows: Sequence[int] = ()) -> None:
        """For several `paths`, whose tables come in turn, give the `rows` of each."""
        self._origin, self._starts = origin, np.cumsum([0, *rows[:-1]])
        self._paths = [path.encode(errors="backslashreplace").decode() for path in paths]
        self._sink, self._expected, self._values = pa.BufferOutputStream(), Checksums(), 0
        self._writer: pq.ParquetWriter | None = None

    def add(self, source: pa.Table) -> pa.Table:
        """Returns the table, to be converted."""
        if not (unused := self._origin.converter.unused) or not source.num_rows:
            return source
        numbers = self._expected.rows + np.arange(source.num_rows)
        files = self._starts.searchsorted(numbers, "right") - 1
        columns = {
            FILE: pa.array(self._paths).take(files),
            ROW: numbers - self._starts[files],
            IDENTIFIER: self._identifiers(source),
            **{name: source[name] for name in source.column_names if name in ("ts_init", *unused)},
        }
        table = pa.table(columns)
        self._values += sum(len(table) - table[name].null_count for name in unused)
        _count_in(self._expected, table)
        try:
            self._writer = self._writer or pq.ParquetWriter(
                self._sink,
                table.schema,
                compression="zstd",
                write_statistics=False,
                write_page_checksum=True,
            )
            self._writer.write_table(table)
        except pa.ArrowException as error:
            raise DataError(
                f"its columns {', '.join(unused)} cannot be kept ({error}). Remove them in a copy."
            ) from error
        return source

    def finish(self) -> list[NewFile]:
        """The verified file, named by its content, or no file if the columns hold no value."""
        if self._writer:
            self._writer.close()
        if not self._values:
            return []
        encoded, written = Encoded(self._sink.getvalue().to_pybytes()), Checksums()
        with encoded.open() as file:
            for table in decode(file)[1]:
                _count_in(written, table)
        self._expected.require_in(written)
        path = f"{KEPT}/{self._origin.family.directory}/{encoded.digest[:32]}.parquet"
        return [NewFile.of(path, encoded)]

    def _identifiers(self, source: pa.Table) -> pa.Array:
        origin, name = self._origin, self._origin.identifier_column
        if name is None:
            only = pa.scalar(origin.current_identifier(origin.identifier), pa.string())
            return pa.repeat(only, source.num_rows)
        stated = as_text(name, whole(source[name])).dictionary_encode()
        current = map(origin.current_identifier, stated.dictionary.to_pylist())
        return pa.array(current, pa.string()).take(stated.indices)


def _count_in(checksums: Checksums, table: pa.Table) -> None:
    """Each value is tied to its row's number, since a source's `ts_init` may be of any type."""
    numbers = pa.array(checksums.rows + np.arange(table.num_rows))
    columns = {f" {name}": whole(table[name]) for name in table.column_names}
    checksums.add({"ts_init": numbers, **columns})


def fee_rates(store: Store) -> dict[str, tuple[Decimal, Decimal]]:
    """By instrument ID, the maker and taker rates of its latest 1.x definition that had any."""

    def definitions(entry: Entry) -> list[tuple[int, str, int, str, tuple[Decimal, Decimal]]]:
        with naming(entry):
            return [
                (row["ts_init"], row[FILE], row[ROW], row[IDENTIFIER], _rates(row))
                for table in read_tables(store, entry)
                for row in _with_integer_times(table).to_pylist()
                if any(row.get(name) is not None for name in FEES)
            ]

    defining = {f"{KEPT}/{family.directory}" for family in INSTRUMENT_FAMILIES}
    files = [it for it in store.files(KEPT) if it.directory in defining and is_data_file(it.path)]
    found = (row for rows in ordered_map(definitions, files, store.concurrency) for row in rows)
    return dict(sorted({identifier: rates for *_, identifier, rates in sorted(found)}.items()))


def _with_integer_times(table: pa.Table) -> pa.Table:
    times = table["ts_init"].cast(pa.int64())
    return table.set_column(table.schema.get_field_index("ts_init"), "ts_init", times)


def _rates(row: dict[str, object]) -> tuple[Decimal, Decimal]:
    try:
        maker, taker = (Decimal(str(row.get(name) or 0)) for name in FEES)
    except InvalidOperation:
        raise DataError(
            f"the fees of {row[IDENTIFIER]} are not numbers. Read that file yourself."
        ) from None
    return maker, taker
