"""A server that is up, but busy."""

import json
import os
import sqlite3
import threading
from contextlib import closing

import httpx
import pytest

from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.sample.unpack import unpack_sample
from drydock.deployments.local_server import client_environment
from support.command import drydock
from support.proxy import BUSY, LOSE_REPLY, Proxy
from support.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("busy")


@pytest.fixture(scope="module")
def api(home):
    with serving(home, home=home) as (_, api):
        yield api


@pytest.fixture
def proxy(api):
    with Proxy(httpx.URL(api.url).port) as proxy:
        yield proxy


@pytest.fixture
def migrate_in_shards(home, proxy, tmp_path, monkeypatch):
    """Through the proxy, and with the client's retries spent."""
    old, _ = unpack_sample(tmp_path)
    monkeypatch.setenv("DRYDOCK_HOME", str(home))
    environment = os.environ | client_environment(f"http://127.0.0.1:{proxy.server_port}/api")
    environment["PREFECT_CLIENT_MAX_RETRIES"] = "0"
    arguments = ["migrate", old, tmp_path / "new", "--shards", 2, "--json"]
    return lambda code: (old, drydock(*arguments, code=code, env=environment))


def starts_a_shard(request):
    return request.target.endswith("/create_flow_run")


@pytest.mark.parametrize("collection", ["flow_runs", "task_runs"])
def test_a_request_waits_for_another_writer_of_the_database(api, home, collection):
    flow = api.post("/flows/", name="job")["id"]
    run = api.post("/flow_runs/", flow_id=flow)["id"]
    new = {
        "flow_runs": {"flow_id": flow},
        "task_runs": {"flow_run_id": run, "task_key": "shard", "dynamic_key": "0"},
    }
    path = home / "prefect" / "prefect.db"

    with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as writer:
        writer.execute("begin immediate")
        done = threading.Timer(1, writer.rollback)
        done.start()
        answer = api.http.post(f"/{collection}/", json=new[collection])
        done.join()

    assert answer.status_code == 201


@pytest.mark.parametrize("fault", [BUSY, LOSE_REPLY], ids=["busy", "lost-reply"])
def test_a_shard_that_fails_to_start_is_started_again(proxy, migrate_in_shards, tmp_path, fault):
    proxy.fail_once(fault, starts_a_shard)

    old, result = migrate_in_shards(code=0)

    assert proxy.injected == [fault]
    assert json.loads(result.stdout)["migrated_files"] == len(list(old.rglob("*.parquet")))
    assert verify(old, tmp_path / "new").failures == []


def test_shards_that_never_start_are_failures_to_resume(proxy, migrate_in_shards, tmp_path):
    proxy.rule = lambda request: BUSY if starts_a_shard(request) else None

    old, result = migrate_in_shards(code=1)

    failures = json.loads(result.stdout)["failures"]
    assert [failure["path"] for failure in failures] == ["shard 1 of 2", "shard 2 of 2"]
    assert all("503 Service Unavailable" in failure["message"] for failure in failures)
    assert "Traceback" not in result.stderr
    migrate(old, tmp_path / "new", resume=True)
    assert verify(old, tmp_path / "new").failures == []


def test_shards_are_refused_if_the_server_fails_first(proxy, migrate_in_shards, tmp_path):
    proxy.rule = lambda request: BUSY if "/deployments/" in request.target else None

    _, result = migrate_in_shards(code=2)

    assert "The Prefect server failed before the job began" in result.stderr
    assert not (tmp_path / "new").exists()
