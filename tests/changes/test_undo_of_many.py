"""Undoing a run of many commits lists each directory only a few times."""

from contextlib import suppress

import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine import batches
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs import undo
from support.faults import Crash, FaultyStore, every_fault, without_flushing
from support.tables import START, hourly, put, quotes, stored

QUOTES = "data/quotes/EURUSD.SIM"


def consolidated(root, hours, monkeypatch):
    monkeypatch.setattr(batches, "COMMIT_FILES", 3)
    monkeypatch.setattr(undo, "COMMIT_FILES", 3)
    names = hourly(root, hours=hours)
    with without_flushing():
        Catalog(root).consolidate(period="2h")
    assert len(list(root.glob("_drydock/journal/*/*"))) == hours // 2
    return sorted(root / name for name in names)


def test_the_listings_do_not_grow_with_the_commits(tmp_path, monkeypatch):
    listings = []
    for hours in (16, 64):
        names = consolidated(root := tmp_path / str(hours), hours, monkeypatch)
        with without_flushing():
            Catalog(store := FaultyStore(root)).undo()
        listings.append(store.log.count(("files", QUOTES)))
        assert sorted((root / QUOTES).iterdir()) == names
        assert Catalog(root).history().runs[1].state == "undone"
        assert not Catalog(root).check().failures
    assert listings[0] == listings[1]


def test_a_newer_file_in_the_way_of_any_commit_refuses_it(tmp_path, monkeypatch):
    consolidated(tmp_path, 16, monkeypatch)
    put(tmp_path, quotes([START + 1]))
    with pytest.raises(RefusedError, match="overlaps a file to restore"):
        Catalog(tmp_path).undo()


def test_one_that_is_killed_is_finished_by_the_next(tmp_path, monkeypatch):
    consolidated(root := tmp_path / "catalog", 16, monkeypatch)
    run, before = Catalog(root).history().runs[0].id, stored(root)
    for store in every_fault(root, tmp_path, on=["rename"]):
        with suppress(Crash):
            Catalog(store).undo(run)
        Catalog(store.root).undo(run)
        assert stored(store.root) == before
        assert len(list((store.root / QUOTES).glob("*.parquet"))) == 16
