"""One staged run, read in the light of what has been promoted from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from blake3 import blake3

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import ConflictError, DataError, MissingError
from drydock.catalog.formats.families import Kind, Precision
from drydock.catalog.formats.intervals import Interval, hull, union
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.promote.labels import label_of
from drydock.catalog.jobs.promote.layout import StagedFile, StagedRun, Stream
from drydock.catalog.jobs.promote.ledger import Ledger
from drydock.catalog.jobs.promote.markers import root_uri
from drydock.catalog.jobs.promote.pages import Portion
from drydock.catalog.jobs.promote.placement import Lineup
from drydock.catalog.jobs.promote.reading import Reading, read_staged
from drydock.catalog.jobs.promote.relabelling import narrowed
from drydock.catalog.jobs.promote.segments import Segment, StagedSeries
from drydock.catalog.legacy.supplied import RELABEL
from drydock.catalog.storage.store import Store


class RunReader:
    def __init__(
        self,
        staging: Store,
        catalog: Store,
        run: StagedRun,
        workspace: Workspace,
        off_step: str | None = None,
    ) -> None:
        self.staging, self.catalog, self.run, self.workspace = staging, catalog, run, workspace
        self._off_step = off_step
        self.ledger = Ledger(catalog, run.path)
        self.root_uri = root_uri(staging)
        self.root = blake3(self.root_uri.encode(errors="surrogateescape")).hexdigest(8)

    def read(self, stream: Stream, file: StagedFile, *, cross_check: bool = False) -> Reading:
        assert stream.place is not None
        reading = read_staged(
            self.staging,
            file,
            stream.place,
            lambda: self._instruments,
            self.workspace,
            cross_check=cross_check,
            off_step=self._off_step,
        )
        reading.segments = [
            narrowed(it, partial(self._tradable, it.series), self._off_step, reading.alterations)
            for it in reading.segments
        ]
        return reading

    def _tradable(self, series: StagedSeries) -> int | None:
        """The label of the rows that a backtest takes, unless the operator lets them lose it."""
        name = series.identifier
        if self._off_step == RELABEL or name is None:
            return None
        if (defined := self._instruments.get(series.family.instrument_id(name))) is None:
            return None
        kinds = series.family.labelled
        return label_of(Precision(**{kind: getattr(defined.precision, kind) for kind in kinds}))

    def recall(self, reading: Reading) -> dict[StagedSeries, Portion]:
        """Tell each segment how much of it was promoted, and give it the timing that it had."""
        portions = {}
        for index, segment in enumerate(reading.segments):
            if portion := self.ledger.portion_of(segment, reading.digest):
                portions[segment.series] = portion
                reading.segments[index] = segment = (
                    segment.retimed() if portion.retimed else segment
                )
                segment.settled = min(portion.rows, segment.rows.rows)
        return portions

    def line_up(self, stream: Stream, segments: Sequence[Segment], read: set[str]) -> list[Lineup]:
        """Group `segments` by series, with other files' promoted rows that could tie with theirs.

        Usually those are only the rows on the last timestamp of the file before, whose keys the
        record holds. Where rows are out of order, or a file comes late, its neighbours are read.
        """
        by_series: dict[StagedSeries, list[Segment]] = defaultdict(list)
        for segment in segments:
            by_series[segment.series].append(segment)
        lineups = {
            s.name: Lineup(s, list(own), tradable=partial(self._tradable, s))
            for s, own in by_series.items()
        }
        spans = {s.name: hull(segment.span for segment in own) for s, own in by_series.items()}
        for one in lineups.values():
            if one.series.external:
                one.stays_internal = self.ledger.stays_internal(stream.name, one.series.name)
        present = {file.name: file for file in stream.files}
        for line in self.ledger.meeting(stream.name, union(spans.values())):
            file = line.file
            rereading: list[Segment] | None = None
            for name, portion in line.portions.items():
                if (lineup := lineups.get(name)) is None:
                    continue
                own = by_series[lineup.series] if spans[name].intersects(portion.span) else []
                met = [segment for segment in own if segment.span.intersects(portion.span)]
                if not met or file.name in read:
                    continue
                earlier = []
                if not all(_continues(segment, file, portion) for segment in met):
                    if rereading is None:
                        rereading = self._promoted_segments(stream, present.get(file.name))
                    earlier = [segment for segment in rereading if segment.series.name == name]
                if earlier:
                    lineup.segments += earlier
                elif not any(_was_staged_after(segment, file, portion) for segment in met):
                    lineup.unseen.append(portion.span)
                else:
                    lineup.tails.append(portion.tail)
                    if any(segment.span.start < portion.last for segment in met):
                        lineup.unseen.append(Interval(portion.first, portion.last - 1))
        return list(lineups.values())

    @cached_property
    def status(self) -> str | None:
        return self.run.status(self.staging)

    def _promoted_segments(self, stream: Stream, file: StagedFile | None) -> list[Segment]:
        """Nothing, if the file has gone or is no longer what was promoted."""
        with suppress(MissingError, ConflictError, DataError):
            if file is not None:
                self.recall(reading := self.read(stream, file))
                return [segment.promoted_part() for segment in reading.segments if segment.settled]
        return []

    @cached_property
    def _instruments(self) -> Instruments:
        instruments = Instruments(self.catalog)
        for reading in self._definitions():
            for segment in reading.segments:
                instruments.learn(segment.series.family, segment.rows)
        return instruments

    def _definitions(self) -> Iterator[Reading]:
        """Open files too: a 1.x node keeps its instruments' file open until it stops."""
        for stream in filter(_defines_instruments, self.run.streams):
            assert stream.place is not None
            for file in stream.files:
                with suppress(MissingError, ConflictError, DataError):  # Its promotion reports it.
                    yield read_staged(self.staging, file, stream.place, Instruments, self.workspace)


def _continues(segment: Segment, file: StagedFile, portion: Portion) -> bool:
    return segment.file.turn > file.turn and segment.span.start >= portion.last


def _was_staged_after(segment: Segment, file: StagedFile, portion: Portion) -> bool:
    """Otherwise it replays those rows: a writer can replace a run under the same instance ID."""
    opened_after = segment.file.turn > file.turn and segment.file.turn[0] >= portion.last
    return opened_after or _continues(segment, file, portion)


def _defines_instruments(stream: Stream) -> bool:
    place = stream.place
    return place is not None and (place.family is None or place.family.kind is Kind.INSTRUMENT)
