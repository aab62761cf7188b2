"""The commands and the flow, as an operator meets them."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from drydock.catalog import migrate
from support.command import drydock
from support.legacy import legacy_days, legacy_quotes, legacy_trades, write_legacy
from support.planting import FAULTS
from support.prefect_history import stored
from support.tables import START, put

WITHOUT_PREFECT = """
import sys
from drydock.cli.main import app
for command in (["migrate", *sys.argv[1:3], "--dry-run"], ["verify", sys.argv[1], sys.argv[3]]):
    app(command, standalone_mode=False)
assert "prefect" not in sys.modules
"""
PLANTED = """
import sys
import pytest
from drydock.catalog import DrydockError
from drydock.cli.running import flow_server
from support.planting import FAULTS, plant_in_conversion, plant_in_file

with flow_server():
    from drydock.flows.migrate import migrate_flow

    for plant in (plant_in_conversion, plant_in_file):
        for name, fault in FAULTS.items():
            with pytest.MonkeyPatch.context() as patch, pytest.raises(DrydockError):
                plant(patch, fault)
                migrate_flow(sys.argv[1], f"{sys.argv[2]}/{plant.__name__}/{name}")
"""


def test_a_dry_run_and_verify_never_import_prefect(old, new, tmp_path):
    legacy_days(old)
    migrate(old, new)
    command = [sys.executable, "-c", WITHOUT_PREFECT, old, tmp_path / "unused", new]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Files to migrate" in output and "Differences" in output


def test_a_refusal_exits_2_with_its_report_as_json(old, new):
    cut, *_ = legacy_days(old)
    (old / cut).write_bytes(b"PAR1")
    result = drydock("migrate", old, new, "--dry-run", "--json", code=2)
    assert [failure["path"] for failure in json.loads(result.stdout)["failures"]] == [cut]


def test_verify_exits_1_on_a_difference(old, new):
    legacy_days(old, 1)
    migrate(old, new)
    (path,) = new.rglob("*.parquet")
    table = pq.read_table(path).replace_schema_metadata(pq.read_schema(path).metadata)
    put(new, FAULTS["ts_event shifted 1 ns"](table))
    assert "ts_event differs at row 0" in drydock("verify", old, new, code=1).stdout


@pytest.mark.slow
def test_the_demo_then_a_failing_file_among_many(old, new, tmp_path, drydock_home):
    assert "values snapped to the step" in drydock("demo", tmp_path / "demo").stdout
    states = "SELECT state_type, count(*) FROM task_run GROUP BY 1"
    assert stored(drydock_home, states) == [("COMPLETED", 1 + 3 * 20)]

    legacy_days(old, 101)
    bad = write_legacy(old, legacy_trades(sides=(1, 9, 1)), "data/trade_tick/EURUSD.SIM")
    result = drydock("migrate", old, new, code=1)

    assert "aggressor_side, row 1" in result.stderr and "--resume" in result.stdout
    failed = "SELECT name FROM task_run WHERE state_type = 'FAILED'"
    assert stored(drydock_home, failed) == [(f"convert {bad}",)]
    artifacts = stored(drydock_home, "SELECT type, data FROM artifact")
    assert "progress" in dict(artifacts)
    assert any("row 1" in str(data) for _, data in artifacts)


@pytest.mark.slow
def test_the_flow_catches_every_planted_fault(old, new, drydock_home):
    write_legacy(old, legacy_quotes([START, START + 5, START + 9]))
    subprocess.run(
        [sys.executable, "-c", PLANTED, old, new], cwd=Path(__file__).parents[1], check=True
    )
    failed = stored(drydock_home, "SELECT count(*) FROM task_run WHERE state_type = 'FAILED'")
    assert failed == [(2 * len(FAULTS),)]
    assert not list(new.rglob("[!0]*.parquet"))
