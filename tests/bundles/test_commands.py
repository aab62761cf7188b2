"""The commands, and what flows record of themselves."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from drydock.catalog import bundles
from drydock.catalog.sample.unpack import unpack_sample
from drydock.cli.main import app
from support.bundles import SOURCES
from support.command import drydock
from support.corpus import snapshot
from support.prefect_history import stored
from support.tables import START, hourly, put, quotes

FLOWS = """
import sys
from drydock.catalog.database.connection import database_path
from drydock.cli.running import flow_server

old, new, copy, daily = sys.argv[1:]
with flow_server():
    from drydock.flows.bundles import clean_flow, fetch_flow
    from drydock.flows.check import check_flow
    from drydock.flows.consolidate import consolidate_flow
    from drydock.flows.migrate import migrate_flow, verify_flow

    migrate_flow(old, copy, dry_run=True)
    migrate_flow(old, new)
    verify_flow(old, new)
    consolidate_flow(new)
    check_flow(new)
    fetch_flow(new, copy, ["quotes"])
    check_flow(daily)  # A missing day is a doubt.
    clean_flow("daily", keep_last=0)

    intact = database_path().read_bytes()
    database_path().write_bytes(b"not a database" * 100)
    report = consolidate_flow(copy, period="1h")
    assert report.files_retired and "database was not updated" in report.notices[-1]
    database_path().write_bytes(intact)
"""


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_add_list_info_validate_inspect_and_remove(tmp_path):
    hourly(root := tmp_path / "catalog")
    run("bundle", "add", "fx", root, "--calendar", "24/5", "--source-type", "broker")
    assert "passed" in run("bundle", "validate", "fx")
    put(root, quotes([START + 10**14], bid_price=["2"]))

    assert "crossed quotes: 1" in run("bundle", "validate", "fx", "--new", code=1)

    assert "crossed quotes: 1" in run("bundle", "info", "fx", "--files")
    assert json.loads(run("bundle", "info", "fx", "--json"))["quality"][0]["crossed"] == 1
    assert run("bundle", "list").splitlines()[-1].split()[:4] == ["fx", "broker", "failed", "13"]
    assert json.loads(run("bundle", "list", "--end", "2023-01-01", "--json"))["bundles"] == []
    run("inspect", root, "--html", page := tmp_path / "page.html")
    assert "<td>EUR/USD.SIM</td><td>failed</td>" in page.read_text()
    run("bundle", "remove", "fx", code=2)
    run("bundle", "remove", "fx", "--yes")
    run("bundle", "info", "fx", code=2)


def test_dry_runs_and_empty_reports_write_nothing(tmp_path, drydock_home):
    hourly(root := tmp_path / "catalog")
    before = snapshot(tmp_path)

    plan = run("bundle", "ingest", "daily", SOURCES / "hdf5_daily", "--dry-run", "--json")
    run("bundle", "ingest", "daily", SOURCES / "csv/csvdir", "--stamp", "noon", "--dry-run", code=2)
    run("bundle", "add", "fx", root, "--dry-run")
    run("fetch", root, tmp_path / "copy", "--dry-run")
    for command in (("bundle", "list"), ("cache", "list"), ("cache", "stats"), ("cache", "clean")):
        run(*command)

    assert [one["added"] for one in json.loads(plan)["series"]] == [5, 2]
    assert (snapshot(tmp_path), list(drydock_home.iterdir())) == (before, [])


@pytest.mark.slow
def test_every_flow_records_itself(tmp_path, drydock_home):
    old, _ = unpack_sample(tmp_path)
    drydock("bundle", "ingest", "daily", SOURCES / "bcolz_daily", "--venue", "XNAS")
    catalogs = [old, tmp_path / "new", tmp_path / "copy", drydock_home / "bundles/daily"]

    subprocess.run([sys.executable, "-c", FLOWS, *catalogs], check=True, timeout=600)

    new, copy, daily = (bundles.info(name, files=True) for name in ("new", "copy", "daily"))
    assert [run["job"] for run in new.runs] == ["migrate", "verify", "consolidate", "check"]
    assert [run["job"] for run in daily.runs] == ["ingest", "check", "clean"]
    assert [(run["job"], run["source_url"]) for run in copy.runs] == [("fetch", new.catalog)]
    assert (new.metadata["source_type"], new.metadata["source_url"]) == ("migrate", str(old))
    assert {
        "symbol": "EUR/USD.SIM",
        "asset_type": "currency_pair",
        "exchange": "SIM",
    } in new.symbols
    held = {f"data/{path}" for path in snapshot(tmp_path / "new/data")}
    assert {file["path"] for file in new.files if not file["retired_by"]} == held
    assert daily.metadata["source_options"]["venue"] == "XNAS"
    sql = "SELECT data FROM artifact WHERE key IN ('validate-report', 'ingest-report')"
    artifacts = [data for (data,) in stored(drydock_home, sql)]
    assert len(artifacts) == 3
    assert all("Missing days" in artifact for artifact in artifacts)
