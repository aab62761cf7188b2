"""However a migration stops, resuming it gives the catalog of an unbroken run."""

import itertools
import os
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from support.corpus import snapshot
from support.legacy import UNIT, legacy_days, legacy_quotes, legacy_trades, write_legacy
from support.tables import START

# Each run is forked from one interpreter and kills itself at its nth change to the file system.
KILLER = """
import os, signal, sys
from drydock.catalog.steps import Steps
from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.flows.migrate import migrate_in_tasks

def reached():
    global left
    left -= 1
    if left < 0:
        os.kill(os.getpid(), signal.SIGKILL)

class Killing(Steps):
    def run(self, step, subject, work):
        reached()
        return work()

def changing(event, arguments):
    if event in ("os.link", "os.rename", "os.remove") or (event == "open" and arguments[1] == "w"):
        reached()

for line in sys.stdin:
    left = int(line)
    if not os.fork():
        sys.addaudithook(changing)
        paths = sys.argv[1], sys.argv[2] + line.strip()
        migrate_in_tasks(MigrateOptions(*paths, steps=Killing(), files_per_task=2))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs fork and SIGKILL")
def test_a_kill_at_each_step_then_resume_gives_the_same_catalog(old, new, tmp_path):
    legacy_days(old, 2)
    write_legacy(old, legacy_quotes([START - 1], [UNIT + 1]))
    unbroken = migrate(old, new)
    command = [sys.executable, "-B", "-W", "ignore", "-c", KILLER, old, tmp_path / "killed"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:
        for step in itertools.count():
            print(step, file=killer.stdin, flush=True)
            if (code := int(killer.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            killed = tmp_path / f"killed{step}"
            for path in killed.rglob("2*.parquet"):
                assert pq.ParquetFile(path).read().num_rows
            report = migrate(old, killed, resume=True)
            assert snapshot(killed / "data") == snapshot(new / "data")
            assert (report.written_rows, report.alterations) == (7, unbroken.alterations)
            assert not (killed / "_drydock" / "migration.json").exists()
    assert step > 20


@pytest.fixture
def stopped(old, new):
    """A migration that failed on one file. Returns the paths of those that it did."""
    done = legacy_days(old)
    bad = write_legacy(old, legacy_trades(sides=(9, 1, 1)), "data/trade_tick/EURUSD.SIM")
    with pytest.raises(JobFailedError):
        migrate(old, new)
    write_legacy(old, legacy_trades(), "data/trade_tick/EURUSD.SIM", (old / bad).name)
    return done


def test_resume_does_only_what_is_left(old, new, stopped):
    before = {path: path.stat().st_ino for path in new.rglob("2*.parquet")}
    report = migrate(old, new, resume=True)
    assert (report.resumed_files, report.migrated_files, report.written_rows) == (3, 4, 12)
    assert all(path.stat().st_ino == inode for path, inode in before.items())


def test_a_half_migrated_destination_needs_resume(old, new, stopped):
    with pytest.raises(RefusedError, match="--resume"):
        migrate(old, new)


@pytest.mark.parametrize("disturb", [os.remove, lambda path: os.utime(path, ns=(1, 1))])
def test_resume_refuses_when_a_migrated_source_has_changed_or_gone(old, new, stopped, disturb):
    disturb(old / stopped[1])
    with pytest.raises(RefusedError, match=f"{stopped[1]}: it has changed or gone"):
        migrate(old, new, resume=True)


def test_resume_refuses_when_an_output_has_gone(old, new, stopped):
    next(new.rglob("2*.parquet")).unlink()
    with pytest.raises(RefusedError, match="gone in the destination"):
        migrate(old, new, resume=True)


def test_resume_continues_only_its_own_source(new, stopped, tmp_path):
    legacy_days(tmp_path / "other")
    with pytest.raises(RefusedError, match="holds a migration from"):
        migrate(tmp_path / "other", new, resume=True)


@pytest.mark.parametrize("kept", [0, 7])
def test_the_mark_of_an_unfinished_migration_counts_even_if_cut_short(old, new, stopped, kept):
    os.truncate(new / "_drydock/migration.json", kept)
    with pytest.raises(RefusedError, match="--resume"):
        Catalog(new).query("quotes")
    migrate(old, new, resume=True)
    verify(old, new)


@pytest.mark.parametrize("kept", [0, 20])
def test_a_source_record_that_is_cut_short_names_a_way_on(old, new, stopped, kept, tmp_path):
    os.truncate(new / "_drydock/source.json", kept)
    with pytest.raises(RefusedError, match=r"source\.json is damaged\. Start again"):
        migrate(old, new, resume=True)
    migrate(old, again := tmp_path / "again")
    rows = Catalog(again).query("quotes")
    os.truncate(again / "_drydock/source.json", kept)
    assert Catalog(again).query("quotes") == rows
    with pytest.raises(RefusedError, match="delete it and run drydock verify again"):
        verify(old, again)
    (again / "_drydock/source.json").unlink()
    verify(old, again)
