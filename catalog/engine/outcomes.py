"""How each routine job last ended, kept in the catalog so that reading it needs no server.

    _drydock/outcomes/<job>/<hash of its staging root or backup>.json
    _drydock/outcomes/schedules.json

The journal cannot say this, since a run that fails or has nothing to do commits nothing.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from blake3 import blake3

from drydock.catalog.errors import MissingError
from drydock.catalog.journal.records import DamagedStateError, read_state, write_state
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.store import STATE, Store

OUTCOMES = f"{STATE}/outcomes"
SCHEDULES = f"{OUTCOMES}/schedules.json"
NIGHTLY, PROMOTE, CHECK, SYNC = ROUTINE_JOBS = ("nightly", "promote", "check", "sync")
KEPT_OF_A_JOB = 64
MAX_CHARACTERS = 1000


@dataclass(frozen=True)
class Outcome:
    """Instants are UNIX nanoseconds."""

    at: int
    """When the latest run ended."""

    good_at: int | None = None
    failing_since: int | None = None

    cause: str = ""
    """Of the latest failure. Empty for a check whose findings say it."""

    scheduled: bool = False
    """Whether a schedule started the latest run."""

    flow_run: str | None = None
    """The first of the flow runs that have failed since the last good run."""


def last_outcome(store: Store, job: str, other: Store | None = None) -> Outcome | None:
    """`other` is the staging root or the backup. A damaged record counts as none."""
    with suppress(MissingError, DamagedStateError, KeyError, TypeError):
        return Outcome(**read_state(store, _path(job, other))["outcome"])
    return None


def keep_outcome(
    store: Store,
    job: str,
    other: Store | None = None,
    *,
    failure: str | None,
    scheduled: bool,
    flow_run: str | None = None,
) -> None:
    now, before = time.time_ns(), last_outcome(store, job, other)
    outcome = Outcome(now, good_at=now, scheduled=scheduled)
    if failure is not None:
        earlier = before or Outcome(now)
        outcome = replace(
            outcome,
            good_at=earlier.good_at,
            failing_since=earlier.failing_since or now,
            cause=scrub(failure)[:MAX_CHARACTERS],
            flow_run=earlier.flow_run or flow_run,
        )
    if before is None:
        kept = sorted(store.files(f"{OUTCOMES}/{job}"), key=lambda entry: -entry.modified)
        for entry in kept[KEPT_OF_A_JOB - 1 :]:
            store.delete(entry.path)
    store.replace(_path(job, other), write_state({"outcome": vars(outcome)}))


def schedules_since(store: Store, schedules: Mapping[str, str]) -> dict[str, int]:
    """Since when each job has had the schedule that it has now, where that was noted."""
    with suppress(MissingError, DamagedStateError, KeyError, TypeError, ValueError):
        noted = dict(read_state(store, SCHEDULES)["schedules"])
        return {job: at for job, (text, at) in noted.items() if schedules.get(job) == text}
    return {}


def note_schedules(store: Store, schedules: Mapping[str, str]) -> None:
    """So that a job which never runs falls overdue, and one that is newly scheduled does not."""
    since = schedules_since(store, schedules)
    if since.keys() != schedules.keys():
        noted = {job: (text, since.get(job, time.time_ns())) for job, text in schedules.items()}
        store.replace(SCHEDULES, write_state({"schedules": noted}))


def _path(job: str, other: Store | None) -> str:
    place = "/".join(other.location).encode(errors="surrogateescape") if other else b""
    return f"{OUTCOMES}/{job}/{blake3(place).hexdigest(8)}.json"
