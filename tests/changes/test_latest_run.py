"""Which run an undo takes back when none is named."""

from contextlib import nullcontext, suppress
from io import StringIO

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.undo import run_to_undo
from drydock.catalog.steps import Steps
from drydock.catalog.undo import undo
from drydock.cli import jobs
from drydock.cli.main import app
from support.faults import Crash, FaultyStore
from support.maintained import data
from support.tables import START, hourly, trades


class Scheduled(Steps):
    scheduled = True


def killed_at_each_step(tmp_path, job):
    """Catalogs in which `job` was killed after another run, each with its data before `job`."""
    for step in range(1, 100):
        root = tmp_path / str(step)
        hourly(root, hours=2), hourly(root, trades, hours=2)
        Catalog(root).delete_range(end=START)
        before = data(root)
        with suppress(Crash):
            job(root, FaultyStore(root, at=step, on=["create", "rename"]))
            assert step > 3
            return
        yield root, before


@pytest.mark.parametrize("shown_first", [False, True])
def test_after_a_kill_only_the_killed_run_is_taken_back(tmp_path, shown_first):
    for root, before in killed_at_each_step(tmp_path, lambda _, store: consolidate(store)):
        latest = Catalog(root).history().runs[0]
        if latest.job == "consolidate":  # Otherwise it had not begun.
            report = undo(root, run=run_to_undo(root) if shown_first else None)
            assert (report.undone_run, data(root)) == (latest.id, before)


def test_a_killed_undo_is_finished_and_goes_no_further(tmp_path):
    def job(root, store):
        undo(store, run=consolidate(root).run_id)

    for root, before in killed_at_each_step(tmp_path, job):
        assert (undo(root).undone_job, data(root)) == ("consolidate", before)


def test_scheduled_runs_are_passed_over(root):
    hourly(root), hourly(root, trades)
    catalog = Catalog(root)
    mine = catalog.delete_range("quotes", end=START).run_id
    nightly = consolidate(root, types="trades", steps=Scheduled()).run_id
    assert [run.scheduled for run in catalog.history().runs] == [True, False]
    report = catalog.undo()
    assert (report.undone_run, report.notices) == (mine, ["Later scheduled runs, which stay: 1."])
    with pytest.raises(RefusedError, match="Name a scheduled run"):
        catalog.undo()
    assert catalog.undo(nightly).restored


@pytest.mark.parametrize(
    ("terminal", "flags", "answer", "asked", "undone"),
    [
        (True, [], "y\n", True, True),
        (True, [], "n\n", True, False),
        (True, ["--yes"], "", False, True),
        (False, [], "", False, True),
    ],
)
def test_the_command_shows_the_run_and_asks(
    root, monkeypatch, capsys, terminal, flags, answer, asked, undone
):
    hourly(root)
    before, run = data(root), consolidate(root).run_id
    monkeypatch.setattr("sys.stdin", keyboard := StringIO(answer))
    keyboard.isatty = lambda: terminal
    monkeypatch.setattr(jobs, "flow_server", nullcontext)
    monkeypatch.setattr(jobs, "resolve_name", lambda _: lambda profile, **given: undo(**given))
    code = app(["undo", str(root), *flags], standalone_mode=False)
    out, err = capsys.readouterr()
    assert run in out and (code or 0) == (0 if undone else 2)
    assert ("Take back this consolidate?" in out + err, data(root) == before) == (asked, undone)
