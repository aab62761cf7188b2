"""Damaged state, a full disk and an absent one: there is always a way on."""

import os
import shutil
from contextlib import suppress

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import DrydockError, RefusedError, StorageError
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.journal.permits import Permit
from drydock.catalog.storage.lease import LEASES, try_lease
from drydock.catalog.storage.local import LocalStore
from support.faults import Crash, FaultyStore
from support.maintained import QUOTES, spans
from support.tables import hourly, stored, trades


def crash(root, renames, **choices):
    with pytest.raises(Crash):
        consolidate(FaultyStore(root, at=renames, on=["rename"]), types="quotes", **choices)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_any_one_state_file_may_be_cut_short(root, tmp_path, renames):
    hourly(root, hours=4)
    hourly(root, trades)
    before = stored(root)
    crash(root, 1, period="2h")
    crash(root, 4 + renames)  # It first finishes the other's commit.
    Permit(LocalStore(root), "left").report({"failures": []})
    records = [path.relative_to(root) for path in root.glob("_drydock/**/*.json")]
    assert {path.parts[1] for path in records} >= {"pending", "journal", "trash", "shards"}
    for number, record in enumerate(records):
        copy = shutil.copytree(root, tmp_path / str(number))
        os.truncate(copy / record, 10)
        catalog = Catalog(copy)
        assert catalog.query("trades").num_rows == 12
        for job in (catalog.history, catalog.vacuum, lambda c=catalog: c.query("quotes")):
            try:
                outcome = job()
            except RefusedError as error:
                outcome = str(error)
                assert record.name in outcome
                assert outcome.endswith(f"drydock repair {copy}")
        assert isinstance(outcome, str) or outcome.num_rows == 16
        with suppress(DrydockError):
            catalog.check()
        catalog.repair()
        for job in (catalog.history, catalog.consolidate, catalog.vacuum, catalog.check):
            job()
        assert stored(copy) == before, record


def test_a_lease_that_is_cut_short_lapses(root):
    store = LocalStore(root)
    store.create(f"{LEASES}/1", b'{"version"')
    assert try_lease(store) is None
    os.utime(root / LEASES / "1", (0, 0))
    try_lease(store).release()


def test_vacuum_makes_room_before_it_recovers(root):
    def full(operation, path):
        if operation in ("create", "replace", "copy", "rename") and any(map(os.path.exists, old)):
            raise StorageError(f"{path}: the disk is full.")

    hourly(root, hours=4)
    before = stored(root)
    consolidate(root, period="2h")
    old = list(root.glob("_drydock/trash/**/*.parquet"))
    crash(root, 0)
    assert vacuum(FaultyStore(root, before=full), retention=0).files_freed == 6
    assert (stored(root), len(spans(root))) == (before, 1)


@pytest.mark.parametrize("renames", [0, 1])
def test_recovery_waits_for_a_disk_that_is_not_mounted(root, tmp_path, renames):
    hourly(root)
    before, disk = stored(root), tmp_path / "disk"
    (root / QUOTES).rename(disk)
    (root / QUOTES).symlink_to(disk)
    crash(root, renames)
    disk.rename(tmp_path / "away")
    with pytest.raises(DrydockError, match="data/quotes"):
        vacuum(root, retention=0)
    assert list(root.glob("_drydock/pending/*/*.json"))
    (root / QUOTES).unlink()
    (tmp_path / "away").rename(root / QUOTES)
    vacuum(root)
    assert (stored(root), len(spans(root))) == (before, 1)
