"""One staged run, read in the light of what has been promoted from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from blake3 import blake3

from drydock.catalog.errors import ConflictError, DataError, MissingError
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.promote.definitions import Definitions
from drydock.catalog.jobs.promote.layout import StagedFile, StagedRun, Stream
from drydock.catalog.jobs.promote.ledger import Ledger, Portion
from drydock.catalog.jobs.promote.markers import root_uri
from drydock.catalog.jobs.promote.pieces import Piece, Series
from drydock.catalog.jobs.promote.placement import Lineup
from drydock.catalog.jobs.promote.reading import Reading, read_staged
from drydock.catalog.journal.records import run_time
from drydock.catalog.journal.runs import newest_first, undone_by
from drydock.catalog.legacy.context import Context
from drydock.catalog.storage.store import Store


class Source:
    def __init__(
        self, staging: Store, catalog: Store, run: StagedRun, workspace: Workspace
    ) -> None:
        self.staging, self.catalog, self.run, self.workspace = staging, catalog, run, workspace
        self.ledger = Ledger(catalog, run.path).refresh()
        self.root_uri = root_uri(staging)
        self.root = blake3(self.root_uri.encode(errors="surrogateescape")).hexdigest(8)

    def read(self, stream: Stream, file: StagedFile) -> Reading:
        assert stream.place is not None
        return read_staged(self.staging, file, stream.place, lambda: self._context, self.workspace)

    def recall(self, reading: Reading) -> dict[Series, Portion]:
        """Tell each piece how much of it was promoted, and give it the timing that it had then."""
        portions = {}
        for index, piece in enumerate(reading.pieces):
            if portion := self.ledger.portion_of(piece, reading.digest):
                portions[piece.series] = portion
                reading.pieces[index] = piece = piece.retimed() if portion.retimed else piece
                piece.settled = min(portion.rows, piece.rows.rows)
        return portions

    def line_up(self, stream: Stream, pieces: Sequence[Piece], read: set[str]) -> list[Lineup]:
        """Join `pieces` by the promoted rows of other files that could equal theirs, or tie.

        Usually those are only the rows on the last timestamp of the file before, whose keys the
        record holds. Where rows are out of order, or a file comes late, its neighbours are read.
        """
        by_series: dict[Series, list[Piece]] = defaultdict(list)
        for piece in pieces:
            by_series[piece.series].append(piece)
        lineups = {s.name: Lineup(s, list(own)) for s, own in by_series.items()}
        spans = {s.name: hull(piece.span for piece in own) for s, own in by_series.items()}
        present = {file.name: file for file in stream.files}
        for file, sighting in self.ledger.of_stream(stream.name):
            rereading: list[Piece] | None = None
            for name, portion in sighting.portions.items():
                if (lineup := lineups.get(name)) is None:
                    continue
                lineup.stays_internal |= portion.promoted_as == portion.identifier
                own = by_series[lineup.series] if spans[name].intersects(portion.span) else []
                met = [piece for piece in own if piece.span.intersects(portion.span)]
                if not met or file.name in read:
                    continue
                earlier = []
                if not all(_continues(piece, file, portion) for piece in met):
                    if rereading is None:
                        rereading = self._promoted_pieces(stream, present.get(file.name))
                    earlier = [piece for piece in rereading if piece.series.name == name]
                lineup.pieces += earlier
                if not earlier and any(_was_staged_after(piece, file, portion) for piece in met):
                    lineup.tails.append(portion.tail)
        return list(lineups.values())

    def deleted_since(self, files: Sequence[StagedFile]) -> dict[str, list[Interval]]:
        """By directory, what `drydock delete` has removed since these files were last written."""
        spans: dict[str, list[Interval]] = defaultdict(list)
        since = max(file.entry.modified for file in files) * SECOND
        undone: set[str] = set()
        for finished, _ in newest_first(self.catalog):
            if max(finished[-1].time, run_time(finished[-1].run)) < since:
                break
            undone |= undone_by(finished)
            for commit in finished:
                if commit.job == "delete" and commit.id not in undone:
                    uncovered = commit.details["uncovered"]
                    spans[commit.details["directory"]] += [Interval(*span) for span in uncovered]
        return spans

    @cached_property
    def status(self) -> str | None:
        return self.run.status(self.staging)

    def _promoted_pieces(self, stream: Stream, file: StagedFile | None) -> list[Piece]:
        """Nothing, if the file has gone or is no longer what was promoted."""
        with suppress(MissingError, ConflictError, DataError):
            if file is not None:
                self.recall(reading := self.read(stream, file))
                return [piece.promoted_part() for piece in reading.pieces if piece.settled]
        return []

    @cached_property
    def _context(self) -> Context:
        context = Context()
        for reading in self._definitions():
            for piece in reading.pieces:
                context.learn(piece.rows)
        return Context(Definitions(context, self.catalog))

    def _definitions(self) -> Iterator[Reading]:
        """Open files too: a 1.x node keeps its instruments' file open until it stops."""
        for stream in filter(_defines_instruments, self.run.streams):
            assert stream.place is not None
            for file in stream.files:
                with suppress(MissingError, ConflictError, DataError):  # Its promotion reports it.
                    yield read_staged(self.staging, file, stream.place, Context, self.workspace)


def _continues(piece: Piece, file: StagedFile, portion: Portion) -> bool:
    return piece.file.turn > file.turn and piece.span.start >= portion.last


def _was_staged_after(piece: Piece, file: StagedFile, portion: Portion) -> bool:
    """Otherwise it replays those rows: a writer can replace a run under the same instance ID."""
    opened_after = piece.file.turn > file.turn and piece.file.turn[0] >= portion.last
    return opened_after or _continues(piece, file, portion)


def _defines_instruments(stream: Stream) -> bool:
    place = stream.place
    return place is not None and (place.family is None or place.family.kind is Kind.INSTRUMENT)
