"""The staged files whose rows have not reached the catalog, as promotion would see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from drydock.catalog.dataset.hours import MarketHours
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.health.holdings import is_steady
from drydock.catalog.jobs.promote.due import Scope, Triage
from drydock.catalog.jobs.promote.layout import (
    StagedFile,
    Stream,
    find_runs,
    list_run,
    require_staging,
)
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sealing import SALVAGE
from drydock.catalog.storage.store import Store


@dataclass(frozen=True)
class WaitingFile:
    path: str
    changed: int
    """When it was last written to."""

    quiet_since: int | None = None
    """For one with rows that only `--salvage` takes: the last sign that its writer was alive."""

    hours: MarketHours | None = None

    def quiet_for(self, now: int, limit: int) -> bool:
        """Whether its writer has been silent for longer than this much open-market time."""
        if self.quiet_since is None or now - self.quiet_since <= limit:
            return False
        return self.hours is None or self.hours.open_time(self.quiet_since, now) > limit


def waiting_files(
    staging: Store, catalog: Store, environments: Sequence[str], calendar: str | None
) -> list[WaitingFile]:
    require_staging(staging, catalog)
    with temporary_workspace() as workspace:
        runs = find_runs(staging, environments, (), allow_absent=True)
        readers = (RunReader(staging, catalog, list_run(staging, it), workspace) for it in runs)
        scope = Scope(environments=environments)
        return [file for reader in readers for file in _in_run(reader, scope, calendar)]


def _in_run(reader: RunReader, scope: Scope, calendar: str | None) -> Iterator[WaitingFile]:
    triage, streams = Triage(), reader.run.streams
    for unit in triage.due(reader, scope):
        for due in (due for files in unit.streams for due in files):
            yield WaitingFile(due.file.entry.path, _changed(due.file))
    if not triage.waiting:
        return
    alive = max(_changed(file) for stream in streams for file in stream.files)
    for stream in streams:
        for file in stream.files:
            # 1.x opens a file for every type, and most stay empty.
            if (reason := triage.waiting.get(file.entry.path)) and file.entry.size:
                # A live node keeps its last file of instruments or orders open, and seldom writes.
                in_use = file is stream.files[-1] and not is_steady(stream.family)
                quiet = (alive if in_use else _changed(file)) if SALVAGE in reason else None
                yield WaitingFile(file.entry.path, _changed(file), quiet, _hours(stream, calendar))


def _changed(file: StagedFile) -> int:
    return int(file.entry.modified * SECOND)


def _hours(stream: Stream, calendar: str | None) -> MarketHours | None:
    """1.x names a stream of market data after its identifier."""
    name = stream.name.rpartition("/")[2]
    return MarketHours(stream.family, name, calendar) if stream.family else None
