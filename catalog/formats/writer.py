"""Encoding rows as the Parquet file that Nautilus expects."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from blake3 import blake3

from drydock.catalog.errors import explaining_storage
from drydock.catalog.formats.coverage_files import with_bounds
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import MEMORY_BUDGET, Spool, Workspace
from drydock.catalog.parallel import CORES, read_ahead
from drydock.catalog.storage.store import Content

ROW_GROUP_BYTES = 48 << 20
IN_MEMORY_BYTES = 2 << 20
DIGEST_CHUNK_BYTES = 4 << 20
COUNTERS = {"sequence", "order_id"}
SERIAL_TEXT = {"trade_id"}
# One book repeats runs of the last one's, which the codec finds sooner than a dictionary is made.
REPEATING_LEVELS = (".list.item.price", ".list.item.order_id")


@dataclass(frozen=True)
class Encoding:
    compression: str = "zstd"
    """A codec as pyarrow names it."""

    row_group_rows: int = 131_072


DEFAULT_ENCODING = Encoding()


@dataclass
class Draft:
    """The rows of one file to be, in `ts_init` order."""

    directory: str
    schema: pa.Schema
    rows: Spool
    coverage: Interval


class Encoded:
    """A finished file that is not yet in a catalog. Dropping it frees its space."""

    def __init__(self, content: Content) -> None:
        self.content = content
        if isinstance(content, Path):
            weakref.finalize(self, content.unlink, missing_ok=True)
            with explaining_storage("a finished file"), self.open() as file:
                self.size, self.digest = int(file.size()), digest(file)
        else:
            self.size, self.digest = len(content), blake3(content).hexdigest()

    def within(self, workspace: Workspace) -> Encoded:
        """Moved to disk if the memory budget is spent, for files that wait on one commit."""
        if isinstance(self.content, Path) or workspace.reserve(self, self.size):
            return self
        with explaining_storage(path := workspace.new_path()):
            path.write_bytes(self.content)
        return Encoded(path)

    def open(self) -> pa.NativeFile:
        content = self.content
        return pa.BufferReader(content) if isinstance(content, bytes) else pa.OSFile(bytes(content))


def digest(file: pa.NativeFile) -> str:
    """The BLAKE3 hash by which the journal knows a file."""
    left = file.size()
    hasher = blake3(max_threads=CORES if left > 2 * DIGEST_CHUNK_BYTES else 1)
    while left and (chunk := file.read(min(left, DIGEST_CHUNK_BYTES))):
        hasher.update(chunk)
        left -= len(chunk)
    return hasher.hexdigest()


def encode(draft: Draft, encoding: Encoding = DEFAULT_ENCODING) -> Encoded:
    if not draft.rows.rows:
        return Encoded(_coverage_file(draft))
    if draft.rows.size <= IN_MEMORY_BYTES:
        buffer = pa.BufferOutputStream()
        _write(buffer, draft, encoding)
        return Encoded(buffer.getvalue().to_pybytes())
    path = draft.rows.workspace.new_path()
    try:
        with explaining_storage(path), pa.OSFile(bytes(path), "wb") as file:
            _write(file, draft, encoding)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return Encoded(path)


def _coverage_file(draft: Draft) -> bytes:
    options = _column_options(draft.schema.serialize().to_pybytes())
    order = options["sorting_columns"]
    buffer = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_batches([], draft.schema),
        buffer,
        use_compliant_nested_type=False,
        write_statistics=False,
        sorting_columns=order,
    )
    return with_bounds(buffer.getvalue().to_pybytes(), order[0].column_index, draft.coverage)


def _write(sink: pa.NativeFile, draft: Draft, encoding: Encoding) -> None:
    options = _column_options(draft.schema.remove_metadata().serialize().to_pybytes())
    if draft.rows.rows == 1:  # As for an instrument. A dictionary would only double the pages.
        options = options | {"use_dictionary": False}
    with pq.ParquetWriter(
        sink,
        draft.schema,
        compression=encoding.compression,
        # Nautilus will not consolidate its own files with any whose list items are "element".
        use_compliant_nested_type=False,
        write_page_checksum=True,
        write_batch_size=8192,
        data_page_version="1.0",  # Version 2 leaves a depth's list structure uncompressed.
        **options,
    ) as writer:
        groups = _row_groups(draft.rows, encoding.row_group_rows)
        # Encoding takes one core, so another can fetch the rows that were spilled to disk.
        for group in read_ahead(groups) if draft.rows.size > MEMORY_BUDGET else groups:
            writer.write_table(group, encoding.row_group_rows)


@lru_cache(maxsize=256)
def _column_options(serialized_schema: bytes) -> dict[str, Any]:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    leaves = [leaf for field in schema for leaf in _leaves(field.name, field.type)]
    times = [path for path, kind in leaves if pa.types.is_timestamp(kind)]
    encodings = dict.fromkeys(times, "DELTA_BINARY_PACKED")
    for path, kind in leaves:
        if path in COUNTERS and pa.types.is_integer(kind):
            encodings[path] = "DELTA_BINARY_PACKED"
        elif path in SERIAL_TEXT and kind == pa.string():
            encodings[path] = "DELTA_BYTE_ARRAY"
        elif path.endswith(REPEATING_LEVELS):
            encodings[path] = "PLAIN"
    paths = [path for path, _ in leaves]
    return {
        "use_dictionary": [path for path in paths if path not in encodings],
        "column_encoding": encodings,
        "write_statistics": times,
        "sorting_columns": [pq.SortingColumn(paths.index("ts_init"))],
    }


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """The Parquet columns of a field, by their dotted paths."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if not kind.num_fields:
        yield path, kind
    between = "." if pa.types.is_struct(kind) or pa.types.is_map(kind) else ".list."
    for child in map(kind.field, range(kind.num_fields)):
        yield from _leaves(path + between + child.name, child.type)


def _row_groups(tables: Spool, most_rows: int) -> Iterator[pa.Table]:
    """Full row groups, however the rows were cut before."""
    if tables.rows <= most_rows and tables.size < ROW_GROUP_BYTES:
        first, *others = tables
        yield pa.concat_tables([first, *others]) if others else first
        return
    held: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        held.append(table)
        rows += table.num_rows
        size += table.nbytes
        if rows >= most_rows or (len(held) > 1 and size >= ROW_GROUP_BYTES):
            joined = pa.concat_tables(held)
            taken = rows // most_rows * most_rows or rows
            yield joined.slice(0, taken)
            held = [joined.slice(taken)] if rows > taken else []
            rows, size = rows - taken, sum(rest.nbytes for rest in held)
    if held:
        yield pa.concat_tables(held)
