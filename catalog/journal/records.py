"""The record of changes, kept in `_drydock/`, which Nautilus ignores.

    pending/<run>/<commit>.json    a commit that has begun
    journal/<run>/<commit>.json    the same record, once it is finished
    withdrawn/<run>/<commit>.json  the same record, once it has been decided to take it back
    watched/<run>/<commit>.json    what its run may yet do, if that lost its lease
    trash/<run>/<commit>/<path>    the files that it retired

Paths are relative and there are no credentials, so the state survives moving the catalog.
"""

from __future__ import annotations

import calendar
import json
import re
import secrets
import shlex
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from drydock.catalog.errors import MissingError, RefusedError, StorageError, TransientError
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, is_data_file, union
from drydock.catalog.journal.uptime import Uptime, uptime
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

FORMAT = 2
PENDING = f"{STATE}/pending"
JOURNAL = f"{STATE}/journal"
WITHDRAWN = f"{STATE}/withdrawn"
WATCHED = f"{STATE}/watched"
SPARES = f"{STATE}/spares"
DAMAGED = f"{STATE}/damaged"
TRASH = f"{STATE}/trash"
UNFINISHED_MIGRATION = f"{STATE}/migration.json"
RECOVERED = "recovered.json"
"""In a commit's trash: when a later run finished it, which is when its retention began."""

SCHEDULED = "scheduled"
"""In a commit's details: a schedule started its run, and no operator."""

RUN_STAMP = "%Y%m%dT%H%M%SZ"
RUN_ID = re.compile(r"(\d{8}T\d{6}Z)-([0-9a-f]{5})[0-9a-f]{3}")


class DamagedStateError(RefusedError):
    """A record below `_drydock/` cannot be read."""


