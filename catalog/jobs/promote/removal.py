"""Removing staged files, once every row of theirs has been read back from the catalog."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from drydock.catalog.engine.report import Omitted
from drydock.catalog.errors import VerificationError
from drydock.catalog.formats.intervals import hull
from drydock.catalog.jobs.promote.layout import StagedFile, Stream
from drydock.catalog.jobs.promote.matching import masked
from drydock.catalog.jobs.promote.placement import Placement
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sealing import NotSealedError, sealed
from drydock.catalog.jobs.promote.segments import Segment, origins_in
from drydock.catalog.jobs.promote.undoing import barring_undo, note_reliance
from drydock.catalog.journal.run import Run
from drydock.catalog.steps import Steps


def remove_staged(
    reader: RunReader, stream: Stream, held: Run, steps: Steps, report: PromotionReport
) -> None:
    keep = report.kept.append
    files = _removable(reader, stream, keep)
    if not files:
        return
    absent = steps.run("verify", stream.name, partial(_absent_rows, reader, stream, files))
    verified: list[StagedFile] = []
    for file in files:
        if rows := absent[file.name]:
            keep(Omitted(file.entry.path, f"{rows:,} of its rows are not in the catalog"))
        elif reader.staging.stat(file.entry.path) == file.entry:
            verified.append(file)
    if verified:
        note_reliance(held, reader, stream, verified)
        with barring_undo(held, reader.run.path):
            for file in verified:
                reader.staging.delete(file.entry.path)
                report.removed.append(file.entry.path)


def _removable(
    reader: RunReader, stream: Stream, keep: Callable[[Omitted], None]
) -> list[StagedFile]:
    """The files whose every row is in the record, and which can hold no more."""
    files = []
    behind = None
    for file in stream.files:
        line = reader.ledger.current(file, reader.root)
        if line is None or line.pending:
            behind = behind or (file if file.entry.size else None)
            continue
        try:
            sealed(reader.staging, file, salvage=False)
        except NotSealedError:
            keep(Omitted(file.entry.path, "it was salvaged, so it could still grow"))
            continue
        if line.unread_bytes:
            keep(Omitted(file.entry.path, f"{line.unread_bytes:,} of its bytes were not read"))
        elif behind:
            keep(Omitted(file.entry.path, f"it is needed to put {behind.entry.name} in order"))
        else:
            files.append(file)
    return files


def _absent_rows(reader: RunReader, stream: Stream, files: list[StagedFile]) -> Counter[str]:
    """By file, how many of its rows have no copy of their own in the catalog."""
    absent: Counter[str] = Counter()
    by_destination: dict[str | None, list[Segment]] = defaultdict(list)
    for file in files:
        try:
            # Promotion checked only a sample. A misreading would be in the catalog's copy too.
            reading = reader.read(stream, file, cross_check=True)
        except VerificationError as error:
            raise VerificationError(f"{file.entry.name} was not removed: {error}") from error
        portions = reader.recall(reading)
        for segment in reading.segments:
            absent[file.name] += segment.rows.rows - segment.settled
            if segment.series in portions:
                by_destination[portions[segment.series].promoted_as].append(segment)
    for identifier, segments in by_destination.items():
        placement = Placement(reader.catalog, reader.workspace, forecast={})
        names = {segment.serial: segment.file.name for segment in segments}
        for lineup in reader.line_up(stream, segments, {file.name for file in files}):
            compared = placement.compare(
                lineup, identifier, hull(segment.span for segment in segments)
            )
            for table, found in masked(compared.staged, compared.match.found):
                serials, counts = np.unique(origins_in(table)[0][~found], return_counts=True)
                for serial, count in zip(serials.tolist(), counts.tolist(), strict=True):
                    absent[names.get(serial, "")] += count
    return absent
