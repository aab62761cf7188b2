"""Reading a Parquet file, old or current, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from blake3 import blake3

from drydock.catalog.errors import ConflictError, DataError, FileError, MissingError, storage_error
from drydock.catalog.formats.chunks import Chunk, chunks_in, ts_init_spans
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.storage.store import Entry, Store

BATCH_ROWS = 131_072
BATCH_BYTES = 32 << 20
SMALL_FILE_BYTES = 64 << 10
STREAM_BUFFER_BYTES = 1 << 20

# A footer past any of these is refused before its claims can cost time or memory.
MAX_FOOTER_BYTES = 256 << 20
MAX_ROWS = 10**10
MAX_COLUMNS = 4096
MAX_ROW_GROUP_BYTES = 64 << 30

SCHEMAS_KEPT = 4096
_layouts: dict[tuple[object, ...], _Layout] = {}

WAY_OUT = (
    "Restore the file from a backup, or go on without it: drydock repair --accept moves it to "
    "the trash, and drydock migrate --exclude passes over it."
)


class _Layout(NamedTuple):
    schema: pa.Schema

    ts_init: int | None
    """Its place among Parquet's columns."""

    has_bounds: bool
    """Whether its statistics would be instants."""

    @classmethod
    def of(cls, columns: pq.ParquetSchema) -> _Layout:
        _require_text(schema := columns.to_arrow_schema())
        for index in reversed(range(len(columns))):
            if (column := columns.column(index)).path == "ts_init":
                return cls(schema, index, column.physical_type == "INT64")
        return cls(schema, None, False)


