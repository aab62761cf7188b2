"""Converting many small files as one table.

For a file of a few hundred rows, the calls into Arrow and NumPy cost more than the work they do.
Neighbours that are alike therefore share one conversion and one set of source checksums, while
each is still written, read back and compared by itself. If anything would need reporting, or
fails, the files are done again one by one, so that every message is about one file.

Instruments have a file each, often of one row, so theirs are joined across directories. What is
reported of every one of their rows needs no second conversion.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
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
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.kept import Keeper
from drydock.catalog.legacy.origin import Origin
from drydock.catalog.storage.store import Store

SMALL_FILE_ROWS = 16_384
OF_A_COLUMN = (Altered.KEPT, Altered.FILLED, Altered.RESPELLED)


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
    file = unit[0]
    source, origin = file.source, file.source.origin
    if origin is None or len(unit) > 1 or not 0 < source.rows <= SMALL_FILE_ROWS:
        return None
    if origin.family.kind is Kind.INSTRUMENT:
        plain = len(file.targets) == 1 and file.targets.keys() == source.spans.keys()
        return origin if plain and not origin.restoration else None
    return origin if origin.family.kind is Kind.MARKET_DATA and origin.identifier else None


def convert(
    files: Joined, store: Store, instruments: Instruments, workspace: Workspace
) -> stages.Converted:
    if converted := _together(files, store, instruments, workspace):
        return converted
    converted = stages.Converted()
    for unit in files.apart():
        alone = stages.convert(unit, store, instruments, workspace)
        converted.outputs += alone.outputs
        converted.kept += alone.kept
        converted.tally.include(alone.tally)
    return converted


def _together(
    files: Joined, store: Store, instruments: Instruments, workspace: Workspace
) -> stages.Converted | None:
    origin = files[0].source.origin
    assert origin is not None
    tables: list[pa.Table] = []
    for file in files:
        entry = file.source.entry
        require_unchanged(store, entry)
        stored = file.source.held or read_tables(store, entry)
        tables += stored if tables else cross_read(store, entry, stored, workspace)
    alterations, joined = Alterations(), pa.concat_tables(tables).combine_chunks()
    paths, counts = [it.source.entry.path for it in files], [it.source.rows for it in files]
    keeper, defines = Keeper(origin, paths, counts), origin.family.kind is Kind.INSTRUMENT
    if defines:  # As one series, whose rows are told apart below.
        origin = replace(origin, identifier_column=None, identifier=next(iter(files[0].targets)))
    (series,) = conversion.convert(origin, [joined], instruments, workspace, alterations, keeper)
    (rows,) = series.rows
    of_every_row = all(
        what in OF_A_COLUMN and count == len(rows) for (what, _), count in alterations.items()
    )
    if not of_every_row or Precision.of(series.schema) != origin.precision:
        return None
    converted = stages.Converted(kept=keeper.finish())
    drafts, start, row_bytes = [], 0, rows.nbytes // rows.num_rows
    for file, count in zip(files, counts, strict=True):
        ((identifier, target),) = file.targets.items()
        own, schema = Spool(workspace), series.schema
        own.append(part := rows.slice(start, count), row_bytes * count)
        start += count
        if defines:
            if set(part["id"].to_pylist()) != {identifier}:
                return None
            schema = origin.converter.shape.schema(identifier, Precision())
        drafts.append(Draft(target.directory, schema, own, target.coverage))
        stages.planned_tally(file, converted.tally)
        shared = Alterations(dict.fromkeys(alterations, count))
        converted.tally.note(file.source.entry.directory, shared)
    converted.outputs.append(stages.Output(drafts, series.expected))
    return converted if all(draft.rows.in_order for draft in drafts) else None
