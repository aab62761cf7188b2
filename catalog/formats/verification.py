"""Proving that a file holds what it was meant to."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch, row_hashes
from drydock.catalog.formats.columns import ts_init, whole
from drydock.catalog.formats.families import Kind, family_at
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.nautilus_decoder import decode_as_nautilus
from drydock.catalog.formats.reader import STREAM_BUFFER_BYTES, Footer, decode
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.writer import Draft, Encoded
from drydock.catalog.parallel import read_ahead
from drydock.catalog.storage.store import Entry, Store

RowCheck = Callable[[list[pa.Table], int], None]
"""Given rows as they are read back, and the number of the first. It may raise."""

_trusted: WeakKeyDictionary[Workspace, set[tuple[object, ...]]] = WeakKeyDictionary()
_trusting = threading.Lock()


def verify(draft: Draft, file: pa.NativeFile) -> Checksums:
    """Decode `file` and compare its schema and every value, in order, with the draft's.

    Returns the checksums of what was decoded. Hold them against the source's with
    `Checksums.require_in`, since a wrong draft passes here.
    """
    return Checksums.of(_checked(draft, file))


def verify_encoded(draft: Draft, encoded: Encoded, judge: RowCheck | None = None) -> Checksums:
    """`verify` for a file just written. Market data is decoded as Nautilus does it."""
    family, content, path = family_at(draft.directory), encoded.content, None
    # For a file small enough to be in memory, starting DataFusion would cost more than the work.
    if family and family.kind is Kind.MARKET_DATA and isinstance(content, Path):
        path = content if str(content.resolve()).isprintable() else None  # It takes only UTF-8.
    written = Checksums()
    with encoded.open() as file:
        for table in _checked(draft, file, path):
            if judge:
                judge([table], written.rows)
            written.add(table)
    return written


def verify_small(files: Sequence[tuple[Draft, Encoded]]) -> Checksums:
    """`verify` for files of one schema that fit in memory together. Their checksums add up."""
    tables: list[pa.Table] = []
    with _reading_back():
        for draft, encoded in files:
            footer, own = decode(encoded.open())
            _require_footer(draft, footer)
            tables += own
    found = pa.concat_tables(tables).combine_chunks()
    wanted = pa.concat_tables(table for draft, _ in files for table in draft.rows)
    _compare(found, wanted.combine_chunks(), 0)
    times, start = ts_init(found), 0
    for draft, _ in files:
        _require_order(times[start : (start := start + draft.rows.rows)], draft.coverage)
    return Checksums.of([found])


def cross_read(
    store: Store, entry: Entry, tables: Iterable[pa.Table], workspace: Workspace
) -> Iterator[pa.Table]:
    """`tables`, which our reader makes of a file, held against plain pyarrow's reading of it.

    Checksums trust the reader. A fault of its own would recur, and reading everything twice is
    slow, so a run compares the start of the first file of each schema.
    """
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    trusted = _trusted.setdefault(workspace, set())
    if (columns := (*first.schema.names, *first.schema.types)) not in trusted:
        with _trusting:  # Or each of many threads would fetch its first file twice.
            if columns not in trusted and _reads_alike(store, entry, first):
                trusted.add(columns)
    yield first
    del first
    yield from tables


def _reads_alike(store: Store, entry: Entry, first: pa.Table) -> bool:
    """Raises if not. False if the file is damaged further on, which is for our reader to report."""
    with store.open(entry) as file, suppress(pa.ArrowException, OSError):
        plain = pq.ParquetFile(
            file, buffer_size=STREAM_BUFFER_BYTES, pre_buffer=False, arrow_extensions_enabled=True
        )
        batches = plain.iter_batches(len(first), use_threads=False)
        for ours, theirs in aligned([first], (pa.Table.from_batches([it]) for it in batches)):
            if not ours.equals(theirs):  # NaNs are unequal too.
                Checksums.of([theirs]).require_exactly(Checksums.of([ours]))
        return True
    return False


def _checked(draft: Draft, file: pa.NativeFile, path: Path | None = None) -> Iterator[pa.Table]:
    with _reading_back():
        footer, tables = decode(file)
        _require_footer(draft, footer)
        if path:
            # In half batches, as DataFusion cannot reuse the memory that pyarrow has freed.
            tables = decode_as_nautilus(path, (footer.batch_rows + 1) // 2)
        if len(footer.groups) > 1:
            tables = read_ahead(tables)
        done, left = 0, draft.coverage
        for found, wanted in aligned(tables, draft.rows):
            _compare(found, wanted, done)
            _require_order(times := ts_init(found), left)
            done, left = done + len(times), Interval(int(times[-1]), left.end)
            yield found
        if done != draft.rows.rows:
            raise mismatch(f"the file's pages hold {done:,} rows, not {draft.rows.rows:,}")


@contextmanager
def _reading_back() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise mismatch(f"the file does not read back ({error.__cause__ or error})") from error


def _require_footer(draft: Draft, footer: Footer) -> None:
    if footer.schema != draft.schema or footer.schema.metadata != draft.schema.metadata:
        raise mismatch("the file's schema or metadata is not the one for its rows")
    if footer.rows != draft.rows.rows:
        raise mismatch(f"the file holds {footer.rows:,} rows, not {draft.rows.rows:,}")
    if not footer.declares_order:
        raise mismatch("the file does not declare its ts_init order")


def _require_order(times: npt.NDArray[np.int64], within: Interval) -> None:
    if times[0] < within.start or times[-1] > within.end or (times[1:] < times[:-1]).any():
        raise mismatch(f"ts_init is out of order, or outside {within}")


def aligned(
    found: Iterable[pa.Table], wanted: Iterable[pa.Table]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Two runs of equally many rows, with the second cut where the first is."""
    others, held, rows = iter(wanted), [], 0
    for table in filter(len, found):
        while rows < table.num_rows:
            if (other := next(others, None)) is None:
                raise mismatch("the file's pages hold more rows than its footer declares")
            held.append(other)
            rows += other.num_rows
        joined = pa.concat_tables(held) if len(held) > 1 else held[0]
        rows -= table.num_rows
        held = [joined.slice(table.num_rows)] if rows else []
        yield table, joined.slice(0, table.num_rows) if rows else joined


def _compare(found: pa.Table, wanted: pa.Table, first_row: int) -> None:
    if found.equals(wanted):
        return
    # Arrow also calls NaNs, and dictionaries in another order, unequal.
    for name, ours, theirs in zip(found.column_names, found.columns, wanted.columns, strict=True):
        if not ours.equals(theirs):
            rows = np.flatnonzero(row_hashes(whole(ours)) != row_hashes(whole(theirs)))
            if len(rows):
                raise mismatch(f"{name} differs at row {first_row + int(rows[0]):,}")
