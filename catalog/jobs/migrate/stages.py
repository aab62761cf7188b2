"""The work on one unit: convert, re-encode and verify."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.intervals import coverage_of, file_name
from drydock.catalog.formats.reader import BATCH_ROWS, read_again, read_tables, require_unchanged
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.formats.verification import cross_read, verify_encoded, verify_small
from drydock.catalog.formats.writer import Draft, Encoded, encode
from drydock.catalog.jobs.migrate.plan import FileSet, Planned, Target
from drydock.catalog.journal.change import NewFile, free_path
from drydock.catalog.legacy import conversion
from drydock.catalog.legacy.alterations import Alterations, Altered, Tally
from drydock.catalog.legacy.kept import Keeper
from drydock.catalog.parallel import read_ahead
from drydock.catalog.storage.store import Entry, Store

Read = Callable[[Store, Entry], Iterator[pa.Table]]


@dataclass
class Output:
    drafts: list[Draft]
    """One, unless they are small files that were converted together."""

    expected: Checksums


@dataclass
class Converted:
    outputs: list[Output] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    kept: list[NewFile] = field(default_factory=list)


@dataclass
class Reencoded:
    converted: Converted
    files: list[list[Encoded]]


@dataclass
class Verified:
    files: list[NewFile]
    tally: Tally


def planned_tally(file: Planned, tally: Tally) -> None:
    """Count what the footer alone shows."""
    source, origin = file.source, file.source.origin
    tally.counts["migrated_files"] += 1
    tally.counts["migrated_rows"] += source.rows
    if origin:
        tally.counts["transcoded_rows"] += 0 if origin.is_current else source.rows
        tally.counts["path_derived_identifier_rows"] += origin.identifier_from_path * source.rows
        if origin.remarks and source.rows:
            tally.note(source.entry.directory, Alterations(origin.remarks.items()))
    named = coverage_of(source.entry.path)
    if any(target.coverage != named for target in file.targets.values()):
        what = Altered.WIDENED if named else Altered.NAMED
        detail = source.entry.name if named else "the name held no interval"
        tally.note(source.entry.directory, Alterations({(what, detail): 1}))


def convert(
    unit: FileSet,
    store: Store,
    instruments: Instruments,
    workspace: Workspace,
    read: Read = read_tables,
) -> Converted:
    converted = Converted()
    parts: dict[Target, list[conversion.ConvertedRows]] = {}
    for file in unit:
        alterations = Alterations()
        for series in _read(file, store, read, instruments, workspace, alterations, converted.kept):
            target = file.targets.get(series.identifier)
            if not (target and series.rows.span and target.coverage.covers(series.rows.span)):
                raise DataError("its rows are not where its footer says. Restore it from a backup.")
            if not series.rows.in_order:
                alterations.note(Altered.SORTED, "by ts_init, ties in order", series.rows.rows)
            parts.setdefault(target, []).append(series)
        planned_tally(file, converted.tally)
        converted.tally.note(file.source.entry.directory, alterations)
    for target, sharing in parts.items():
        converted.outputs += _outputs(target, sharing, converted.tally)
    for file in unit:
        if not file.source.rows and (empty := file.targets[None]) not in parts:
            parts[empty] = []
            draft = Draft(empty.directory, file.empty_schema, Spool(workspace), empty.coverage)
            converted.outputs.append(Output([draft], Checksums()))
    return converted


def _read(
    file: Planned,
    store: Store,
    read: Read,
    instruments: Instruments,
    workspace: Workspace,
    alterations: Alterations,
    kept: list[NewFile],
) -> list[conversion.ConvertedRows]:
    entry, _, origin, rows, *_ = file.source
    if digest := file.source.digest:
        tables = read_again(store, entry, digest)
    else:
        require_unchanged(store, entry)
        tables = read(store, entry)
    if origin is None or not rows:
        return []
    tables = cross_read(store, entry, tables, workspace)
    ahead = read_ahead(tables) if rows * len(origin.schema) > 6 * BATCH_ROWS else tables
    keeper = Keeper(origin, [entry.path])
    series = conversion.convert(origin, ahead, instruments, workspace, alterations, keeper)
    kept += keeper.finish()
    if ahead is not tables:  # A long read could have met a change halfway.
        require_unchanged(store, entry)
    found = sum(one.expected.rows for one in series)
    if found != rows and not origin.converter.shape.regroup:
        raise mismatch(f"{found:,} rows were converted, and the footer declares {rows:,}")
    return series


def _outputs(target: Target, sharing: list[conversion.ConvertedRows], tally: Tally) -> list[Output]:
    """Series that want one name are merged, unless their identities or labels differ."""
    alike: list[list[conversion.ConvertedRows]] = []
    for series in sharing:
        for group in alike:
            if _can_merge(group[0], series):
                group.append(series)
                break
        else:
            alike.append([series])
    outputs = []
    for first, *others in alike:
        rows = first.rows
        if others:
            rows = Spool(rows.workspace, chain(rows, *(other.rows for other in others)))
            note_merge(f"{target.directory}/{file_name(target.coverage)}", len(others) + 1, tally)
        draft = Draft(target.directory, first.schema, rows.sorted(), target.coverage)
        outputs.append(Output([draft], _expected([first, *others], draft.rows)))
    return outputs


def _can_merge(one: conversion.ConvertedRows, other: conversion.ConvertedRows) -> bool:
    same_labels = one.schema.metadata == other.schema.metadata
    return one.identifier == other.identifier and same_labels and one.schema.equals(other.schema)


def note_merge(destination: str, files: int, tally: Tally) -> None:
    directory, _, name = destination.rpartition("/")
    detail = f"into {name}, which each would have been named"
    tally.note(directory, Alterations({(Altered.MERGED, detail): files}))


def _expected(sources: list[conversion.ConvertedRows], merged: Spool) -> Checksums:
    """The sources' checksums. Sorting and merging make new ties, whose order is proved here."""
    if len(sources) == 1 and sources[0].rows.in_order:
        return sources[0].expected
    expected = Checksums()
    for source in sources:
        expected.include(source.expected)
    if not expected.same_order(found := Checksums.of(merged)):
        for source in sources:
            source.expected.require_exactly(Checksums.of(source.rows))
        require_tie_order([it.rows for it in sources], [merged], merged.rows, merged.workspace)
        expected.order = found.order
    return expected


