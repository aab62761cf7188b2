"""One catalog's health. docs/operations.md says what makes it unhealthy."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from drydock.catalog.dataset.hours import own_calendar
from drydock.catalog.dataset.selection import refuse_legacy, require_catalog
from drydock.catalog.engine.findings import command
from drydock.catalog.engine.outcomes import (
    CHECK,
    NIGHTLY,
    PROMOTE,
    SYNC,
    Outcome,
    last_outcome,
    schedules_since,
)
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.instants import DAY, HOUR, SECOND
from drydock.catalog.health.holdings import Feed, Holdings, is_steady
from drydock.catalog.health.report import (
    CatalogHealth,
    JobHealth,
    Problem,
    SeriesAge,
    rough_duration,
    to_minute,
)
from drydock.catalog.health.waiting import WaitingFile, waiting_files
from drydock.catalog.journal.records import PENDING, TRASH
from drydock.catalog.quality.record import last_check
from drydock.catalog.storage.locations import StorageOptions, open_store
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.store import Store

OVERDUE = "overdue"
LONGEST_COMMIT = HOUR


class Address(NamedTuple):
    location: str
    options: StorageOptions = None

    def open(self) -> Store:
        return open_store(*self)


class Schedule(NamedTuple):
    text: str
    next_after: Callable[[int], int]


@dataclass(frozen=True)
class Expectations:
    """What the settings ask of a catalog. Durations are nanoseconds."""

    name: str
    catalog: Address
    staging: Sequence[Address] = ()
    environments: Sequence[str] = ()
    backup: Address | None = None

    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    """By job. One that is off has none."""

    deadline: int = 0
    stale_after: int | None = None
    ended: Sequence[str] = ()
    strict: bool = False


def health_of(expected: Expectations, now: int) -> CatalogHealth:
    """It raises nothing: what cannot be read is one of the catalog's problems."""
    health = CatalogHealth(expected.name, expected.catalog.location, now)
    with _reading(health):
        _Examination(expected, health).run()
    health.problems = list(dict.fromkeys(health.problems))
    return health


@contextmanager
def _reading(health: CatalogHealth) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One catalog must not hide the others.
        known = isinstance(error, DrydockError)
        message = str(error) if known else f"Unexpected {type(error).__name__}: {error}"
        health.problems.append(Problem("unreadable", _one_line(scrub(message))))


