"""Removing staged files, once every row of theirs has been read back from the catalog."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from drydock.catalog.engine.report import Omitted
from drydock.catalog.formats.intervals import hull
from drydock.catalog.jobs.promote.layout import StagedFile, Stream
from drydock.catalog.jobs.promote.matching import masked
from drydock.catalog.jobs.promote.pieces import Piece, origins_in
from drydock.catalog.jobs.promote.placement import Shelves
from drydock.catalog.jobs.promote.sealing import NotSealedError, sealed
from drydock.catalog.jobs.promote.source import Source


def removable(source: Source, stream: Stream, keep: Callable[[Omitted], None]) -> list[StagedFile]:
    """The files whose every row is in the record, and which can hold no more."""
    files = []
    behind = None
    for file in stream.files:
        sighting = source.ledger.current(file, source.root)
        if sighting is None or sighting.pending:
            behind = behind or (file if file.entry.size else None)
            continue
        try:
            sealed(source.staging, file, salvage=False)
        except NotSealedError:
            keep(Omitted(file.entry.path, "it was salvaged, so it could still grow"))
            continue
        if sighting.unread_bytes:
            keep(Omitted(file.entry.path, f"{sighting.unread_bytes:,} of its bytes were not read"))
        elif behind:
            keep(Omitted(file.entry.path, f"it is needed to put {behind.entry.name} in order"))
        else:
            files.append(file)
    return files


def absent_rows(source: Source, stream: Stream, files: list[StagedFile]) -> Counter[str]:
    """By file, how many of its rows have no copy of their own in the catalog."""
    absent: Counter[str] = Counter()
    by_destination: dict[str | None, list[Piece]] = defaultdict(list)
    for file in files:
        portions = source.recall(reading := source.read(stream, file))
        for piece in reading.pieces:
            absent[file.name] += piece.rows.rows - piece.settled
            if piece.series in portions:
                by_destination[portions[piece.series].promoted_as].append(piece)
    for identifier, pieces in by_destination.items():
        shelves = Shelves(source.catalog, source.workspace, dry_run=True)
        names = {piece.serial: piece.file.name for piece in pieces}
        for lineup in source.line_up(stream, pieces, {file.name for file in files}):
            compared = shelves.compare(lineup, identifier, hull(piece.span for piece in pieces))
            for table, found in masked(compared.staged, compared.match.found):
                serials, counts = np.unique(origins_in(table)[0][~found], return_counts=True)
                for serial, count in zip(serials.tolist(), counts.tolist(), strict=True):
                    absent[names.get(serial, "")] += count
    return absent
