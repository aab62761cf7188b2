"""Nautilus gets the right rows or an error, whatever a commit is doing."""

import shutil
import threading
from contextlib import suppress

import pytest

from drydock.catalog import Catalog, migrate, promote
from drydock.catalog.errors import DrydockError, JobFailedError, RefusedError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import is_guard
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.journal import guard
from support import nautilus, readers
from support.faults import WRITES, Crash, FaultyStore, every_fault
from support.legacy import legacy_days, legacy_trades, write_legacy
from support.maintained import QUOTES
from support.readers import ROWS
from support.servers import Place
from support.staging import stage
from support.tables import EURUSD, START, hourly, put_bytes, quotes, stored

STORES = ["local", pytest.param("s3", marks=pytest.mark.slow)]


def guards(root):
    return [path for path in root.glob("data/**/*") if is_guard(path.as_posix())]


def answers(root):
    return readers.answers(Place("local", str(root)))


def kill_half_way(root):
    with pytest.raises(Crash):
        consolidate(FaultyStore(root, at=1, on=["rename"]))


@pytest.fixture
def killed(tmp_path):
    hourly(tmp_path / "killed", hours=readers.HOURS)
    kill_half_way(tmp_path / "killed")
    return tmp_path / "killed"


@pytest.fixture
def default_waits(monkeypatch):
    monkeypatch.delenv("DRYDOCK_GUARD_SECONDS")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "s3"])
def test_no_wrong_answer_beside_continuous_changes(servers, kind, default_waits):
    counts = readers.beside_changes(servers.place(kind), 200)
    assert counts["right"] and counts["error"] and not counts["wrong"]


@pytest.mark.parametrize("kind", STORES)
def test_no_wrong_answer_after_any_write(servers, kind, tmp_path):
    counts = readers.at_every_step(servers.place(kind), tmp_path)
    assert counts["right"] and counts["error"] and not counts["wrong"]


