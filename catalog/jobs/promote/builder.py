"""Building one commit: the rows of some staged files, their record and their markers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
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
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.jobs.promote import markers
from drydock.catalog.jobs.promote.details import empty_details, needed_file
from drydock.catalog.jobs.promote.due import DueFile, Scope
from drydock.catalog.jobs.promote.layout import Stream
from drydock.catalog.jobs.promote.pages import LedgerLine, Portion
from drydock.catalog.jobs.promote.placement import Lineup, Placed, Placement
from drydock.catalog.jobs.promote.reading import Reading
from drydock.catalog.jobs.promote.report import Salvaged
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sealing import BEING_WRITTEN
from drydock.catalog.jobs.promote.segments import Segment, StagedSeries
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.deletions import deleted_spans
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry

T = TypeVar("T")


@dataclass
class _ReadFile:
    reading: Reading
    unfinished: bool
    portions: dict[StagedSeries, Portion]
    """What the record says of it already."""

    placed: dict[StagedSeries, Placed] = field(default_factory=dict)


class ChangeBuilder:
    def __init__(self, reader: RunReader, placement: Placement, scope: Scope) -> None:
        self.failures: list[Failure] = []
        self.waiting: dict[str, str] = {}
        self.identifiers: set[str] = set()
        self.has_internal_bars = False
        self._details = empty_details(reader.staging, reader.catalog, reader.run.path)
        self._tally = Tally()
        self._lines: list[LedgerLine] = []
        self._reader, self._placement, self._scope = reader, placement, scope
        self._markers = markers.Markers(reader.catalog)
        self._files: list[_ReadFile] = []
        self._placed: list[Placed] = []

    def add(self, stream: Stream, due: Sequence[DueFile]) -> None:
        reader, scope = self._reader, self._scope
        files = [file for one in due if (file := self._read(one))]
        self._files += files
        chosen = [it for file in files for it in file.reading.segments if self._is_chosen(it)]
        new = {segment.series for segment in chosen if segment.settled < segment.rows.rows}
        if not new:
            return
        by_name = {file.reading.file.name: file for file in files}
        lineups = reader.line_up(stream, [it for it in chosen if it.series in new], set(by_name))
        deleted = {}
        if not scope.refill and any(map(self._may_have_returned, chosen)):
            deleted = deleted_spans(reader.catalog)
        elif reader.status == "promoted" and not scope.refill:
            written = max(file.reading.file.entry.modified for file in files)
            deleted = deleted_spans(reader.catalog, since=int(written * SECOND))
        for lineup in lineups:
            lineup.deleted = deleted
            if placed := self._place(lineup):
                self._placed.append(placed)
                for segment in lineup.segments:
                    if segment.settled < segment.rows.rows:
                        by_name[segment.file.name].placed[segment.series] = placed

    def change(self, dry_run: bool) -> Change | None:
        """A dry run encodes no rows, since its report needs only the details."""
        added: list[NewFile] = []
        retired: list[Entry] = []
        failed = set()
        edits = self._placement.edits
        gaining = {placed.directory for placed in self._placed if placed.added}
        for path in () if dry_run else sorted(gaining):
            if work := self._guarded(path, edits[path].finish):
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
            if any(placed.added or placed.found for placed in file.placed.values()):
                self._details["staged_files"].append(needed_file(file.reading))
        if not self._lines:
            return None
        reader = self._reader
        page, replaced = reader.ledger.extended(self._lines)
        identities = [self._identity(line) for line in self._lines if not line.pending]
        known = ordered_map(self._markers.__contains__, identities, reader.catalog.concurrency)
        marks = [markers.new_marker(i) for i, has in zip(identities, known, strict=True) if not has]
        self._details["tally"] = self._tally.to_dict()
        seen = [entry for edit in edits.values() for entry in edit.directory.files]
        promoted = (file.reading for file in self._files if file.placed)
        kept = {new.added.path: new for reading in promoted for new in reading.kept}
        added += [new for path, new in kept.items() if not reader.catalog.stat(path)]
        # Markers go last, so that Nautilus never sees one before its rows.
        return Change([*added, page, *marks], [*retired, *replaced], seen, self._details)

    def _read(self, due: DueFile) -> _ReadFile | None:
        reader, file = self._reader, due.file
        known = None if self._scope.refill else reader.ledger.current(file, reader.root)
        if known and not any(self._scope.selects(due.stream.family, i) for i in known.pending):
            return None
        try:
            reading = reader.read(due.stream, file)
            if not due.unfinished and reader.staging.stat(file.entry.path) != file.entry:
                raise ConflictError(BEING_WRITTEN)
            if (unread := reading.stream.unread_bytes) and not (
                due.unfinished or self._scope.salvage
            ):
                raise DataError(
                    f"it is sealed, but its last {unread:,} bytes cannot be read. Restore it, or "
                    "take the rows before them with --salvage."
                )
            return _ReadFile(reading, due.unfinished or unread > 0, self._recall(reading))
        except (MissingError, ConflictError):
            self.waiting[file.entry.path] = "it was renamed or changed while it was being read"
        except TransientError:
            raise
        except DrydockError as error:
            self.failures.append(Failure.of(file.entry.path, error))
        return None

    def _recall(self, reading: Reading) -> dict[StagedSeries, Portion]:
        """Tell its segments what the record, the markers and the options say of them."""
        reader, scope = self._reader, self._scope
        portions = reader.recall(reading)
        facts = (reading.file.name, reading.digest, reading.identifiers)
        roots = () if scope.refill else {reader.root_uri, *reader.ledger.former_roots(reading.file)}
        marked = any(markers.identity(root, *facts) in self._markers for root in roots)
        for index, segment in enumerate(reading.segments):
            self.identifiers.update(
                filter(None, (segment.series.identifier, segment.series.external))
            )
            self.has_internal_bars |= segment.series.external is not None
            if not self._is_chosen(segment):
                continue
            if scope.use_ts_event_for_ts_init and segment.series not in portions:
                reading.segments[index] = segment = segment.retimed()
            segment.marked = marked
            segment.settled = 0 if scope.refill else segment.settled
        return portions

    def _place(self, lineup: Lineup) -> Placed | None:
        def place() -> Placed:
            for index, segment in enumerate(lineup.segments):
                if self._nautilus_may_have(segment) and (
                    other := self._placement.in_other_timing(segment)
                ):
                    lineup.segments[index] = other
                    self._adopt(segment, other)
            return self._placement.place(lineup)

        return self._guarded(lineup.series.family.path(lineup.series.identifier), place)

    def _nautilus_may_have(self, segment: Segment) -> bool:
        if segment.settled or self._scope.refill:
            return False
        series = segment.series
        if segment.marked or self._reader.status in ("promoted", "failed"):
            return True
        if self._may_have_returned(segment):
            return True
        suffix = markers.converted_suffix(segment.file.name, series.identifier)
        edit = self._placement.edit(series.family, series.external or series.identifier)
        return any(entry.path.endswith(suffix) for entry in edit.directory.files)

    def _may_have_returned(self, segment: Segment) -> bool:
        """Whether it may have been promoted and removed so long ago that it has no line."""
        unknown = not (segment.settled or segment.marked)
        return unknown and bool(self._reader.ledger.former_roots(segment.file))

    def _adopt(self, segment: Segment, other: Segment) -> None:
        for file in self._files:
            file.reading.segments = [other if it is segment else it for it in file.reading.segments]
        setting = "with" if other.is_retimed else "without"
        notice = f"Nautilus promoted {segment.file.name} {setting} use_ts_event_for_ts_init."
        if self._may_have_returned(segment):
            notice = f"{segment.file.name} was once promoted {setting} use_ts_event_for_ts_init."
        if notice not in self._details["notices"]:
            self._details["notices"].append(notice)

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
        details, directory = self._details, placed.directory
        added, found = details["rows_added"], details["rows_found"]
        if placed.added:
            added[directory] = added.get(directory, 0) + placed.added
        if placed.found:
            found[directory] = found.get(directory, 0) + placed.found
            details["found_in"].setdefault(directory, []).append(placed.span)
        self._tally.note(directory, placed.alterations)
        if placed.added and placed.instead_of:
            details["notices"].append(
                f"{directory}: {placed.added:,} bars stay INTERNAL, as other "
                f"{placed.instead_of} bars cover their run's span."
            )
        if placed.doubtful:
            details["notices"].append(
                f"{directory}: {placed.doubtful:,} of the rows in {placed.span} were counted as "
                "already there, but may be real repeats of rows in a staged file that has gone or "
                "changed. If they are, write those timestamps again in full, with replace=True."
            )
        if placed.gone:
            details["notices"].append(
                f"{directory}: {placed.gone:,} rows that had been promoted are no "
                "longer there, and were not added again. To add them, use --refill."
            )

    def _record(self, file: _ReadFile) -> None:
        reading, reader, details = file.reading, self._reader, self._details
        entry, portions, pending = reading.file.entry, {}, []
        for segment in reading.segments:
            series = segment.series
            if placed := file.placed.get(series):
                portions[series.name] = Portion.of(segment, placed.identifier)
            elif series in file.portions:
                portions[series.name] = file.portions[series]
            if series.name not in portions or portions[series.name].rows < segment.rows.rows:
                pending.append(series.identifier)
        unread = reading.stream.unread_bytes
        line = LedgerLine(
            reading.file.name,
            entry.size,
            entry.version,
            reader.root,
            reading.digest,
            reading.identifiers,
            unread,
            portions,
            pending,
        )
        if line == reader.ledger.current(reading.file, reader.root) and not any(
            placed.added for placed in file.placed.values()
        ):
            return
        self._lines.append(line)
        if file.placed or not reading.segments:
            details["promoted_files"].append(reading.file.name)
            if any(placed.added for placed in file.placed.values()):
                self._tally.note(reading.file.stream, reading.alterations)
        if file.unfinished:
            rows = sum(segment.rows.rows for segment in reading.segments)
            details["salvaged"].append(asdict(Salvaged(entry.path, rows, unread)))

    def _is_chosen(self, segment: Segment) -> bool:
        return self._scope.selects(segment.series.family, segment.series.identifier)

    def _identity(self, line: LedgerLine) -> str:
        root = self._reader.root_uri
        return markers.identity(root, line.name, line.digest, line.identifiers)
