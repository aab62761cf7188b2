"""History, undo and vacuum."""

import time
from contextlib import suppress

import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.journal.change import Change, NewFile
from support.clocks import let_days_pass
from support.corpus import snapshot
from support.faults import Crash, FaultyStore
from support.maintained import QUOTES, data
from support.tables import START, hourly, put, put_bytes, quotes, trades


def commit_files(catalog, job, *paths):
    with changing(catalog.store, job) as run:
        run.commit(Change([NewFile.of(path, Encoded(b"{}")) for path in paths]))


def states(catalog):
    return [(run.job, run.state) for run in catalog.history().runs]


def test_runs_are_undone_one_after_another_to_the_byte(root):
    hourly(root), hourly(root, trades)
    put(root, quotes([START + 1, START + 2 * HOUR + 1]))
    catalog, earlier = Catalog(root), []
    for job in (
        catalog.repair,
        lambda: catalog.consolidate(period="2h"),
        lambda: catalog.delete_range(start=START + 5, end=START + HOUR),
        catalog.reset_names,
    ):
        earlier.append(data(root))
        assert job().directories
    while earlier:
        before = snapshot(root)
        plan = catalog.undo(dry_run=True)
        assert snapshot(root) == before
        assert catalog.undo().restored == plan.restored
        assert data(root) == earlier.pop()
    jobs = ["reset-names", "delete", "consolidate", "repair"]
    assert states(catalog) == [("undo", "done")] * 4 + [(job, "undone") for job in jobs]
    with pytest.raises(RefusedError, match="no run to undo"):
        catalog.undo()


def test_history_lists_what_a_run_added_and_retired(root):
    sources, catalog = hourly(root), Catalog(root)
    run = catalog.consolidate().run_id
    outputs = [f"data/{path}" for path in data(root)]
    later = catalog.delete_range("quotes").run_id
    (summary,) = catalog.history(run).runs
    assert (summary.job, summary.added, summary.retired) == ("consolidate", outputs, sources)
    assert [summary.id for summary in catalog.history(limit=1).runs] == [later]
    for mistaken in (catalog.history, catalog.undo):
        with pytest.raises(RefusedError, match="No run 'x'"):
            mistaken("x")


def test_an_earlier_run_is_undone_past_changes_elsewhere(root):
    hourly(root), hourly(root, trades)
    catalog, before = Catalog(root), snapshot(root / QUOTES)
    run = catalog.consolidate("quotes").run_id
    catalog.consolidate("trades")
    (appended,) = hourly(root, hours=1, start=START + 3 * HOUR)
    catalog.undo(run)
    (root / appended).unlink()
    assert snapshot(root / QUOTES) == before
    assert "already been undone" in catalog.undo(run).notices[-1]


@pytest.mark.parametrize(
    "conflict", ["a later delete", "overlaps a file to restore", "has changed", "in the trash"]
)
def test_undo_refuses_a_conflict(root, conflict):
    hourly(root), hourly(root, trades)
    catalog = Catalog(root)
    report = catalog.delete_range(start=START + 1, end=START + 2 * HOUR)
    if conflict == "a later delete":
        catalog.delete_range("quotes", end=START)
    elif conflict == "overlaps a file to restore":
        put(root, quotes([START + HOUR]))
    elif conflict == "has changed":
        remnant = min((root / QUOTES).iterdir())
        remnant.write_bytes(remnant.read_bytes()[::-1])
    else:
        catalog.vacuum("0")
    before = data(root)
    with pytest.raises(RefusedError, match=conflict):
        catalog.undo(report.run_id)
    assert data(root) == before


def test_undoing_a_repair_does_not_bring_back_rows_deleted_since(root):
    table, catalog = quotes(range(START, START + 9)), Catalog(root)
    put(root, table), put(root, table[2:5])
    run = catalog.repair().run_id
    catalog.delete_range("quotes")
    with pytest.raises(RefusedError, match="a later delete"):
        catalog.undo(run)


def test_files_beside_the_data_are_taken_back_too(root):
    hourly(root)
    catalog = Catalog(root)
    commit_files(catalog, "mark", "_markers/a.json", f"{QUOTES}/b.json")
    assert len(catalog.undo().retired) == 2
    assert not list(root.glob("_markers/*")) + list(root.glob(f"{QUOTES}/*.json"))


def test_a_migration_and_an_undo_are_not_undone(root):
    hourly(root)
    catalog = Catalog(root)
    commit_files(catalog, "migrate", "data/x.json")
    catalog.consolidate()
    with pytest.raises(RefusedError, match="itself an undo"):
        catalog.undo(catalog.undo().run_id)
    with pytest.raises(RefusedError, match="is the migration"):
        catalog.undo()


def test_the_trash_is_kept_for_seven_days(root, monkeypatch):
    size = sum((root / path).stat().st_size for path in hourly(root))
    catalog = Catalog(root)
    catalog.consolidate()
    # As a commit that was taken back leaves it, with no record.
    put_bytes(root, f"_drydock/trash/run/{time.time_ns()}-ab/data/x.parquet", b"12345")
    before = data(root)
    let_days_pass(monkeypatch, 6)
    assert (catalog.vacuum().files_freed, catalog.vacuum().bytes_kept) == (0, size + 5)
    let_days_pass(monkeypatch, 1)
    assert catalog.vacuum(dry_run=True).files_freed == catalog.vacuum().files_freed == 4
    assert not (root / "_drydock/trash").exists()
    assert (data(root), states(catalog)) == (before, [("consolidate", "vacuumed")])


def test_retention_starts_when_an_interrupted_commit_is_finished(root, monkeypatch):
    hourly(root)
    catalog, before = Catalog(root), data(root)
    with suppress(Crash):
        consolidate(FaultyStore(root, at=1, on=["rename"]))
    assert states(catalog) == [("consolidate", "unfinished")]
    assert catalog.vacuum("0", dry_run=True).files_freed == 0
    let_days_pass(monkeypatch, 30)
    assert catalog.vacuum().files_kept == catalog.vacuum().files_kept == 3
    catalog.undo()
    assert data(root) == before