class Added(NamedTuple):
    path: str
    size: int
    digest: str
    rows: int

    span: Interval | None = None
    labels: tuple[tuple[str, str], ...] | None = None
    """With `span`, what the manifest would otherwise read from its footer. None for a copy."""

    checksum: int | None = None
    """`Checksums.total` of its rows, if they were read back by themselves."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Added:
        added = cls(**record)
        labels = added.labels and tuple((key, value) for key, value in added.labels)
        return added._replace(span=added.span and Interval(*added.span), labels=labels)


@dataclass(frozen=True)
class Commit:
    run: str
    id: str
    """Sorts in the order of its run's commits. Between runs, only `run` gives the order."""

    job: str
    added: tuple[Added, ...]
    retired: tuple[Entry, ...]
    details: Mapping[str, Any]

    beside: tuple[str, ...] = ()
    """Files that stayed, and overlapped retired ones even then. They do not stand in undo's way."""

    copied: tuple[str, ...] = ()
    """Outputs that are copies of other files, and so bear no mark of this commit."""

    follows: str | None = None
    """Under a lease: the journal's last run when this one began, or "" if there was none."""

    mark: int = 0
    """On a disk: the modification time, in nanoseconds, of its record and the files it wrote."""

    uptime: Uptime | None = None
    """Its machine's, by which `vacuum` can tell that the clock has since been put forward."""

    @property
    def paths(self) -> list[str]:
        return [added.path for added in self.added] + [entry.path for entry in self.retired]

    @property
    def first_rival(self) -> str:
        """No run that began after this one sorts before it, even if it saw no record of ours."""
        return self.run if self.follows is None else f"{self.follows}!"

    @property
    def time(self) -> int:
        return commit_time(self.id)

    def record(self, state: str) -> str:
        """Its path below `PENDING`, `JOURNAL`, `WITHDRAWN` or `WATCHED`."""
        return f"{state}/{self.run}/{self.id}.json"

    def in_trash(self, path: str) -> str:
        return f"{TRASH}/{self.run}/{self.id}/{path}"

    def to_bytes(self) -> bytes:
        return write_state(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "id": self.id,
            "job": self.job,
            "added": [added.to_dict() for added in self.added],
            "retired": [
                {"path": entry.path, "size": entry.size, "version": entry.version}
                for entry in self.retired
            ],
            "details": self.details,
            "beside": self.beside,
            "copied": self.copied,
            "follows": self.follows,
            "mark": self.mark,
            "uptime": self.uptime,
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Commit:
        return cls(
            record["run"],
            record["id"],
            record["job"],
            tuple(map(Added.from_dict, record["added"])),
            tuple(Entry(**file) for file in record["retired"]),
            record["details"],
            tuple(record.get("beside", ())),
            tuple(record.get("copied", ())),
            record.get("follows"),
            record.get("mark", 0),
            record.get("uptime") and tuple(record["uptime"]),
        )

    @classmethod
    def read(cls, store: Store, path: str) -> Commit:
        try:
            return cls.from_dict(read_state(store, path))
        except (KeyError, TypeError) as error:
            raise damaged_state(store, path) from error


def new_run_id(after: str = "") -> str:
    second, fraction = divmod(max(time.time_ns(), run_time(after) + 1000), SECOND)
    stamp = time.strftime(RUN_STAMP, time.gmtime(second))
    return f"{stamp}-{fraction // 1000:05x}{secrets.randbits(12):03x}"


def run_time(run_id: str) -> int:
    """When a run began, by its own clock or by the fastest one before it. 0 if it is no run's."""
    if match := RUN_ID.fullmatch(run_id):
        with suppress(ValueError):
            second = calendar.timegm(time.strptime(match[1], RUN_STAMP))
            return second * SECOND + int(match[2], 16) * 1000
    return 0


def new_commit_id(after: int = 0) -> str:
    """Its time is later than `after`, even if the clock has stood still or been set back."""
    return f"{max(time.time_ns(), after + 1):019}-{secrets.token_hex(4)}"


def commit_time(commit_id: str) -> int:
    return int(commit_id.partition("-")[0])


def clashing(paths: Iterable[str], others: Iterable[str]) -> set[str]:
    """The paths that are among `others`, or may hold rows of the same directory and time."""
    names = set(others)
    spans: dict[str, list[Interval]] = defaultdict(list)
    for path in names:
        if is_data_file(path):
            spans[path.rpartition("/")[0]].append(coverage_of(path) or ALL_TIME)
    covered = {directory: union(found) for directory, found in spans.items()}

    def clashes(path: str) -> bool:
        there = covered.get(path.rpartition("/")[0])
        if not there or not is_data_file(path):
            return path in names
        span = coverage_of(path) or ALL_TIME
        index = bisect_left(there, span.start, key=lambda other: other.end)
        return index < len(there) and there[index].intersects(span)

    return set(filter(clashes, paths))


def write_state(fields: Mapping[str, Any]) -> bytes:
    """Any record below `_drydock/`, stamped with the format's version."""
    return json.dumps({"format": FORMAT, **fields}).encode()


def read_state(store: Store, path: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(store.read(path))
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise damaged_state(store, path) from error
    if newer:
        raise RefusedError(f"{store.uri}/{path} is from a newer Drydock. Upgrade this one.")
    return record


def commits(store: Store, state: str = JOURNAL, run: str | None = None) -> list[Commit]:
    """The finished (or `PENDING`) commits of one run or of all, oldest first."""

    def read(entry: Entry) -> Commit | None:
        with suppress(MissingError):  # A pending commit may finish at any moment.
            return Commit.read(store, entry.path)
        return None

    listed = store.files(f"{state}/{run}" if run else state)
    records = (entry for entry in listed if entry.name.endswith(".json"))
    found = ordered_map(read, records, store.concurrency)
    return sorted(filter(None, found), key=lambda commit: (commit.run, commit.id))


def commits_since(
    store: Store, commit: Commit, run: str, read: Collection[str] = ()
) -> list[Commit]:
    """The finished commits from `run` on, without those `read` or made before `commit`."""
    paths = []
    for name in store.directories(JOURNAL):
        for entry in store.files(f"{JOURNAL}/{name}") if name >= run else ():
            earlier = name == commit.run and entry.name < commit.id
            if entry.name.endswith(".json") and not earlier and entry.name[:-5] not in read:
                paths.append(entry.path)
    return list(ordered_map(lambda path: Commit.read(store, path), paths, store.concurrency))


def trash_of(pending: str) -> str:
    """The trash of the commit whose pending record has this path."""
    return TRASH + pending.removeprefix(PENDING).removesuffix(".json")


def note_recovery(store: Store, commit: Commit) -> None:
    """Start the retention of a commit's trash afresh."""
    note = write_state({"time": time.time_ns(), "uptime": uptime()})
    try:
        store.replace(commit.in_trash(RECOVERED), note)
    except TransientError:
        raise
    except StorageError:  # An empty file may fit on a full disk, and its own time will serve.
        store.replace(commit.in_trash(RECOVERED), b"")


def require_migrated(store: Store) -> None:
    """Refuse a catalog that a migration has begun and not finished."""
    if store.stat(UNFINISHED_MIGRATION):
        raise RefusedError(
            f"{store.uri} is only partly migrated. "
            f"Finish it with: drydock migrate SOURCE {shlex.quote(store.uri)} --resume"
        )


def damaged_state(store: Store, path: str) -> RefusedError:
    advice = "Restore it from a backup."
    if store.stat(UNFINISHED_MIGRATION):
        advice = "Start again with: drydock migrate SOURCE NEW-DIRECTORY"
    elif path.startswith((f"{PENDING}/", f"{JOURNAL}/", f"{WATCHED}/")):
        repair = f"drydock repair {shlex.quote(store.uri)}"
        advice = f"Restore it from a backup, or go on without it: {repair}"
    elif path == f"{STATE}/source.json":
        advice = "Restore it from a backup, or delete it and run drydock verify again."
    elif path.startswith(f"{STATE}/unstaged/"):
        advice = "Restore it from a backup, or delete it and run drydock undo again."
    return DamagedStateError(f"{store.uri}/{path} is damaged. {advice}")


def unsettled_notices(pending: Sequence[Commit]) -> list[str]:
    """What a dry run says of the `PENDING` commits."""
    notice = "Run {} is under way or was cut short. A real run sees to it first."
    return [notice.format(commit.run) for commit in pending[:1]]
