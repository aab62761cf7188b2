"""Runs and commits keep their order, and their trash, whatever the clocks say."""

import sys
import time
from contextlib import closing, contextmanager, suppress

import pytest

from drydock.catalog import Catalog, bundles
from drydock.catalog.database.history import current_files
from drydock.catalog.database.recording import catch_up
from drydock.catalog.engine.locking import changing
from drydock.catalog.formats.instants import DAY, SECOND
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.journal import uptime
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.records import commits
from drydock.catalog.journal.run import Run
from support.clocks import let_days_pass
from support.faults import Crash, FaultyStore
from support.maintained import data
from support.tables import START, hourly


@contextmanager
def clock_off_by(offset):
    now = time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: now() + offset)
        yield


@contextmanager
def days_later(days):
    with pytest.MonkeyPatch.context() as patch:
        let_days_pass(patch, days)
        yield


def mark(run, name):
    return run.commit(Change([NewFile.of(f"_marks/{name}", Encoded(b"{}"))]))


@pytest.mark.parametrize("offsets", [(120 * SECOND, 0, 0), (0, -DAY, 0), (900 * DAY, -DAY, DAY)])
def test_runs_keep_their_order_and_each_its_own_time(root, offsets):
    hourly(root)
    catalog, before, runs, days = Catalog(root), data(root), [], []
    for row, offset in enumerate(offsets):
        with clock_off_by(offset):
            runs.append(catalog.delete_range(end=START + row).run_id)
            days.append(time.time_ns())
    assert [run.id for run in catalog.history().runs] == runs[::-1]
    assert [commit.run for commit in commits(catalog.store)] == runs
    assert all(0 <= d - c.time < DAY for d, c in zip(days, commits(catalog.store), strict=True))
    assert [catalog.undo().undone_run for _ in runs] == runs[::-1]
    assert data(root) == before


def test_a_run_follows_one_that_is_only_pending(root):
    hourly(root)
    with clock_off_by(DAY), suppress(Crash):
        consolidate(FaultyStore(root, at=1, on=["rename"]))
    (root / "_drydock/journal/zzz").mkdir(parents=True)
    Catalog(root).delete_range(end=START)
    assert [run.job for run in Catalog(root).history().runs] == ["delete", "consolidate"]


def test_a_shard_follows_its_earlier_attempt_and_its_parent_follows_both(root):
    hourly(root)
    store, made = Catalog(root).store, []
    with changing(store, "mark") as parent:
        for offset in (DAY, -DAY):
            shard = Run(store, parent.lock, "mark", parent.id, "1")
            with clock_off_by(offset), closing(shard):
                shard.catch_up()
                made.append(mark(shard, offset).id)
        parent.catch_up()
        made.append(mark(parent, "last").id)
    assert [commit.id for commit in commits(store)] == made


def test_a_bundle_follows_the_runs_in_their_order(root):
    hourly(root)
    catalog = Catalog(root)
    bundles.add("bundle", root)
    with clock_off_by(DAY):
        catalog.consolidate()
    catalog.delete_range(end=START)
    catch_up("bundle", catalog.store)
    assert set(current_files("bundle")) == {f"data/{path}" for path in data(root)}


def test_a_slow_clock_does_not_shorten_retention(root):
    hourly(root)
    with clock_off_by(-30 * DAY):
        Catalog(root).consolidate()
    assert Catalog(root).vacuum().files_freed == 0
    with days_later(8):
        assert Catalog(root).vacuum().files_freed == 3


def test_a_fast_clock_holds_only_its_own_trash(root):
    hourly(root)
    with clock_off_by(900 * DAY):
        Catalog(root).delete_range(end=START)
    later = Catalog(root).consolidate().run_id
    with days_later(8):
        assert [freed.run for freed in Catalog(root).vacuum().freed] == [later]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells one start from another")
@pytest.mark.parametrize("recovered", [False, True])
def test_uptime_holds_back_a_fast_vacuum_on_the_machines_own_disk(root, recovered, monkeypatch):
    hourly(root)
    catalog, before = Catalog(root), data(root)
    with suppress(Crash):
        consolidate(FaultyStore(root, at=1, on=["rename"]) if recovered else root)
    let_days_pass(monkeypatch, 30 * recovered)
    catalog.vacuum()
    with clock_off_by(8 * DAY):
        for report in (catalog.vacuum(dry_run=True), catalog.vacuum()):
            assert (report.files_freed, report.files_kept) == (0, 3)
            assert "Check the clock" in report.notices[-1]
    catalog.undo()
    assert data(root) == before


def test_uptime_from_before_a_restart_holds_nothing_back(root, monkeypatch, tmp_path):
    hourly(root)
    Catalog(root).consolidate()
    monkeypatch.setattr(uptime, "BOOT_ID", tmp_path / "boot_id")
    uptime.BOOT_ID.write_text("another start")
    with clock_off_by(8 * DAY):
        assert Catalog(root).vacuum().files_freed == 3


def test_an_object_stores_clock_holds_back_a_fast_vacuum(remote_place, root):
    hourly(root)
    catalog = Catalog(remote_place.upload(root).uri, storage_options=remote_place.options)
    catalog.consolidate()
    with days_later(8):
        assert catalog.vacuum().files_kept == 3


def test_a_file_servers_clock_holds_back_a_fast_vacuum(root, monkeypatch):
    monkeypatch.setattr("drydock.catalog.storage.mounts.is_on_own_disk", lambda path: False)
    hourly(root)
    Catalog(root).consolidate()
    with days_later(8):
        assert Catalog(root).vacuum().files_kept == 3
