"""Planning one commit: the rows of some staged files, their record and their markers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from drydock.catalog.dataset.relisting import FILES_MOVED
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import (
    ConflictError,
    DataError,
    DrydockError,
    LockLostError,
    MissingError,
    TransientError,
)
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.jobs.promote import markers
from drydock.catalog.jobs.promote.layout import LIVE, StagedFile, Stream
from drydock.catalog.jobs.promote.ledger import Portion, Sighting
from drydock.catalog.jobs.promote.pieces import Piece, Series, external_of
from drydock.catalog.jobs.promote.placement import Lineup, Placed, Shelves
from drydock.catalog.jobs.promote.reading import Reading
from drydock.catalog.jobs.promote.report import Outcome, Salvaged
from drydock.catalog.jobs.promote.sealing import BEING_WRITTEN
from drydock.catalog.jobs.promote.source import Source
from drydock.catalog.jobs.promote.undoing import describe
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    identifiers: Sequence[str] = ()
    use_ts_event_for_ts_init: bool = False
    salvage: bool = False
    refill: bool = False
    environments: Sequence[str] = ()
    """Those that were named."""

    internal_bars: bool = False
    """They have a pass of their own, last, to see whether other bars cover their span."""

    def leaves_out(self, environment: str, family: Family | None) -> bool:
        """Nothing in a catalog tells a simulated order, position or account from a real one."""
        is_record = family is not None and family.kind is Kind.RECORD
        return is_record and environment not in (LIVE, *self.environments)

    def selects(self, family: Family | None, identifier: str | None) -> bool:
        external = external_of(identifier) if family and family.name == "Bar" else None
        spellings = {identifier, external}
        named = not self.identifiers or not spellings.isdisjoint(self.identifiers)
        return named and (external is not None) == self.internal_bars


@dataclass(frozen=True)
class Due:
    stream: Stream
    file: StagedFile
    unfinished: bool


@dataclass
class _File:
    reading: Reading
    unfinished: bool
    portions: dict[Series, Portion]
    """What the record says of it already."""

    placed: dict[Series, Placed] = field(default_factory=dict)


class Plan:
    def __init__(self, source: Source, shelves: Shelves, choices: Choices) -> None:
        self.outcome = Outcome()
        self.failures: list[Failure] = []
        self.waiting: dict[str, str] = {}
        self.identifiers: set[str] = set()
        self.has_internal_bars = False
        self._sightings: list[Sighting] = []
        self._source, self._shelves, self._choices = source, shelves, choices
        self._markers = markers.Markers(source.catalog)
        self._files: list[_File] = []
        self._placed: list[Placed] = []

    def add(self, stream: Stream, due: Sequence[Due]) -> None:
        source, choices = self._source, self._choices
        files = [file for one in due if (file := self._read(one))]
        self._files += files
        chosen = [p for file in files for p in file.reading.pieces if self._is_chosen(p)]
        new = {piece.series for piece in chosen if piece.settled < piece.rows.rows}
        if not new:
            return
        by_name = {file.reading.file.name: file for file in files}
        lineups = source.line_up(stream, [p for p in chosen if p.series in new], set(by_name))
        deleted = {}
        if source.status == "promoted" and not choices.refill:
            deleted = source.deleted_since([file.reading.file for file in files])
        for lineup in lineups:
            lineup.deleted = deleted
            if placed := self._attempt(lineup.series.family.path(lineup.series.identifier), lineup):
                self._placed.append(placed)
                for piece in lineup.pieces:
                    if piece.settled < piece.rows.rows:
                        by_name[piece.file.name].placed[piece.series] = placed

    def change(self, encode: bool) -> Change | None:
        """Without `encode`, only `outcome` is worked out."""
        added: list[NewFile] = []
        retired: list[Entry] = []
        failed = set()
        for path, shelf in self._shelves.opened.items() if encode else ():
            if work := self._guarded(path, shelf.finish):
                added += work.added
                retired += work.retired
            else:
                failed.add(path)
        for placed in self._placed:
            if placed.directory not in failed:
                self._count(placed)
        for file in self._files:
            file.placed = {s: p for s, p in file.placed.items() if p.directory not in failed}
            self._record(file)
        if not (encode and self._sightings):
            return None
        source = self._source
        page, replaced = source.ledger.extended(self._sightings)
        identities = [self._identity(s) for s in self._sightings if not s.pending]
        known = ordered_map(self._markers.__contains__, identities, source.catalog.concurrency)
        marks = [markers.new_marker(i) for i, has in zip(identities, known, strict=True) if not has]
        needed = [
            f.reading for f in self._files if any(p.added or p.found for p in f.placed.values())
        ]
        details = describe(source.staging, source.catalog, source.run.path, needed, self.outcome)
        seen = [entry for shelf in self._shelves.opened.values() for entry in shelf.listing]
        # Markers go last, so that Nautilus never sees one before its rows.
        return Change([*added, page, *marks], [*retired, *replaced], seen, details)

    def _read(self, due: Due) -> _File | None:
        source, file = self._source, due.file
        known = None if self._choices.refill else source.ledger.current(file, source.root)
        if known and not any(self._choices.selects(due.stream.family, i) for i in known.pending):
            return None
        try:
            reading = source.read(due.stream, file)
            if not due.unfinished and source.staging.stat(file.entry.path) != file.entry:
                raise ConflictError(BEING_WRITTEN)
            if (unread := reading.stream.unread_bytes) and not (
                due.unfinished or self._choices.salvage
            ):
                raise DataError(
                    f"it is sealed, but its last {unread:,} bytes cannot be read. Restore it, or "
                    "take the rows before them with --salvage."
                )
            return _File(reading, due.unfinished or unread > 0, self._prepare(reading))
        except (MissingError, ConflictError):
            self.waiting[file.entry.path] = "it was renamed or changed while it was being read"
        except TransientError:
            raise
        except DrydockError as error:
            self.failures.append(Failure.of(file.entry.path, error))
        return None

    def _prepare(self, reading: Reading) -> dict[Series, Portion]:
        source, choices = self._source, self._choices
        portions = source.recall(reading)
        facts = (source.root_uri, reading.file.name, reading.digest, reading.identifiers)
        marked = not choices.refill and markers.identity(*facts) in self._markers
        for index, piece in enumerate(reading.pieces):
            self.identifiers.update(filter(None, (piece.series.identifier, piece.series.external)))
            self.has_internal_bars |= piece.series.external is not None
            if not self._is_chosen(piece):
                continue
            if choices.use_ts_event_for_ts_init and piece.series not in portions:
                reading.pieces[index] = piece = piece.retimed()
            piece.marked = marked
            piece.settled = 0 if choices.refill else piece.settled
        return portions

    def _attempt(self, directory: str, lineup: Lineup) -> Placed | None:
        def place() -> Placed:
            for index, piece in enumerate(lineup.pieces):
                if self._nautilus_may_have(piece) and (
                    other := self._shelves.in_other_timing(piece)
                ):
                    lineup.pieces[index] = other
                    self._adopt(piece, other)
            return self._shelves.place(lineup)

        return self._guarded(directory, place)

    def _nautilus_may_have(self, piece: Piece) -> bool:
        if piece.settled or self._choices.refill:
            return False
        series = piece.series
        if piece.marked or self._source.status in ("promoted", "failed"):
            return True
        suffix = markers.converted_suffix(piece.file.name, series.identifier)
        listing = self._shelves.shelf(series.family, series.external or series.identifier).listing
        return any(entry.path.endswith(suffix) for entry in listing)

    def _adopt(self, piece: Piece, other: Piece) -> None:
        for file in self._files:
            file.reading.pieces = [other if p is piece else p for p in file.reading.pieces]
        setting = "with" if other.is_retimed else "without"
        notice = f"Nautilus promoted {piece.file.name} {setting} use_ts_event_for_ts_init."
        self.outcome.notices += [] if notice in self.outcome.notices else [notice]

    def _guarded(self, directory: str, work: Callable[[], T]) -> T | None:
        """A directory fails alone, unless the whole plan is worth making again."""
        try:
            return work()
        except (*FILES_MOVED, TransientError, LockLostError):
            raise
        except (DrydockError, pa.ArrowException) as error:
            self.failures.append(Failure.within(directory, error))
            return None

    def _count(self, placed: Placed) -> None:
        outcome = self.outcome
        outcome.added[placed.directory] += placed.added
        outcome.found[placed.directory] += placed.found
        if placed.found:
            outcome.found_in.setdefault(placed.directory, []).append(placed.span)
        outcome.tally.note(placed.directory, placed.alterations)
        if placed.added and placed.instead_of:
            outcome.notices.append(
                f"{placed.directory}: {placed.added:,} bars stay INTERNAL, as other "
                f"{placed.instead_of} bars cover their run's span."
            )
        if placed.gone:
            outcome.notices.append(
                f"{placed.directory}: {placed.gone:,} rows that Nautilus had promoted are no "
                "longer there, and were not added again. To add them, use --refill."
            )

    def _record(self, file: _File) -> None:
        reading, source, outcome = file.reading, self._source, self.outcome
        entry, portions, pending = reading.file.entry, {}, []
        for piece in reading.pieces:
            series = piece.series
            if placed := file.placed.get(series):
                portions[series.name] = Portion.of(piece, placed.identifier)
            elif series in file.portions:
                portions[series.name] = file.portions[series]
            if series.name not in portions or portions[series.name].rows < piece.rows.rows:
                pending.append(series.identifier)
        unread = reading.stream.unread_bytes
        sighting = Sighting(
            reading.file.name,
            entry.size,
            entry.version,
            source.root,
            reading.digest,
            reading.identifiers,
            unread,
            portions,
            pending,
        )
        if sighting == source.ledger.current(reading.file, source.root) and not any(
            placed.added for placed in file.placed.values()
        ):
            return
        self._sightings.append(sighting)
        if file.placed or not reading.pieces:
            outcome.files.add(reading.file.name)
            if any(placed.added for placed in file.placed.values()):
                outcome.tally.note(reading.file.stream, reading.alterations)
        if file.unfinished:
            rows = sum(piece.rows.rows for piece in reading.pieces)
            outcome.salvaged.append(Salvaged(entry.path, rows, unread))

    def _is_chosen(self, piece: Piece) -> bool:
        return self._choices.selects(piece.series.family, piece.series.identifier)

    def _identity(self, sighting: Sighting) -> str:
        root = self._source.root_uri
        return markers.identity(root, sighting.name, sighting.digest, sighting.identifiers)
