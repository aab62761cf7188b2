"""Two catalogs, each with its own lock and trash, that share a data directory."""

import itertools
import re
import shutil
from contextlib import suppress

import pytest

from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.journal import ownership
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.storage.local import LocalStore
from support.faults import WRITES, Crash, FaultyStore
from support.maintained import QUOTES, data
from support.tables import START, hourly, stored

JOBS = {"consolidate": lambda store: consolidate(store, period="2h"), "reset-names": reset_names}


def linked_to(root):
    other = root.with_name("other")
    shutil.rmtree(other, ignore_errors=True)
    (other / "data").mkdir(parents=True)
    (other / "data/quotes").symlink_to(root / "data/quotes")
    return other


@pytest.mark.parametrize("killed", [False, True], ids=["goes on", "killed"])
@pytest.mark.parametrize("name", JOBS)
def test_a_rival_may_do_the_same_work_at_any_moment(root, name, killed, monkeypatch):
    monkeypatch.setattr(ownership, "MOST_DIRECTORIES_HELD", 0)  # As where flock does nothing.

    def interrupt(operation, path):
        if operation in WRITES and next(writes) == moment:
            met.append(path)
            with suppress(DrydockError):
                JOBS[name](root)
        if met and killed:
            raise Crash

    for moment in itertools.count():
        shutil.rmtree(root, ignore_errors=True)
        hourly(root, hours=4 if name == "consolidate" else 2)
        before, other, writes, met = stored(root), linked_to(root), itertools.count(), []
        with suppress(Crash, DrydockError):
            JOBS[name](FaultyStore(other, before=interrupt))
        vacuum(other, retention=0)
        vacuum(root, retention=0)
        assert stored(root) == before, (moment, met)
        if not met:
            break
    assert moment > 4


def test_a_rival_builds_nothing_on_a_commit_that_is_under_way(root):
    def interrupt(operation, path):
        if operation == "rename" and path.startswith("data"):
            with pytest.raises(DrydockError, match="another catalog"):
                delete_range(root, start=START + 1)

    hourly(root, hours=2)
    before = stored(root)
    consolidate(FaultyStore(linked_to(root), before=interrupt))
    assert stored(root) == before


def test_recovery_leaves_a_rivals_identical_file(root):
    first, second = (NewFile.of(f"{QUOTES}/{n}.parquet", Encoded(b"rows")) for n in "ab")
    (root / QUOTES).mkdir(parents=True)
    other = linked_to(root)
    with pytest.raises(Crash), changing(FaultyStore(other, at=1, on=["create"]), "test") as run:
        run.commit(Change([first, second]))
    with changing(LocalStore(root), "test") as run:
        run.commit(Change([first]))
    assert "Took back" in vacuum(other).notices[0]
    assert len(data(root)) == 1


@pytest.mark.parametrize("gone", [1, 3])
def test_an_output_stays_once_a_source_has_gone(root, gone):
    def remove(operation, path):
        while operation == "rename" and going:
            (root / going.pop()).unlink()

    going = hourly(root)[:gone]
    before = stored(root)
    report = consolidate(FaultyStore(root, before=remove))
    assert "Another writer changed" in report.notices[0]
    assert stored(root) == before


@pytest.mark.parametrize("linked", [False, True], ids=["the owner dies", "the other dies"])
def test_a_rival_builds_nothing_on_a_commit_that_was_cut_short(root, linked):
    hourly(root, hours=2)
    before = stored(root)
    dead, rival = (linked_to(root), root)[:: 1 if linked else -1]
    with pytest.raises(Crash):
        consolidate(FaultyStore(dead, at=1, on=["rename"]))
    with pytest.raises(DrydockError, match=re.escape(f"drydock vacuum {dead}")):
        delete_range(rival, start=START + 1)
    vacuum(dead)
    assert (stored(root), len(data(root))) == (before, 1)
    delete_range(rival, start=START + 1)
    assert stored(root) == before[:1]


def test_a_claim_ends_with_its_catalog(root):
    hourly(root, hours=2)
    before, other = stored(root), linked_to(root)
    with pytest.raises(Crash):
        consolidate(FaultyStore(other, at=1, on=["create"]))
    shutil.rmtree(other)
    consolidate(root)
    assert (stored(root), len(data(root))) == (before, 1)