def reencode(converted: Converted) -> Reencoded:
    return Reencoded(converted, [[*map(encode, output.drafts)] for output in converted.outputs])


def check(reencoded: Reencoded, taken: Collection[str]) -> Verified:
    """Verify each file against its draft and its source, and give it a path that is not `taken`."""
    converted, tally = reencoded.converted, Tally()
    tally.include(converted.tally)
    files: list[NewFile] = []
    ours: set[str] = set()
    written: list[tuple[Draft, Encoded, Checksums | None]] = []
    for output, encodings in zip(converted.outputs, reencoded.files, strict=True):
        pairs = list(zip(output.drafts, encodings, strict=True))
        found = verify_small(pairs) if len(pairs) > 1 else verify_encoded(*pairs[0])
        output.expected.require_exactly(found)
        written += ((*pair, None if len(pairs) > 1 else found) for pair in pairs)
    for draft, encoded, checksums in written:
        path = f"{draft.directory}/{file_name(draft.coverage)}"
        if path in ours or path in taken:
            path = free_path(
                draft.directory, file_name(draft.coverage), encoded.digest, {*ours, *taken}
            )
            detail = "another file, of other identity or labels, has the same interval"
            tally.note(draft.directory, Alterations({(Altered.SUFFIXED, detail): 1}))
        ours.add(path)
        files.append(NewFile.encoding(draft, path, encoded, checksums))
    tally.counts.update(written_files=len(files), written_rows=sum(f.added.rows for f in files))
    return Verified([*files, *converted.kept], tally)


def name_of(work: Iterable[FileSet]) -> str:
    first, *others = (file.source.entry.path for unit in work for file in unit)
    return f"{first} and {len(others)} more" if others else first


def rows_in(work: Iterable[FileSet]) -> int:
    return sum(file.source.rows for unit in work for file in unit)
