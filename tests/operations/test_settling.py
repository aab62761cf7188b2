"""`serve` settles a dead run's commit without waiting for a schedule."""

import threading
from unittest.mock import Mock

import pytest

from drydock.catalog import Catalog
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.deployments import serve, settling
from drydock.flows.settings import Settings
from support.faults import Crash, FaultyStore
from support.prefect_history import eventually
from support.tables import hourly, stored


@pytest.fixture
def rows(tmp_path):
    """Those of a catalog whose consolidation was killed half way."""
    hourly(tmp_path)
    before = stored(tmp_path)
    with pytest.raises(Crash):
        consolidate(FaultyStore(tmp_path, at=1, on=["rename"]))
    return before


def test_serve_settles_each_catalog_that_it_can_reach(tmp_path, rows, monkeypatch):
    # These two need a Prefect server, which settling does not.
    monkeypatch.setattr("drydock.deployments.watchdog.keep_watch", Mock())
    monkeypatch.setattr("drydock.deployments.monitor.Monitor", Mock())
    absent = tmp_path / "absent"
    catalogs = {"absent": {"path": str(absent)}, "main": {"path": str(tmp_path)}}
    with serve.watching(Settings(catalogs=catalogs)):
        eventually(lambda: not Catalog(tmp_path).store.files("_drydock/pending"))
    assert stored(tmp_path) == rows
    assert not absent.exists()


def test_a_live_run_is_left_alone(tmp_path, rows):
    store = Catalog(tmp_path).store
    lock, before = store.try_lock(), store.files("data")
    assert settling.settle_abandoned(store) == []
    assert store.files("data") == before
    lock.release()
    assert "Finished an interrupted consolidate" in settling.settle_abandoned(store)[-1]


def test_a_lasting_failure_is_logged_once(tmp_path, rows, monkeypatch, caplog):
    next(tmp_path.glob("_drydock/pending/*/*.json")).write_text("{")
    stop, looks = threading.Event(), iter([False, False, True])
    monkeypatch.setattr(stop, "wait", lambda seconds: next(looks) and stop.set())
    settling.keep_settled(Settings(catalogs={"main": {"path": str(tmp_path)}}), "main", stop)
    assert caplog.text.count("is damaged") == 1
