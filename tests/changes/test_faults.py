"""A fault at every storage operation of each job, and then a rerun."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import DrydockError, TransientError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.repair import repair
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.steps import Steps
from drydock.catalog.undo import undo
from support.faults import FAULTS, WRITES, Crash, FaultyStore, every_fault
from support.maintained import data, spans
from support.tables import START, hourly, put, quotes, stored

JOBS = ["consolidate", "delete", "reset-names", "repair", "undo", "vacuum"]
slow = pytest.mark.slow


def prepare(root, name):
    """Fill a catalog, and return a job that has work to do in it."""
    put(root, quotes([START, START + HOUR, START + 2 * HOUR]), (START, START + 3 * HOUR - 1))
    hourly(root, hours=1, start=START + 3 * HOUR)
    if name == "repair":
        put(root, quotes([START + HOUR, START + HOUR + 1], first=1))
    run = consolidate(root, period="2h").run_id if name in ("undo", "vacuum") else None
    bounds = {"start": START + 1, "end": START + 3 * HOUR + 1}
    return {
        "consolidate": lambda store, **more: consolidate(store, period="2h", **more),
        "delete": lambda store, **more: delete_range(store, **bounds, **more),
        "reset-names": reset_names,
        "repair": repair,
        "undo": lambda store, **more: undo(store, run=run, **more),
        "vacuum": lambda store, **more: vacuum(store, retention=0, **more),
    }[name]


def outcome(root):
    leftovers = [*root.glob("_drydock/pending/*/*"), *root.rglob("*.drydock-tmp")]
    return data(root), leftovers


def finished(root, tmp_path, job):
    job(done := shutil.copytree(root, tmp_path / "done"))
    return outcome(done)


@pytest.mark.parametrize(
    "renames", [pytest.param(True, id="renames", marks=slow), pytest.param(False, id="copies")]
)
@pytest.mark.parametrize("fault", ["crash", *(pytest.param(f, marks=slow) for f in FAULTS[1:])])
@pytest.mark.parametrize("name", JOBS)
def test_a_rerun_finishes_the_job(root, tmp_path, name, fault, renames):
    job = prepare(root, name)
    wanted = finished(root, tmp_path, job)
    assert name == "vacuum" or wanted != outcome(root)
    for store in every_fault(root, tmp_path, fault, renames=renames):
        with suppress(Crash, DrydockError):
            job(store)
            assert data(store.root) == wanted[0], f"success was reported after {store.log}"
        job(store.root)
        assert outcome(store.root) == wanted, store.log


@slow
@pytest.mark.parametrize("name", ["consolidate", "delete", "undo"])
def test_recovery_may_crash_too(root, tmp_path, name):
    job = prepare(root, name)
    wanted = finished(root, tmp_path, job)
    for first in every_fault(root, tmp_path, renames=False, on=WRITES):
        with suppress(Crash):
            job(first)
        if list(first.root.glob("_drydock/pending/*/*")):
            # A copy keeps the times of files, and so their versions.
            for second in every_fault(first.root, tmp_path / "again", renames=False, on=WRITES):
                with suppress(Crash):
                    job(second)
                job(second.root)
                assert outcome(second.root) == wanted, (first.log, second.log)


@pytest.mark.parametrize("fault", ["lost reply", "outage"])
def test_a_retried_task_reports_each_change_once(root, tmp_path, fault):
    class Retrying(Steps):
        def run(self, step, subject, work):
            while True:
                with suppress(TransientError):
                    return work()

    job = prepare(root, "delete")
    wanted = job(root, dry_run=True).directories
    for store in every_fault(root, tmp_path, fault, renames=False, on=WRITES):
        assert job(store, steps=Retrying()).directories == wanted, store.log


def test_a_rerun_of_undo_finishes_it_rather_than_going_further_back(root):
    hourly(root)
    catalog = Catalog(root)
    catalog.consolidate(period="2h")
    before = data(root)
    catalog.delete_range("quotes", start=START + 1)
    with pytest.raises(Crash):
        undo(FaultyStore(root, at=0, on=["rename"]))
    catalog.undo()
    assert data(root) == before


def test_a_rerun_of_deleting_an_identifier_finishes_it(root):
    hourly(root)
    with pytest.raises(Crash):
        delete_range(FaultyStore(root, at=1, on=["rename"]), identifiers="EUR/USD.SIM")
    delete_range(root, identifiers="EUR/USD.SIM")
    assert not data(root)


# Forks for each round, and kills the child at its nth change to the real file system.
KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
sys.path[:0] = sys.argv[1:3]
import test_faults

scratch, name = Path(sys.argv[3]), sys.argv[4]
job = test_faults.prepare(scratch / "template", name)
for at in itertools.count():
    root = shutil.copytree(scratch / "template", scratch / f"killed-{at}")
    if not (child := os.fork()):
        changes = itertools.count()
        def kill(event, _):
            if event in ("os.link", "os.rename", "os.remove") and next(changes) == at:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        job(root)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status)
    if status != -signal.SIGKILL:
        break
"""


@slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("name", JOBS)
def test_real_kills(root, tmp_path, name):
    here = Path(__file__).parent
    command = [sys.executable, "-P", "-c", KILLER, here, here.parent, tmp_path, name]
    *kills, last = subprocess.check_output(command, timeout=600).split()
    assert (set(map(int, kills)), last) == ({-signal.SIGKILL}, b"0")
    job = prepare(root, name)
    job(root)
    for killed in tmp_path.glob("killed-*"):
        if name == "undo":
            undo(killed, run=Catalog(killed).history().runs[-1].id)
        else:
            job(killed)
        assert (stored(killed), spans(killed)) == (stored(root), spans(root))
        assert outcome(killed)[1] == []
