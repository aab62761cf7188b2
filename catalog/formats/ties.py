"""Proving, row by row, that rows of equal `ts_init` kept their order.

Checksums prove it for sorted sources that share no timestamp. This is for the rest: rows that were
sorted, interleaved or left out. It shares no code with what sorts and merges.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.errors import explaining_storage
from drydock.catalog.formats.checksums import mismatch, mix, row_hashes
from drydock.catalog.formats.columns import Mask, ts_init, whole
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.spool import Workspace

Tables = Iterable[pa.Table]
Marks = npt.NDArray[np.void]

MARK = np.dtype([("time", np.int64), ("values", np.uint64), ("file", np.int64)])
ROWS_AT_ONCE = 1 << 20


def require_tie_order(
    sources: Sequence[Tables],
    written: Sequence[Tables],
    rows: int,
    workspace: Workspace,
    *,
    copies: bool = False,
) -> None:
    """On each timestamp, each written file must follow the sources, taken one after another.

    Rows may be left out: checksums say whether they are the right ones. If those are `copies`, the
    fullest source must also be there in its own order. `rows` is roughly how many the sources have.
    """
    for marks in _shares([*sources, *written], rows, workspace):
        marks = marks[np.lexsort([marks["time"]])]
        is_source = marks["file"] < len(sources)
        before, after = marks[is_source], marks[~is_source]
        tied = after["time"][1:][after["time"][1:] == after["time"][:-1]]
        before, after = before[np.isin(before["time"], tied)], after[np.isin(after["time"], tied)]
        if np.array_equal(before["values"], after["values"]):
            continue
        wrong = after["time"][_astray(after, before)]
        if copies and not len(wrong):
            wrong = _without_fullest(before, after)
        if len(wrong):
            raise mismatch(f"the rows at {format_instant(int(wrong[0]))} are in another order")


def _shares(files: Sequence[Tables], rows: int, workspace: Workspace) -> Iterator[Marks]:
    """A mark for every row, in shares that fit in memory and keep each timestamp together."""
    batches = (_marks(table, number) for number, file in enumerate(files) for table in file)
    if rows <= ROWS_AT_ONCE:
        yield np.concatenate([np.empty(0, MARK), *batches])
        return
    paths = [workspace.new_path() for _ in range(rows // ROWS_AT_ONCE + 1)]
    with explaining_storage(workspace.directory), ExitStack() as cleanup:
        for path in paths:
            path.touch()
            cleanup.callback(path.unlink)
        for marks in batches:
            shares = mix(marks["time"].view(np.uint64)) % np.uint64(len(paths))
            for share, path in enumerate(paths):
                with path.open("ab") as file:
                    file.write(marks[shares == share].tobytes())
        for path in paths:
            yield np.frombuffer(path.read_bytes(), MARK)


def _marks(table: pa.Table, file: int) -> Marks:
    values = np.zeros(len(table), np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        values += mix(mix(row_hashes(whole(column)) + np.uint64(zlib.crc32(name.encode()))))
    marks = np.empty(len(table), MARK)
    marks["time"], marks["values"], marks["file"] = ts_init(table), values, file
    return marks


def _runs(marks: Marks) -> npt.NDArray[np.int64]:
    """A number for the rows that one file has on one timestamp."""
    begins = np.zeros(len(marks), np.bool_)
    for key in ("time", "file"):
        begins[1:] |= marks[key][1:] != marks[key][:-1]
    return np.cumsum(begins)


def _astray(sought: Marks, among: Marks) -> Mask:
    """The rows that are not found `among` the others, after the rows before them in their run."""
    _, kinds = np.unique(np.concatenate([sought["values"], among["values"]]), return_inverse=True)
    end, count = len(among), len(sought)
    kinds *= end + 1
    index = np.append(np.sort(kinds[count:] + np.arange(end)), np.iinfo(np.int64).max)
    # With this taken off, a running maximum starts afresh at each run and rises by one a row.
    slope = np.arange(count) - _runs(sought) * 2 * (end + count)
    places, moved = np.zeros(count, np.int64), np.arange(count)
    while len(moved):
        found = index[index.searchsorted(kinds[moved] + places[moved])] - kinds[moved]
        places[moved] = np.minimum(found, end)
        earliest = np.minimum(np.maximum.accumulate(places - slope) + slope, end)
        moved, places = np.flatnonzero(earliest != places), earliest
    astray: Mask = places == end
    return astray


def _without_fullest(before: Marks, after: Marks) -> npt.NDArray[np.int64]:
    """Timestamps whose intact sources hold fewer rows than the fullest. A rotation makes two."""
    runs = _runs(before)
    lengths = np.bincount(runs)
    intact = np.bincount(runs, _astray(before, after)) == 0
    times, firsts = np.unique(before["time"][np.cumsum(lengths) - 1], return_index=True)
    short = np.add.reduceat(lengths * intact, firsts) < np.maximum.reduceat(lengths, firsts)
    wrong: npt.NDArray[np.int64] = times[short]
    return wrong
