"""Converting many small files as one table.

For a file of a few hundred rows, the calls into Arrow and NumPy cost more than the work they do.
Neighbours that are alike therefore share one conversion and one set of source checksums, while
each is still written, read back and compared by itself. If anything would need reporting, or
fails, the files are done again one by one, so that every message is about one file.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.formats.families import Kind, Precision
from drydock.catalog.formats.reader import BATCH_ROWS, read_tables, require_unchanged
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.verification import cross_read
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate import stages
from drydock.catalog.jobs.migrate.plan import FileSet, Planned
from drydock.catalog.legacy import conversion
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.legacy.origin import Origin
from drydock.catalog.storage.store import Store

SMALL_FILE_ROWS = 16_384


class Joined(list[Planned]):
    """Small files of one origin, each with one target of its own."""

    def apart(self) -> list[FileSet]:
        return [[file] for file in self]


def join(units: Sequence[FileSet]) -> Iterator[FileSet]:
    for origin, alike in groupby(units, _joinable_origin):
        neighbours = list(alike)
        if origin is None or len(neighbours) == 1:
            yield from neighbours
            continue
        count = BATCH_ROWS // max(file.source.rows for (file,) in neighbours)
        for start in range(0, len(neighbours), count):
            yield Joined(file for (file,) in neighbours[start : start + count])


def _joinable_origin(unit: FileSet) -> Origin | None:
    source, origin = unit[0].source, unit[0].source.origin
    if origin is None or len(unit) > 1 or not 0 < source.rows <= SMALL_FILE_ROWS:
        return None
    return origin if origin.family.kind is Kind.MARKET_DATA and origin.identifier else None


def convert(
    files: Joined, store: Store, instruments: Instruments, workspace: Workspace
) -> stages.Converted:
    if output := _together(files, store, instruments, workspace):
        converted = stages.Converted([output])
        for file in files:
            stages.planned_tally(file, converted.tally)
        return converted
    converted = stages.Converted()
    for unit in files.apart():
        alone = stages.convert(unit, store, instruments, workspace)
        converted.outputs += alone.outputs
        converted.tally.include(alone.tally)
    return converted


def _together(
    files: Joined, store: Store, instruments: Instruments, workspace: Workspace
) -> stages.Output | None:
    origin = files[0].source.origin
    assert origin is not None
    tables: list[pa.Table] = []
    for file in files:
        entry = file.source.entry
        require_unchanged(store, entry)
        tables += cross_read(store, entry, read_tables(store, entry), workspace)
    alterations = Alterations()
    joined = pa.concat_tables(tables).combine_chunks()
    (series,) = conversion.convert(origin, [joined], instruments, workspace, alterations)
    if alterations or Precision.of(series.schema) != origin.precision:
        return None
    (rows,) = series.rows
    drafts, start, row_bytes = [], 0, rows.nbytes // rows.num_rows
    for file in files:
        own = Spool(workspace)
        own.append(rows.slice(start, file.source.rows), row_bytes * file.source.rows)
        start += file.source.rows
        target = file.targets[series.identifier]
        drafts.append(Draft(target.directory, series.schema, own, target.coverage))
    in_order = all(draft.rows.in_order for draft in drafts)
    return stages.Output(drafts, series.expected) if in_order else None