class Footer:
    """What a file says of itself. Never ask one of its groups for a column: `chunks` says why."""

    def __init__(self, metadata: pq.FileMetaData, encoded: bytes) -> None:
        self._encoded = encoded
        self.metadata = metadata
        self.rows: int = metadata.num_rows
        self.groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        _limit("rows", self.rows, MAX_ROWS)
        _limit("columns", metadata.num_columns, MAX_COLUMNS)
        for group in self.groups:
            _limit("bytes in a row group", group.total_byte_size, MAX_ROW_GROUP_BYTES)
            _limit("rows in a row group", group.num_rows, self.rows)
            if group.num_columns != metadata.num_columns:
                raise _damaged("its footer's row groups do not have the columns of its schema")
        if (held := sum(group.num_rows for group in self.groups)) != self.rows:
            raise _damaged(f"its footer declares {self.rows:,} rows, and its row groups {held:,}")

    @property
    def schema(self) -> pa.Schema:
        """With its metadata, which tables read from Rust-written files lack.

        Files of one schema share one object, so that a plan of many files stays small.
        """
        return self._layout.schema

    @cached_property
    def _layout(self) -> _Layout:
        with _decoding():
            stored, columns = self.metadata.metadata or {}, self.metadata.schema
            # Damage can part Parquet's schema from the copy that Arrow stores, so both count.
            # The first line of its text is the object's address.
            key = (repr(columns).partition("\n")[2], *stored.items())
            if (layout := _layouts.get(key)) is None:
                layout = _Layout.of(columns)
                if b"ARROW:schema" in stored and len(_layouts) < SCHEMAS_KEPT:
                    _layouts[key] = layout
        return layout

    @cached_property
    def _spans(self) -> list[Interval] | None:
        spans = ts_init_spans(self._encoded) if self._layout.has_bounds else []
        return spans if len(spans) == len(self.groups) else None

    @cached_property
    def _all_chunks(self) -> list[Chunk]:
        chunks = chunks_in(self._encoded)
        return chunks if len(chunks) == len(self.groups) * self.metadata.num_columns else []

    def group_chunks(self, index: int) -> list[Chunk]:
        """A row group's columns, or none if they cannot be made out."""
        width = self.metadata.num_columns
        return self._all_chunks[index * width : (index + 1) * width]

    def group_span(self, index: int) -> Interval | None:
        """The least and greatest `ts_init` of a row group, if its statistics say."""
        return self._spans[index] if self._spans else None

    @property
    def span(self) -> Interval | None:
        """The least and greatest `ts_init`, if there are rows and the statistics say."""
        spans = [self.group_span(i) for i, group in enumerate(self.groups) if group.num_rows]
        known = [span for span in spans if span is not None]
        return hull(known) if known and len(known) == len(spans) else None

    @property
    def declares_order(self) -> bool:
        """Whether `ts_init` is declared as sorted. Without that, Nautilus reorders tied rows.

        A file without rows must also state bounds for it, as `coverage_files` explains.
        """
        if not self.rows and not (self.groups and self.group_span(0)):
            return False
        declared = (group.sorting_columns for group in self.groups)
        return all(by and by[0].column_index == self._layout.ts_init for by in declared)

    @cached_property
    def batch_rows(self) -> int:
        """How many rows make a batch of bounded size."""
        stored = sum(group.total_byte_size for group in self.groups) // max(self.rows, 1)
        # A dictionary-encoded decimal is small on disk and 16 bytes in memory.
        values = 0
        if self.rows > 1024 and (first := self.groups[0]).num_rows:
            values = sum(chunk.values for chunk in self.group_chunks(0)) // first.num_rows
            values = values or first.num_columns
        return max(1, min(BATCH_ROWS, BATCH_BYTES // max(stored, 16 * values, 1)))


def read_footer(store: Store, entry: Entry) -> Footer:
    """One request for most files. A zero-byte coverage file has no footer: check `entry.size`."""
    return _footer(partial(store.read, entry.path), entry.size)


def footer_and_digest(store: Store, entry: Entry) -> tuple[Footer, str | None]:
    """With the file's hash, if it is remote and so small that its footer's request has it all."""
    if store.on_disk or entry.size > SMALL_FILE_BYTES:
        return read_footer(store, entry), None
    content = store.read(entry.path, 0, entry.size)
    return _footer(lambda *span: content[slice(*span)], entry.size), blake3(content).hexdigest()


def read_again(store: Store, entry: Entry, digest: str) -> Iterator[pa.Table]:
    """`require_unchanged` and `read_tables` in one request, for a file that had this hash."""
    with suppress(MissingError):
        if blake3(content := store.read(entry.path)).hexdigest() == digest:
            return decode(pa.BufferReader(content))[1]
    raise _changed(entry)


def _footer(read: Callable[[int, int], bytes], size: int) -> Footer:
    encoded = _encoded_footer(read, size)
    with _decoding():
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(encoded), arrow_extensions_enabled=True)
        footer = Footer(reader.metadata, encoded)
    _ = footer.schema  # So that damage to it is raised here, where callers expect it.
    return footer


def _encoded_footer(read: Callable[[int, int], bytes], size: int) -> bytes:
    tail = read(max(0, size - SMALL_FILE_BYTES), size)
    if len(tail) < 12 or tail[-4:] != b"PAR1":
        raise _damaged("it does not end as Parquet does, so it is cut short or is something else")
    length = int.from_bytes(tail[-8:-4], "little") + 8
    _limit("bytes of footer", length, min(MAX_FOOTER_BYTES, size))
    return read(size - length, size) if length > len(tail) else tail[-length:]


def read_tables(
    store: Store,
    entry: Entry,
    columns: Sequence[str] | None = None,
    row_groups: Sequence[int] | None = None,
    footer: Footer | None = None,
) -> Iterator[pa.Table]:
    """A file's rows in stored order, as tables whose metadata is not to be relied on.

    Fails if they are not as many as the footer says. A zero-byte file has none. Pass the
    `footer` if it has just been read.
    """
    if entry.size:
        with store.open(entry) as file:
            yield from decode(file, columns, row_groups, footer)[1]


def decode(
    file: pa.NativeFile,
    columns: Sequence[str] | None = None,
    row_groups: Sequence[int] | None = None,
    footer: Footer | None = None,
) -> tuple[Footer, Iterator[pa.Table]]:
    size = file.size()
    small = size <= STREAM_BUFFER_BYTES
    # One of Arrow's threads may be the last to let go of the file. If that is a Python object
    # and the interpreter is already exiting, the process aborts.
    native = isinstance(file, pa.OSFile)
    with _decoding():
        source, encoded = file, b""
        if small:  # Opening is much of its cost, so it is opened only once.
            source = pa.BufferReader(content := file.read_buffer(size))
            if footer is None:
                encoded = _encoded_footer(lambda *span: content[slice(*span)].to_pybytes(), size)
        elif footer is None:
            footer = _footer(partial(_between, file), size)
        reader = pq.ParquetReader()
        reader.open(
            source,
            metadata=footer and footer.metadata,
            buffer_size=0 if small else STREAM_BUFFER_BYTES,
            pre_buffer=False,  # It would hold a whole row group, however large.
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
        footer = footer or Footer(reader.metadata, encoded)
        paths = reader.column_paths  # Fails for a name that is not text.
    groups = list(range(len(footer.groups)) if row_groups is None else row_groups)
    leaves = None
    if columns is not None:
        leaves = [i for name in columns for i, path in enumerate(paths) if path[0] == name]
    return footer, _tables(reader, footer, groups, leaves, native)


def _between(file: pa.NativeFile, start: int, stop: int) -> bytes:
    content: bytes = file.read_at(stop - start, start)
    return content


def _tables(
    reader: pq.ParquetReader,
    footer: Footer,
    groups: list[int],
    leaves: list[int] | None,
    native: bool,
) -> Iterator[pa.Table]:
    declared, found = sum(footer.groups[index].num_rows for index in groups), 0
    if not declared:
        return
    threads = native and declared > 50_000
    with _decoding():
        for chunk in _chunks(footer, groups):
            if sum(footer.groups[index].num_rows for index in chunk) <= footer.batch_rows:
                tables = iter([reader.read_row_groups(chunk, leaves, use_threads=threads)])
            else:
                batches = reader.iter_batches(footer.batch_rows, chunk, leaves, threads)
                tables = (pa.Table.from_batches([batch]) for batch in batches)
            for table in filter(len, tables):  # Only a damaged chunk gives none.
                found += table.num_rows
                yield table
    if found != declared:
        raise _damaged(f"its footer declares {declared:,} rows, and its pages hold {found:,}")


def _chunks(footer: Footer, groups: list[int]) -> Iterator[list[int]]:
    """Neighbouring row groups that fit one batch together. 1.x wrote groups of 5,000 rows."""
    chunk: list[int] = []
    rows = 0
    for index in groups:
        if chunk and rows + footer.groups[index].num_rows > footer.batch_rows:
            yield chunk
            chunk, rows = [], 0
        chunk.append(index)
        rows += footer.groups[index].num_rows
    yield chunk


def require_unchanged(store: Store, entry: Entry) -> None:
    if store.stat(entry.path) != entry:
        raise _changed(entry)


def _changed(entry: Entry) -> ConflictError:
    return ConflictError(
        f"{entry.path}: it changed or went away after it was listed. "
        "Stop whatever rewrites it, then run again."
    )


@contextmanager
def naming(entry: Entry) -> Iterator[None]:
    """Bad data that is met inside is reported as this file's."""
    try:
        yield
    except DataError as error:
        raise FileError(entry.path, str(error)) from error


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise storage_error("reading it failed", error) from error
        raise _damaged(f"it cannot be decoded ({' '.join(str(error).split())})") from error


def _require_text(fields: Iterable[pa.Field]) -> None:
    """Arrow decodes a name or a time zone only when it is asked for one."""
    for field in fields:
        kind = field.type
        _ = field.name, getattr(kind, "tz", None)
        if kind.num_fields:
            _require_text(map(kind.field, range(kind.num_fields)))


def _limit(what: str, declared: int, limit: int) -> None:
    if not 0 <= declared <= limit:
        raise _damaged(f"its footer declares {declared:,} {what}, and the limit is {limit:,}")


def _damaged(cause: str) -> DataError:
    return DataError(f"{cause}. {WAY_OUT}")
