"""Proving that a file holds what it was meant to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch, row_hashes
from drydock.catalog.formats.columns import ts_init, whole
from drydock.catalog.formats.reader import decode
from drydock.catalog.formats.writer import Draft
from drydock.catalog.parallel import read_ahead


def verify(draft: Draft, file: pa.NativeFile) -> Checksums:
    """Decode `file` and compare its schema and every value, in order, with the draft's.

    Returns the checksums of what was decoded. Hold them against the source's with
    `Checksums.require_in`, since a wrong draft passes here.
    """
    written = Checksums()
    for table in _checked(draft, file):
        written.add(table)
    return written


def verify_small(files: Iterable[tuple[Draft, pa.NativeFile]]) -> Checksums:
    """`verify` for files of one schema that fit in memory together. Their checksums add up."""
    written = Checksums()
    written.add(pa.concat_tables(table for draft, file in files for table in _checked(draft, file)))
    return written


def _checked(draft: Draft, file: pa.NativeFile) -> Iterator[pa.Table]:
    try:
        footer, tables = decode(file)
        if footer.schema != draft.schema or footer.schema.metadata != draft.schema.metadata:
            raise mismatch("the file's schema or metadata is not the one for its rows")
        if footer.rows != draft.rows.rows:
            raise mismatch(f"the file holds {footer.rows:,} rows, not {draft.rows.rows:,}")
        if not footer.declares_order:
            raise mismatch("the file does not declare its ts_init order")
        if len(footer.groups) > 1:
            tables = read_ahead(tables)
        done, (latest, last) = 0, draft.coverage
        for found, wanted in _aligned(tables, draft.rows):
            _compare(found, wanted, done)
            times = ts_init(found)
            if times[0] < latest or times[-1] > last or (times[1:] < times[:-1]).any():
                raise mismatch(f"ts_init is out of order, or outside {draft.coverage}")
            done, latest = done + len(times), int(times[-1])
            yield found
    except DataError as error:
        raise mismatch(f"the file does not read back ({error.__cause__ or error})") from error


def _aligned(
    found: Iterable[pa.Table], wanted: Iterable[pa.Table]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Two runs of equally many rows, cut at the same places."""
    others = iter(wanted)
    other = None
    for table in found:
        while table.num_rows:
            if other is None:
                other = next(others)
            if table.num_rows == other.num_rows:
                yield table, other
                other = None
                break
            rows = min(table.num_rows, other.num_rows)
            yield table.slice(0, rows), other.slice(0, rows)
            table, other = table.slice(rows), other.slice(rows) if other.num_rows > rows else None


def _compare(found: pa.Table, wanted: pa.Table, first_row: int) -> None:
    if found.equals(wanted):
        return
    # Arrow also calls NaNs, and dictionaries in another order, unequal.
    for name, ours, theirs in zip(found.column_names, found.columns, wanted.columns, strict=True):
        if not ours.equals(theirs):
            rows = np.flatnonzero(row_hashes(whole(ours)) != row_hashes(whole(theirs)))
            if len(rows):
                raise mismatch(f"{name} differs at row {first_row + int(rows[0]):,}")