class _Examination:
    def __init__(self, expected: Expectations, health: CatalogHealth) -> None:
        self._expected, self._health, self._now = expected, health, health.at
        self._store, self._problems = expected.catalog.open(), health.problems
        require_catalog(self._store)
        self._calendar = own_calendar(self._store)
        texts = {job: schedule.text for job, schedule in expected.schedules.items()}
        self._scheduled_since = schedules_since(self._store, texts)

    def run(self) -> None:
        expected, health = self._expected, self._health
        with _reading(health):
            self._job(NIGHTLY)
        for root in expected.staging:
            with _reading(health):
                self._job(PROMOTE, staging := root.open())
                self._staged(staging)
        with _reading(health):
            self._findings(*self._job(CHECK))
        if expected.backup:
            with _reading(health):
                self._job(SYNC, expected.backup.open())
        with _reading(health):
            self._data()

    def _job(self, job: str, other: Store | None = None) -> tuple[JobHealth, Outcome]:
        schedule = self._expected.schedules.get(job)
        outcome = last_outcome(self._store, job, other) or Outcome(0)
        place, text = other.uri if other else None, schedule.text if schedule else None
        found = JobHealth(job, place, text, outcome.good_at)
        self._health.jobs.append(found)
        # Turning a schedule off puts an end to its failures.
        if outcome.cause and (schedule or not outcome.scheduled):
            found.failing_since = since = outcome.failing_since
            message = f"The last {job} run failed. {_one_line(outcome.cause)}"
            self._problems.append(Problem("failing", message, since, job, outcome.flow_run))
        elif due := self._missed(job, outcome.at):
            whose = f" for {place}" if place else ""
            message = (
                f"No {job} run{whose} has ended since one was due. See whether serve is running, "
                "and whether the run crashed, is paused or is waiting for the catalog's lock."
            )
            self._problems.append(Problem(OVERDUE, message, due, job))
        return found, outcome

    def _missed(self, job: str, after: int) -> int | None:
        """When the job was next due, if the deadline for that has passed."""
        after = max(after, self._scheduled_since.get(job, 0))
        if after and (schedule := self._expected.schedules.get(job)):
            due = schedule.next_after(after)
            return due if due + self._expected.deadline < self._now else None
        return None

    def _findings(self, job: JobHealth, outcome: Outcome) -> None:
        if (check := last_check(self._store)) is None:
            return
        self._health.open_findings = len(found := check.open_findings)
        job.last_good = job.last_good or (check.at if check.passed else None)
        if failing := [it for it in found if it.fault or self._expected.strict]:
            job.failing_since = since = outcome.failing_since or check.at
            message = (
                f"{failing[0].path}: {failing[0].message}{_others(failing, 'findings')} Mend or "
                f"accept what the check found, then run: {command('check', self._store)}"
            )
            self._problems.append(Problem("findings", message, since, CHECK, outcome.flow_run))

    def _staged(self, staging: Store) -> None:
        expected, health = self._expected, self._health
        files = waiting_files(staging, self._store, expected.environments, self._calendar)
        files.sort(key=lambda file: file.changed)
        health.staged_files = (health.staged_files or 0) + len(files)
        if files:
            health.staged_since = min(files[0].changed, health.staged_since or files[0].changed)
        limit = expected.stale_after or DAY
        if stuck := [file for file in files if file.quiet_for(self._now, limit)]:
            self._problems.append(self._stuck(staging, stuck))

    def _stuck(self, staging: Store, files: Sequence[WaitingFile]) -> Problem:
        first = files[0]
        environment, run = first.path.split("/")[:2]
        salvage = ["drydock", "promote", staging.uri, self._store.uri, "--salvage"]
        salvage += ["--environment", environment, "--run", run]
        message = (
            f"{staging.uri}/{first.path} is unfinished, and has not changed for "
            f"{rough_duration(self._now - first.changed)}.{_others(files, 'files')} "
            f"If its writer is dead, take its rows with: {shlex.join(salvage)}"
        )
        return Problem("stuck", message, first.changed)

    def _data(self) -> None:
        store, health = self._store, self._health
        holdings = Holdings(store, self._calendar)
        health.data_bytes = holdings.bytes
        health.trash_bytes = sum(entry.size for entry in store.files(TRASH))
        health.gaps = sum(feed.gaps for feed in holdings.feeds)
        if damage := holdings.damage:
            told = f"{damage[0].known.path}: {damage[0].explained(store)}"
            count = f"{len(damage):,} files have gone or changed. " if damage[1:] else ""
            self._problems.append(Problem("damage", count + told))
        self._freshness([it for it in holdings.feeds if is_steady(it.family)] or holdings.feeds)
        records = [entry for entry in store.files(PENDING) if entry.name.endswith(".json")]
        opened = int(min((it.modified * SECOND for it in records), default=self._now))
        if self._now - opened > LONGEST_COMMIT:
            message = (
                "A run has left a commit open, which may keep Nautilus from reading. "
                f"Settle it with: {command('repair', store)}"
            )
            self._problems.append(Problem("unsettled", message, opened))
        refuse_legacy(store)

    def _freshness(self, feeds: Sequence[Feed]) -> None:
        health, limit = self._health, self._expected.stale_after
        health.newest_row = max((feed.newest_row for feed in feeds), default=None)
        ages = [self._age(feed) for feed in feeds if not self._has_ended(feed)]
        ages.sort(key=lambda age: (-age.silent_for, age.newest_row))
        health.stalest = next(iter(ages), None)
        if stale := [age for age in ages if limit is not None and age.silent_for > limit]:
            message = (
                f"{stale[0].series} has had no row since {to_minute(stale[0].newest_row)}."
                f"{_others(stale, 'series')} See whether its node is running and sealing its "
                f"files. If it is over, add it to catalogs.{health.name}.ended in the settings."
            )
            self._problems.append(Problem("stale", message, stale[0].newest_row))

    def _age(self, feed: Feed) -> SeriesAge:
        awaited = min(feed.newest_row + (feed.hours.step or 0), self._now)
        return SeriesAge(str(feed), feed.newest_row, feed.hours.open_time(awaited, self._now))

    def _has_ended(self, feed: Feed) -> bool:
        # An instrument ID stands for all of its bar types.
        instrument = feed.identifier.rsplit("-", 4)[0] if feed.family.name == "Bar" else None
        names = [feed.identifier, str(feed), *filter(None, [instrument])]
        return any(fnmatchcase(name, it) for it in self._expected.ended for name in names)


def _others(items: Sequence[object], plural: str) -> str:
    return f" It is one of {len(items):,} such {plural}." if items[1:] else ""


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
