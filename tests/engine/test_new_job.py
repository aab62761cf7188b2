"""What a new job gets from the engine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from drydock.catalog import Catalog
from support.prefect_history import stored as recorded
from support.tables import hourly, stored, trades

JOB = Path(__file__).parents[1] / "support" / "copy_job.py"


def copy(*arguments):
    command = [sys.executable, "-P", JOB, "copy", *arguments, "--json"]
    return json.loads(subprocess.check_output(command))


@pytest.mark.slow
def test_a_short_job_has_a_dry_run_a_flow_a_command_and_undo(tmp_path, drydock_home):
    source, catalog = tmp_path / "source", tmp_path / "catalog"
    hourly(source), hourly(source, trades)

    planned = copy(catalog, source, "--dry-run")
    assert not catalog.exists()
    done = copy(catalog, source)

    assert planned["directories"] == done["directories"] != {}
    assert stored(catalog) == stored(source)
    assert recorded(drydock_home, "select count(*) from task_run where name like 'copy %'") == [
        (2,)
    ]
    Catalog(catalog).undo(done["run_id"])
    assert not list(catalog.glob("data/**/*.parquet"))
    assert len(JOB.read_text().splitlines()) < 100
