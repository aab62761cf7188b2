"""Which staged files are due to be promoted, and why the others are not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from drydock.catalog.dataset.globs import matches
from drydock.catalog.engine.report import Omitted
from drydock.catalog.errors import MissingError
from drydock.catalog.formats.families import Family, Kind
from drydock.catalog.formats.legacy_layouts import WITHOUT_SUCCESSOR, why_unknown
from drydock.catalog.jobs.promote.layout import LIVE, StagedFile, StagedRun, Stream
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sealing import NotSealedError, sealed
from drydock.catalog.jobs.promote.segments import external_of

# A commit costs several flushes, so small streams of one run share one.
COMMIT_BYTES = 64 << 20


@dataclass(frozen=True)
class Scope:
    """Which rows one pass over the staged runs takes, and how."""

    families: Sequence[Family] = ()
    identifiers: Sequence[str] = ()
    use_ts_event_for_ts_init: bool = False
    salvage: bool = False
    refill: bool = False
    environments: Sequence[str] = ()
    """Those that were named."""

    internal_bars: bool = False
    """They have a pass of their own, last, to see whether other bars cover their span."""

    def streams(self, run: StagedRun) -> list[Stream]:
        return [s for s in run.streams if not self.families or s.holds_any(self.families)]

    def leaves_out(self, environment: str, family: Family | None) -> bool:
        """Nothing in a catalog tells a simulated order, position or account from a real one."""
        is_record = family is not None and family.kind is Kind.RECORD
        return is_record and environment not in (LIVE, *self.environments)

    def selects(self, family: Family | None, identifier: str | None) -> bool:
        external = external_of(identifier) if family and family.name == "Bar" else None
        spellings = [it for it in (identifier, external) if it]
        named = not self.identifiers or any(
            matches(name, it) for name in self.identifiers for it in spellings
        )
        return named and (external is not None) == self.internal_bars


@dataclass(frozen=True)
class DueFile:
    stream: Stream
    file: StagedFile
    unfinished: bool


@dataclass(frozen=True)
class DueStreams:
    """The files of one run that share a commit, stream by stream."""

    reader: RunReader
    scope: Scope
    streams: list[list[DueFile]]


@dataclass
class Triage:
    """Picks the files that are due, and keeps account of the rest."""

    waiting: dict[str, str] = field(default_factory=dict)
    unpromotable: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    earlier: set[str] = field(default_factory=set)

    deferred: set[str] = field(default_factory=set)
    """The runs whose `INTERNAL` bars wait for the second pass."""

    def due(self, reader: RunReader, scope: Scope) -> list[DueStreams]:
        streams = (list(self._due(reader, stream, scope)) for stream in scope.streams(reader.run))
        return [DueStreams(reader, scope, group) for group in _by_commit(filter(None, streams))]

    def tell(self, report: PromotionReport, promoted: Iterable[str]) -> None:
        report.earlier_files = len(self.earlier.difference(promoted))
        report.waiting = [Omitted(*pair) for pair in sorted(self.waiting.items())]
        report.unpromotable = [Omitted(*pair) for pair in sorted(self.unpromotable.items())]
        report.left_out = [
            Omitted(path, f"it is simulated. To promote it, give --environment {environment}")
            for path, environment in sorted(self.left_out.items())
        ]
        report.notices += [
            f"The orders, positions and accounts in {name}/ are simulated, and were left out."
            for name in sorted(set(self.left_out.values()))
        ]

    def _due(self, reader: RunReader, stream: Stream, scope: Scope) -> Iterator[DueFile]:
        if stream.place is None:
            name = stream.type_directory.partition("/")[0]
            reason = why_unknown(name) if name in WITHOUT_SUCCESSOR else "its type is not known"
            self.unpromotable |= {file.entry.path: reason for file in stream.files}
            return
        later = replace(scope, internal_bars=True)
        settled = set() if scope.refill else reader.ledger.settled(stream, reader.root)
        self.earlier |= settled
        for file in (file for file in stream.files if file.name not in settled):
            known = None if scope.refill else reader.ledger.current(file, reader.root)
            if known and any(later.selects(stream.family, name) for name in known.pending):
                self.deferred.add(reader.run.path)
            if known and not any(scope.selects(stream.family, name) for name in known.pending):
                self.earlier.add(file.name)
                continue
            if scope.leaves_out(environment := reader.run.path.partition("/")[0], stream.family):
                self.left_out[file.entry.path] = environment
                continue
            try:
                yield DueFile(stream, *sealed(reader.staging, file, scope.salvage))
            except NotSealedError as reason:
                self.waiting[file.entry.path] = str(reason)
            except MissingError:
                continue


def _by_commit(due: Iterable[list[DueFile]]) -> Iterator[list[list[DueFile]]]:
    group: list[list[DueFile]] = []
    size = 0
    for files in due:
        own = sum(one.file.entry.size for one in files)
        if group and size + own > COMMIT_BYTES:
            yield group
            group, size = [], 0
        group.append(files)
        size += own
    if group:
        yield group