def test_without_guards_the_same_trial_finds_wrong_answers(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(guard.Guard, "place", lambda self: None)
    assert readers.at_every_step(servers.place("local"), tmp_path)["wrong"]


@pytest.mark.parametrize("way", ["forward", "back", "unguarded"])
def test_no_wrong_answer_after_a_kill_at_any_step_of_recovery(killed, tmp_path, way):
    if way == "back":
        max((killed / QUOTES).glob("*.parquet"), key=lambda path: path.stat().st_size).unlink()
    for path in guards(killed) if way == "unguarded" else ():  # As release 0.1.0 leaves it.
        path.unlink()
    before = answers(killed)
    for store in every_fault(killed, tmp_path, on=WRITES, renames=False):
        with suppress(Crash):
            vacuum(store)
        assert answers(store.root) in (before, [None, None], [ROWS, ROWS])
        vacuum(store.root)
        assert answers(store.root) == [ROWS, ROWS]


def test_files_added_to_several_directories_are_seen_together(tmp_path):
    template, staging = tmp_path / "template", tmp_path / "staging"
    hourly(template, hours=1)
    stage(staging, quotes([START + HOUR]), quotes([START + HOUR], "B.SIM"))
    seen = set()
    for store in every_fault(template, tmp_path, on=WRITES):
        with suppress(Crash):
            promote(staging, store)
        try:
            seen.add(len(nautilus.read_objects(store.root, "quotes")))
        except OSError:
            seen.add(None)
    assert seen == {4, None, 6}


def test_one_new_file_needs_no_guard(tmp_path):
    hourly(tmp_path)
    store = FaultyStore(tmp_path)
    Catalog(store).write("quotes", quotes([START + 9 * HOUR]), EURUSD)
    assert len(stored(tmp_path)) == 13
    assert not any(is_guard(path) for _, path in store.log)


def test_nautilus_appends_to_a_guarded_directory(tmp_path):
    killed = tmp_path / "killed"
    hourly(killed, hours=readers.HOURS)
    with pytest.raises(Crash):
        consolidate(FaultyStore(killed, at=2, on=["create"]))
    hourly(tmp_path / "more", hours=1, rows=1, start=START + 30 * HOUR)
    assert guards(killed)
    appended = nautilus.read_objects(tmp_path / "more", "quotes")
    nautilus.open_catalog(killed).write_quote_ticks(appended)
    vacuum(killed)
    assert answers(killed) == [[*ROWS, START + 30 * HOUR]] * 2


def test_files_move_only_between_the_two_waits(tmp_path, default_waits, monkeypatch):
    sources, seen = hourly(tmp_path), []

    def sleep(seconds):
        there = [(tmp_path / path).exists() for path in sources]
        seen.append((len(guards(tmp_path)), len(list(tmp_path.glob("data/*/*/2*"))), there))

    monkeypatch.setattr(guard, "_sleep", sleep)
    consolidate(tmp_path)
    assert seen == [(1, 3, [True] * 3), (1, 1, [False] * 3)]
    assert not guards(tmp_path)


@pytest.mark.parametrize("job", ["consolidate", "undo"])
def test_directories_wait_side_by_side(tmp_path, monkeypatch, job):
    for number in range(4):
        hourly(tmp_path, identifier=f"I{number}.SIM")
    rows, catalog, together = stored(tmp_path), Catalog(tmp_path), threading.Barrier(4, timeout=30)
    if job == "undo":
        catalog.consolidate()
    monkeypatch.delenv("DRYDOCK_GUARD_SECONDS")
    monkeypatch.setattr(guard, "_sleep", lambda seconds: together.wait())
    getattr(catalog, job)()
    assert stored(tmp_path) == rows
    assert len(list(tmp_path.glob("data/*/*/*.parquet"))) == (12 if job == "undo" else 4)


@pytest.mark.parametrize("fault", ["error", "lost reply"])
def test_a_commit_that_fails_while_it_waits_is_tried_again(
    tmp_path, default_waits, monkeypatch, fault
):
    monkeypatch.setattr(guard, "_sleep", lambda seconds: None)
    hourly(tmp_path / "template")
    rows = stored(tmp_path / "template")
    for store in every_fault(tmp_path / "template", tmp_path, fault, on=WRITES):
        with suppress(DrydockError):
            assert consolidate(store).failures == []
            assert len(list(store.root.glob("data/*/*/*.parquet"))) == 1
        vacuum(store.root)
        assert stored(store.root) == rows


def test_drydock_reads_past_a_guard_and_reports_only_the_open_commit(killed):
    assert Catalog(killed).query("quotes").num_rows == len(ROWS)
    with pytest.raises(JobFailedError) as failed:
        Catalog(killed).check()
    kinds = {finding.kind for finding in failed.value.report.failures}
    assert kinds - {"leftover"} == {"unfinished change"}


def test_a_copy_made_during_a_commit_stays_guarded_until_it_is_repaired(killed, tmp_path):
    shutil.copytree(killed / "data", tmp_path / "copy/data")
    catalog = Catalog(tmp_path / "copy")
    with pytest.raises(JobFailedError) as failed:
        catalog.check()
    assert "stray guard" in {finding.kind for finding in failed.value.report.failures}
    with pytest.raises(RefusedError, match="under way or was cut short"):
        migrate(tmp_path / "copy", tmp_path / "new")
    catalog.repair(dry_run=True)
    assert answers(tmp_path / "copy") == [None, None]
    assert "stray guard" in " ".join(catalog.repair().notices)
    assert answers(tmp_path / "copy") == [ROWS, ROWS]


def test_repair_leaves_the_guard_of_another_catalog(killed, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/data").symlink_to(killed / "data")
    with suppress(DrydockError):
        Catalog(tmp_path / "other").repair()
    assert guards(killed)


def test_a_guard_that_lands_after_its_lease_was_lost_is_lifted(killed):
    put_bytes(killed, "_drydock/lease/000000000001")  # As a run through a mount leaves it.
    (late,) = guards(killed)
    vacuum(killed)
    put_bytes(late.parent, late.name, guard.CONTENT)
    vacuum(killed)
    assert answers(killed) == [ROWS, ROWS]


def test_an_unfinished_migration_is_guarded_where_it_has_not_written_too(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    legacy_days(old)
    bad = write_legacy(old, legacy_trades(sides=(9, 1, 1)), "data/trade_tick/EURUSD.SIM")
    with pytest.raises(JobFailedError):
        migrate(old, new)
    for family in ("quotes", "trades"):
        with pytest.raises(OSError, match="Corrupt footer"):
            nautilus.read_objects(new, family)
    migrate(old, new, resume=True, exclude=[bad])
    assert len(nautilus.read_objects(new, "quotes")) == 9
    assert [path.name for path in (new / "data").iterdir()] == ["quotes"]


@pytest.mark.parametrize("text", ["soon", "-1", "inf", "nan"])
def test_a_bad_wait_is_refused_before_anything_changes(tmp_path, monkeypatch, text):
    hourly(tmp_path)
    monkeypatch.setenv("DRYDOCK_GUARD_SECONDS", text)
    with pytest.raises(RefusedError, match="DRYDOCK_GUARD_SECONDS"):
        consolidate(tmp_path)
    assert not (tmp_path / "_drydock").exists()
