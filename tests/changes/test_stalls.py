"""Runs that outlive their lease, lose their record, or are told to stop."""

import itertools
import os
import shutil
import threading
from contextlib import suppress
from functools import partial

import pytest

from drydock.catalog.dataset.manifest import folding
from drydock.catalog.dataset.manifest.pages import MANIFEST
from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import DrydockError, LockLostError, RefusedError
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.history import history
from drydock.catalog.jobs.repair import repair
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.journal import watch
from drydock.catalog.journal.change import Change
from drydock.catalog.storage.store import Lock
from drydock.catalog.undo import undo
from support.faults import WRITES, Crash, FaultyStore
from support.maintained import data, spans
from support.tables import hourly, stored


class Leased(FaultyStore):
    """Whoever asks for the lock takes it from its holder, as if the lease had run out."""

    def __init__(self, root, holders, **options):
        super().__init__(root, renames=False, **options)
        self.holders = holders

    def try_lock(self, *directory):
        self.holders.append(Term(self.holders))
        return self.holders[-1]

    def scratch(self):
        return self.root / f"_drydock/work-{id(self)}"


class Term(Lock):
    def __init__(self, holders):
        self.holders = holders

    def confirm(self):
        if self.holders[-1] is not self:
            raise LockLostError("The lease lapsed.")

    def release(self):
        pass


def undo_and_vacuum(store):
    vacuum(store)
    if history(store).runs:
        undo(store)
    vacuum(store, retention=0)


def redo(store):
    consolidate(store, period="1d")


def redo_and_undo(store):
    redo(store)
    undo_and_vacuum(store)


@pytest.mark.parametrize("killed", [False, True], ids=["goes on", "killed"])
@pytest.mark.parametrize("successor", [undo_and_vacuum, redo, redo_and_undo])
def test_any_request_may_land_after_another_run_has_taken_over(root, successor, killed):
    def stall(moment, operation, path):
        if late and killed:
            raise Crash
        if operation in WRITES and next(writes) == moment:
            late.append((operation, path))
            successor(Leased(root, holders))

    for moment in itertools.count():
        shutil.rmtree(root, ignore_errors=True)
        hourly(root, hours=2)
        before, holders, writes, late = stored(root), [], itertools.count(), []
        with suppress(Crash, DrydockError):
            redo(Leased(root, holders, before=partial(stall, moment)))
            assert not late or late[0][1].startswith(("_drydock/finished", MANIFEST)), late
        vacuum(Leased(root, holders))
        assert stored(root) == before, late
        if not late:
            break
    assert moment > 6


def killed_before_publishing(root, holders):
    hourly(root)
    with pytest.raises(Crash):
        redo(Leased(root, holders, at=1, on=["create"]))
    vacuum(Leased(root, holders))


def test_a_watch_reads_no_commit_twice(root, monkeypatch):
    monkeypatch.setattr(folding, "CHECKPOINT_COMMITS", 1)  # Else the manifest reads the last few.
    killed_before_publishing(root, holders := [])
    redo_and_undo(Leased(root, holders))
    vacuum(store := Leased(root, holders))
    assert not [path for name, path in store.log if name == "read" and "/journal/" in path]


def test_a_watch_expires_and_the_record_of_what_was_taken_back_stays(root):
    killed_before_publishing(root, holders := [])
    (record,) = root.glob("_drydock/watched/*/*.json")
    os.utime(record, (record.stat().st_mtime + watch.WATCH_SECONDS + 60,) * 2)
    vacuum(Leased(root, holders))
    assert not record.exists()
    assert len(list(root.glob("_drydock/withdrawn/*/*.json"))) == 1


def test_a_damaged_watch_is_set_aside_by_repair(root):
    killed_before_publishing(root, [])
    os.truncate(next(root.glob("_drydock/watched/*/*.json")), 10)
    with pytest.raises(RefusedError, match="drydock repair"):
        vacuum(root)
    repair(root)
    assert consolidate(root).directories


@pytest.mark.parametrize("moment", ["create", "rename"])
def test_a_run_whose_record_has_gone_fails_and_doubles_nothing(root, moment):
    def remove(operation, path):
        if operation == moment and path.startswith("data") and not removed:
            removed.append(shutil.rmtree(root / "_drydock/pending"))

    hourly(root)
    before, removed = stored(root), []
    with pytest.raises(LockLostError, match="record was removed"):
        consolidate(FaultyStore(root, before=remove))
    assert stored(root) == before


class Cancelled(BaseException):
    """As Prefect raises on SIGTERM."""


@pytest.mark.parametrize("signals", [1, 2])
@pytest.mark.parametrize("workers", [1, 2])
def test_any_signal_settles_the_commit(root, signals, workers):
    def cancel(operation, path):
        if operation == "rename" and next(sent) < signals:
            raise Cancelled

    hourly(root)
    before, sent = stored(root), itertools.count()
    with pytest.raises(Cancelled):
        consolidate(FaultyStore(root, before=cancel), workers=workers)
    assert (stored(root), len(spans(root))) == (before, 1)
    assert not list(root.glob("_drydock/pending/*/*"))


def test_a_cancelled_run_waits_for_its_threads_commits_and_allows_no_more(root):
    def pause(operation, path):
        if operation == "rename":
            retiring.set()
            assert leaving.wait(60)

    def cancelled():
        with changing(store, "test") as run:
            runs.append(run)
            threading.Thread(target=run.commit, args=[Change(retired=files[:2])]).start()
            assert retiring.wait(60)
            leaving.set()
            raise Cancelled

    hourly(root)
    retiring, leaving, runs = threading.Event(), threading.Event(), []
    store = FaultyStore(root, before=pause)
    files = store.files("data")
    with pytest.raises(Cancelled):
        cancelled()
    assert len(runs[0].committed) == 1
    with pytest.raises(LockLostError, match="was stopped"):
        runs[0].commit(Change(retired=files[2:]))
    assert len(data(root)) == 1


def test_the_run_that_clears_a_late_upload_away_may_stall_too(root):
    def stall_once(wanted, successor):
        def stall(operation, path):
            if operation == wanted and path.startswith("data/") and wanted not in met:
                met.append(wanted)
                successor(Leased(root, holders))

        return Leased(root, holders, before=stall)

    hourly(root, hours=2)
    before, holders, met = stored(root), [], []
    with pytest.raises(DrydockError):
        redo(stall_once("create", vacuum))
    with pytest.raises(DrydockError):
        vacuum(stall_once("delete", redo))
    vacuum(Leased(root, holders))
    assert (met, stored(root)) == (["create", "delete"], before)
