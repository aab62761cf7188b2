import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from drydock.catalog.formats.instants import MINUTE
from drydock.catalog.jobs.delete import delete_range
from drydock.cli import jobs
from drydock.cli.main import app
from support.corpus import snapshot
from support.maintained import QUOTES, data, spans
from support.prefect_history import stored as recorded
from support.tables import START, hourly, put, put_bytes, quotes, stored, trades


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("consolidate", QUOTES),
        ("delete --start 2024-01-01T01:30", "split, keeping 2 rows"),
        ("delete --where bid_size>0", "rewrite, keeping 0 rows"),
        ("edit --id EUR/USD.SIM --shift -5h", "shift 5h back"),
        ("reset-names --type quotes", "rename to"),
        ("repair", "Files retired"),
        ("vacuum --retention 0", "Files freed"),
    ],
)
def test_a_dry_run_shows_its_plan_and_writes_nothing(root, command, shown):
    hourly(root)
    before = snapshot(root)
    result = invoke(*command.split(), root, "--dry-run")
    assert (result.exit_code, snapshot(root)) == (0, before)
    assert shown in result.stdout
    assert json.loads(invoke(*command.split(), root, "--dry-run", "--json").stdout)["dry_run"]


@pytest.mark.parametrize(
    "command", ["delete --type quotes", "repair", "edit --id EUR/USD.SIM --shift 1d"]
)
def test_without_consent_nothing_changes(root, command):
    (path, *_), _ = hourly(root), put(root, quotes([START + 1, START + 2]))
    put(root, quotes([START]))
    before = snapshot(root)
    result = invoke(*command.split(), root)
    assert (result.exit_code, snapshot(root)) == (2, before)
    assert path in result.stdout
    assert "pass --yes" in result.stderr


def test_with_consent_the_job_runs_past_a_bad_file(root, monkeypatch):
    asked = []
    monkeypatch.setattr(jobs, "confirm", asked.append)
    monkeypatch.setattr(jobs, "flow_server", nullcontext)
    monkeypatch.setattr(
        "drydock.flows.maintenance.delete_flow",
        lambda profile, **choices: delete_range(**choices),
    )
    hourly(root)
    put_bytes(root, f"{QUOTES}/torn.parquet", b"PAR1")
    result = invoke("delete", root, "--type", "quotes", "--json")
    assert asked == ["Remove 12 rows, and move 3 files to the trash?"]
    assert (result.exit_code, len(json.loads(result.stdout)["files"])) == (1, 3)


def test_nothing_to_do_needs_no_consent(root):
    hourly(root)
    assert invoke("repair", root).exit_code == 0


@pytest.mark.slow
def test_each_command_runs_as_a_flow(root, drydock_home):
    script = """
import json, sys
from drydock.cli.main import app
from drydock.cli.running import flow_server
import drydock.cli.jobs, contextlib

drydock.cli.jobs.flow_server = contextlib.nullcontext  # One server will do for them all.
with flow_server():
    for command in sys.argv[2:]:
        name, *more = command.split()
        assert not app([name, sys.argv[1], *more], standalone_mode=False)
"""
    hourly(root), hourly(root, trades, hours=1)
    before = stored(root)
    put(root, quotes([START + 15 * MINUTE], first=1))
    commands = ["repair --yes", "consolidate", "reset-names", "delete --type trades -y", "undo"]
    commands += ["edit --id EUR/USD.SIM --shift -1h -y", "undo", "delete --where true -y", "undo"]
    commands += ["vacuum --retention 0", "history"]
    shown = subprocess.check_output(
        [sys.executable, "-P", "-c", script, root, *commands], text=True
    )
    assert (stored(root), len(spans(root)), len(data(root))) == (before, 1, 2)
    assert "undone" in shown
    query = "select count(*) from flow_run where state_type = 'COMPLETED'"
    assert recorded(drydock_home, query) == [(10,)]
    query = "select name from task_run where name like 'consolidate %'"
    assert recorded(drydock_home, query) == [(f"consolidate {QUOTES}",)]
