"""Proving that a file holds what it was meant to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch, row_hashes
from drydock.catalog.formats.columns import ts_init, whole
from drydock.catalog.formats.reader import decode
from drydock.catalog.formats.writer import Draft


def verify(draft: Draft, file: pa.NativeFile) -> Checksums:
    """Decode `file` and compare its schema and every value, in order, with the draft's.

    Returns the checksums of what was decoded. Hold them against the source's with
    `Checksums.require_in`, since a wrong draft passes here.
    """
    written = Checksums()
    if not file.size():
        if draft.rows.rows:
            raise mismatch(f"the file is empty, and should hold {draft.rows.rows:,} rows")
        return written
    try:
        footer, tables = decode(file)
        if not footer.schema.equals(draft.schema, check_metadata=True) and (
            not footer.schema.equals(draft.schema)
            or footer.schema.metadata != draft.schema.metadata
        ):
            raise mismatch("the file's schema or metadata is not the one for its rows")
        if footer.rows != draft.rows.rows:
            raise mismatch(f"the file holds {footer.rows:,} rows, not {draft.rows.rows:,}")
        if not footer.declares_order:
            raise mismatch("the file does not declare its ts_init order")
        latest = draft.coverage.start
        for found, wanted in _aligned(tables, draft.rows):
            _compare(found, wanted, written.rows)
            times = ts_init(found)
            if (
                times[0] < latest
                or times[-1] > draft.coverage.end
                or (times[1:] < times[:-1]).any()
            ):
                raise mismatch(f"ts_init is out of order, or outside {draft.coverage}")
            latest = int(times[-1])
            written.add(found)
    except DataError as error:
        raise mismatch(f"the file does not read back ({error.__cause__ or error})") from error
    return written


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
