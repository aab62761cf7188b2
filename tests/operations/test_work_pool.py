"""Deployments on a work pool.

Making a pool has Prefect try an outside host. So the test runs this file as a script in a new
network namespace that has only loopback, and the script refuses to run anywhere else.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import psutil
import pytest
import yaml

from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.journal.records import PENDING, commits
from drydock.catalog.sample.unpack import unpack_sample
from drydock.deployments.local_server import LocalServer, client_environment
from support.command import drydock
from support.prefect_history import database_bytes, eventually
from support.proxy import DROP, Proxy
from support.servers import SECRET, Place, Servers
from support.serving import DRYDOCK, Api
from support.tables import hourly

PREFECT = [sys.executable, "-m", "prefect"]
PREFECT_YAML = Path(__file__).parents[2] / "prefect.yaml"
EXAMPLE = files("drydock.deployments") / "example.toml"
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_prefect_yaml_is_what_deploy_would_register_for_the_example():
    printed = drydock("deploy", "--config", EXAMPLE, "--dry-run").stdout

    assert yaml.safe_load(PREFECT_YAML.read_text()) == yaml.safe_load(printed)


def test_what_needs_a_server_says_so(tmp_path):
    assert "Set PREFECT_API_URL" in drydock("deploy", code=2).stderr
    hourly(old := tmp_path / "old")
    refusal = drydock("migrate", old, tmp_path / "new", "--shards", 2, code=2).stderr
    assert "Shards need a running Prefect server" in refusal


@pytest.mark.slow
def test_two_workers_finish_a_sharded_migration_though_one_is_killed(tmp_path, servers):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot make a network namespace")
    servers.place("s3")  # Skips the test if there is no such server.
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([*ISOLATED, sys.executable, __file__], cwd=tmp_path, env=environment, check=True)


def on_a_pool(folder, stack):
    assert [name for name, status in psutil.net_if_stats().items() if status.isup] == ["lo"]
    server = stack.enter_context(closing(LocalServer(0, with_dashboard=False)))
    os.environ.update(client_environment(server.api_url))
    api = Api(server.api_url.removesuffix("/api"), os.environ["PREFECT_API_AUTH_STRING"])
    lake = stack.enter_context(Servers()).place("s3")
    proxy = stack.enter_context(Proxy(lake.port))
    for key, value in replace(lake, port=proxy.server_port).options.items():
        os.environ[f"DRYDOCK_PROFILES__LAKE__{key.upper()}"] = value
    os.environ.update(DRYDOCK_LEASE_SECONDS="8", PREFECT_WORKER_QUERY_SECONDS="1")
    server.wait_until_ready()

    register(api, folder)
    workers = [start_worker(stack, name) for name in ("one", "two")]
    old, single = unpack_sample(folder)
    expected = migrate(old, single).to_dict()
    from_yaml = api.trigger("verify/verify", source=str(old), destination=str(single))
    assert api.ending(from_yaml)["type"] == "COMPLETED"
    assert "Paused nightly/main" in drydock("deploy").stdout
    assert api.deployment("nightly/main")["paused"]

    stuck, killed = threading.Event(), threading.Event()

    def stall_the_third_hour_of_quotes(request):
        third = request.method == "PUT" and re.search("/quotes/.*/2024-01-01T02", request.target)
        if third and not killed.is_set():
            stuck.set()
            killed.wait()
            return DROP
        return None

    proxy.rule = stall_the_third_hour_of_quotes
    arguments = ["migrate", old, lake.uri, "--target-option", "@lake", "--shards", "2", "--json"]
    parent = subprocess.Popen([*DRYDOCK, *arguments], stdout=subprocess.PIPE, text=True)
    stack.callback(parent.kill)
    eventually(stuck.is_set)
    eventually(lambda: lake.store().files("data/quotes"))
    (shard,) = {
        commit.details["shard"]
        for commit in commits(lake.store(), PENDING)
        if any("/quotes/" in added.path for added in commit.added)
    }
    (victim,) = (r for r in api.runs("shard/shard", "RUNNING") if f"shard {shard} of" in r["name"])
    (worker,) = (worker for worker in workers if is_running(worker, victim["id"]))
    kill(worker)
    killed.set()

    report = json.loads(parent.communicate(timeout=400)[0])
    assert parent.returncode == 0
    for key in ("migrated_files", "migrated_rows", "written_rows", "alterations", "failures"):
        assert report[key] == expected[key]
    assert lake.snapshot() == Place("local", str(single)).snapshot()
    assert api.state(victim["id"])["type"] == "CRASHED"
    children = eventually(lambda: (runs := api.runs("shard/shard", "COMPLETED"))[1:] and runs)
    assert all(child["parent_task_run_id"] and child["work_pool_name"] for child in children)
    assert SECRET.encode() not in database_bytes(Path(os.environ["DRYDOCK_HOME"]))


def register(api, folder):
    """Both ways give the same deployments."""

    def registered():
        keys = ["entrypoint", "parameters", "tags", "work_pool_name", "job_variables"]
        return {
            (it["entrypoint"], it["name"]): (
                [it[key] for key in (*keys, "concurrency_options")],
                [schedule["schedule"] for schedule in it["schedules"]],
                list(it["parameter_openapi_schema"]["properties"]),
            )
            for it in api.post("/deployments/filter")
        }

    assert "no work pool named 'drydock'" in drydock("deploy", code=2).stderr
    subprocess.run([*PREFECT, "work-pool", "create", "--type", "process", "drydock"], check=True)
    drydock("deploy", "--config", EXAMPLE)
    by_command = registered()
    for deployment in api.post("/deployments/filter"):
        api.send("DELETE", f"/deployments/{deployment['id']}")
    shutil.copy(PREFECT_YAML, folder)
    subprocess.run([*PREFECT, "--no-prompt", "deploy", "--all"], check=True)
    assert len(by_command) == 6
    assert registered() == by_command


def start_worker(stack, name):
    options = ["--pool", "drydock", "--name", name, "--limit", "1"]
    worker = psutil.Popen([*PREFECT, "worker", "start", *options])
    stack.callback(kill, worker)
    return worker


def is_running(worker, run):
    for process in worker.children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get("PREFECT__FLOW_RUN_ID") == run:
                return True
    return False


def kill(worker):
    """With its runs, as when its machine loses power."""
    with suppress(psutil.NoSuchProcess):
        for process in [worker, *worker.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    worker.wait()


if __name__ == "__main__":
    with ExitStack() as cleanup:
        on_a_pool(Path.cwd(), cleanup)
