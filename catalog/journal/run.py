"""A run: the commits that one job makes while it holds a catalog's lock."""

from __future__ import annotations

import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from drydock.catalog.errors import DrydockError, LockLostError, StorageError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.journal import commit as protocol
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.claims import claiming, release_claims
from drydock.catalog.journal.guard import Guard
from drydock.catalog.journal.ownership import excluding_rivals, new_mark
from drydock.catalog.journal.recent import RECENT, note_run
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    SCHEDULED,
    Commit,
    clashing,
    commit_time,
    commits,
    new_commit_id,
)
from drydock.catalog.journal.recovery import settle, sweep
from drydock.catalog.journal.uptime import uptime
from drydock.catalog.journal.watch import paths_at_risk, spare_of
from drydock.catalog.storage.store import Entry, Lock, Store


@dataclass
class _Attempt:
    commit: Commit
    unsent: set[str]
    """The copies that it has certainly not made."""

    stale: bool = False
    """Whether it has published, and has not found its sources as they were."""

    recorded: bool = False
    """Whether its pending record ought to be there."""


class Run:
    """Commits changes under a lock. Threads may share it, each working on its own directories.

    A shard makes one with its parent's id, a lock that confirms the parent's, and its own `shard`.
    """

    def __init__(self, store: Store, lock: Lock, job: str, run_id: str, shard: str = "") -> None:
        self.store = store
        self.lock = lock
        self.job = job
        self.id = run_id
        self.workspace = Workspace(store.scratch() / secrets.token_hex(4))
        self.notices: list[str] = []
        self.committed: list[Commit] = []
        """Its commits that took effect, including any that did so only after raising."""
        self.recovered: list[Commit] = []
        """Those of earlier runs that it finished."""
        self.taken_back: list[Commit] = []
        """Those of earlier runs that it took back."""
        self.untidy = False
        """Whether it has had anything to settle. If not, no commit is withdrawn or watched."""
        self.scheduled = False
        self.before_commit: Callable[[], None] = lambda: None
        """May raise, to stop the run between two commits."""
        self._latest = 0
        self._noted = False
        self._shard: Mapping[str, Any] = {"shard": shard} if shard else {}
        self.follows: str | None = None
        self._at_risk: set[str] = set()
        self._open: list[_Attempt] = []
        self._committing: set[int] = set()
        self._turns = threading.Condition()
        self._stopped = False
        self._settling = threading.Lock()

    def commit(self, change: Change) -> Commit:
        """Raises `ConflictError`, with nothing changed, if the plan is stale: plan again.

        If the store fails too often for the outcome to be known, the commit is left open.
        Call `settle` before planning again.
        """
        self.before_commit()
        paths = [*(file.added.path for file in change.added), *(e.path for e in change.retired)]
        # A run that outlived its lease would hold its directories against its successor.
        with self._turn(), excluding_rivals(self.store, () if self.lock.lapses else paths):
            self.settle()
            self.lock.confirm()
            protocol.require_current(self.store, change)
            self._leave_spares(change.added)
            if not self._noted:
                note_run(self.store, self.id, first=self.follows == "")
                self._noted = True
            commit = self._describe(change)
            with nullcontext() if change.seen is None else claiming(self.store, commit):
                self._attempt(commit, change)
            self.lock.confirm()  # If it stalled, another run may since have undone the commit.
            return commit

    def settle(self) -> None:
        """Finish or take back this run's open commits. Nothing may build on one."""
        with self._settling:
            while self._open:
                attempt = self._open[-1]
                if self._settle(attempt):
                    job = attempt.commit.job
                    self.notices.append(f"A {job} commit that had failed was finished after all.")

    def stop(self) -> None:
        """Let no thread begin a commit, wait for those under way, and settle any left open."""
        with self._turns:
            self._stopped = True
            self._turns.wait_for(lambda: self._committing <= {threading.get_ident()})
        with suppress(DrydockError):  # Its failure is reported, and the next run settles it.
            self.settle()

    def recover(self) -> None:
        """Settle what dead runs left; in a shard, only what its own earlier attempts left."""
        self.untidy = True
        listed = self.store.files(PENDING)
        for commit in commits(self.store, PENDING) if listed else ():
            if not self._shard or commit.details.get("shard") == self._shard["shard"]:
                finished, warning = settle(self.store, self.lock, commit)
                release_claims(self.store, commit)
                name = f"an interrupted {commit.job} commit of run {commit.run}"
                self.notices.append(f"{'Finished' if finished else 'Took back'} {name}.{warning}")
                (self.recovered if finished else self.taken_back).append(commit)
        if not self._shard:
            sweep(self.store, [f"{RECENT}/{self.id}", *(entry.path for entry in listed)])
        self._at_risk = paths_at_risk(self.store)

    def catch_up(self) -> None:
        """Make its next commits sort after those that other processes have made for this run."""
        names = (entry.name for entry in self.store.files(f"{JOURNAL}/{self.id}"))
        times = (commit_time(name) for name in names if name.partition("-")[0].isdecimal())
        self._latest = max(self._latest, max(times, default=0))

    def close(self) -> None:
        shutil.rmtree(self.workspace.directory, ignore_errors=True)

    def _describe(self, change: Change) -> Commit:
        retired = {entry.path for entry in change.retired}
        staying = (entry.path for entry in change.seen or () if entry.path not in retired)
        commit = Commit(
            self.id,
            new_commit_id(self._latest),
            self.job,
            tuple(file.added for file in change.added),
            tuple(change.retired),
            {**change.details, **self._shard, **({SCHEDULED: True} if self.scheduled else {})},
            tuple(sorted(clashing(staying, retired))) if retired else (),
            tuple(file.added.path for file in change.added if isinstance(file.content, Entry)),
            self.follows,
            new_mark(self.store, self.workspace),
            uptime(),
        )
        self._latest = commit.time
        return commit

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self._turns:
                if self._stopped:
                    raise LockLostError(f"Run {self.id} was stopped. Run the command again.")
                self._committing.add(threading.get_ident())
            yield
        finally:
            with self._turns:
                self._committing.discard(threading.get_ident())
                self._turns.notify_all()

    def _leave_spares(self, files: Sequence[NewFile]) -> None:
        for file in files:
            spare = spare_of(file.added.digest)
            if file.added.path in self._at_risk and not self.store.stat(spare):
                if isinstance(file.content, Entry):
                    self.store.copy(file.content.path, spare)
                else:
                    self.store.create(spare, file.content.content)

    def _attempt(self, commit: Commit, change: Change) -> None:
        attempt = _Attempt(commit, set(commit.copied))
        try:
            self._carry_out(attempt, change)
        except LockLostError:
            raise
        except BaseException as error:
            # Even on a signal, whatever it raises: until then its guards keep Nautilus out.
            self.untidy = True
            self._open.append(attempt)
            with self._settling:
                finished = self._try_settling(attempt)
            if not (finished and isinstance(error, DrydockError)):
                raise
        else:
            self.committed.append(commit)

    def _carry_out(self, attempt: _Attempt, change: Change) -> None:
        store, commit = self.store, attempt.commit
        protocol.begin(store, commit)
        attempt.recorded = True
        guard = Guard(store, self.lock, commit)
        guard.place()
        protocol.publish(store, self.lock, commit, change.added, attempt.unsent)
        if commit.retired:
            if not store.stat(commit.record(PENDING)):
                raise self._record_gone(commit)
            attempt.stale = True
            protocol.require_sources(store, commit.retired)
            attempt.stale = False
            protocol.require_outputs(store, commit)
            protocol.retire(store, self.lock, commit, commit.retired)
            protocol.require_outputs(store, commit)
        guard.lift()
        protocol.close(store, commit)

    def _try_settling(self, attempt: _Attempt) -> bool:
        try:
            if attempt not in self._open:  # Another thread has settled it.
                return attempt.commit in self.committed
            return self._settle(attempt)
        except LockLostError:
            raise
        except DrydockError:
            return False

    def _settle(self, attempt: _Attempt) -> bool:
        store, commit = self.store, attempt.commit
        self.lock.confirm()
        pending = store.stat(commit.record(PENDING)) is not None
        finished = not pending and store.stat(commit.record(JOURNAL)) is not None
        if lost := attempt.recorded and not pending and not finished:
            protocol.begin(store, commit)
        attempt.recorded = False
        if pending or lost:
            finished, warning = settle(
                store,
                self.lock,
                commit,
                interrupted=False,
                unsent=attempt.unsent,
                stale=attempt.stale,
            )
            if finished and warning:
                self.notices.append(f"Finished a {commit.job} commit.{warning}")
        release_claims(store, commit)
        self._open.remove(attempt)
        self.committed += [commit] if finished else []
        if lost:
            raise LockLostError(str(self._record_gone(commit)))
        return finished

    def _record_gone(self, commit: Commit) -> StorageError:
        return StorageError(
            f"{self.store.uri}/{commit.record(PENDING)}: this run's record was removed, so "
            "something else is changing the catalog. Once that has stopped, run drydock check."
        )
