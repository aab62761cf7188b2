"""Commands as flows, with no server running beforehand."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from drydock.deployments.connection import prefect_environment, send_queued
from drydock.deployments.local_server import NO_TELEMETRY
from support import toy_job
from support.prefect_history import database_bytes, eventually, stored
from support.serving import Api

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("embedded")


def start(home, *arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-P", toy_job.__file__, "toy", *map(str, arguments)],
        env={**os.environ, "DRYDOCK_HOME": str(home), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def task_runs(home, run):
    query = """select t.state_type, count(*) from task_run t join flow_run f on f.id = flow_run_id
               where f.parameters ->> 'catalog' = ? group by 1"""
    return dict(stored(home, query, str(run)))


def final_state(home, run):
    query = """select s.type, s.message from flow_run f join flow_run_state s on s.id = state_id
               where f.parameters ->> 'catalog' = ?"""
    return stored(home, query, str(run))[0]


def test_two_commands_at_once_lose_no_task_run_and_a_failure_explains_itself(home):
    many = start(home, "many", "--files", 600, "--fault", "transient", "--json")
    failing = start(home, "failing", "--files", 20, "--fault", "data", "--json")

    output, errors = many.communicate()
    assert many.returncode == 0
    assert all(line.endswith(" left") for line in errors.splitlines())
    assert json.loads(output)["total"] == sum(range(600))
    assert json.loads(output)["attempts"] == 2
    assert task_runs(home, "many") == {"COMPLETED": 600}
    assert stored(home, "select distinct tags from task_run") == [("[]",)]

    output, errors = failing.communicate()
    cause = "file-0: <b>bad</b> | page. Restore it, then run again."
    assert failing.returncode == 1
    assert errors.rpartition(" left\n")[2] == f"Error: toy failing failed:\n{cause}\n"
    assert json.loads(output)["attempts"] == 1
    feed = stored(home, "select event from events where event like 'prefect.task-run.%'")
    assert ("prefect.task-run.Completed",) not in feed
    assert task_runs(home, "failing") == {"COMPLETED": 19, "FAILED": 1}
    assert final_state(home, "failing") == ("FAILED", f"toy failing failed:\n{cause}")
    assert stored(home, "select name from task_run where state_type = 'FAILED'") == [
        ("read file-0",)
    ]
    artifacts = stored(
        home,
        """select a.type, a.data from artifact a join flow_run f on f.id = flow_run_id
           where f.name = 'toy failing' order by 1""",
    )
    assert [kind for kind, _ in artifacts] == ["markdown", "progress"]
    assert "Restore it" in artifacts[0][1]
    assert artifacts[1][1] == 99


def test_no_secret_is_stored_even_by_an_unexpected_error(home):
    location = "https://me:hunter2-in-a-url@example.invalid/bug"
    proxy = "proxy_url=https://me:hunter2-in-an-option@example.invalid/"
    command = start(home, location, "--fault", "bug", "--option", proxy)
    _, errors = command.communicate()

    assert command.returncode == 1
    assert "Unexpected KeyError" in errors
    state, message = final_state(home, "https://***@example.invalid/bug")
    assert state == "FAILED"
    assert "Unexpected KeyError" in message
    assert b"hunter2" not in database_bytes(home)
    assert "hunter2" not in errors


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_server_needs_a_password_and_ends_with_its_command(home, tmp_path, ending):
    started = tmp_path / "started"
    command = start(home, started, "--fault", "hang")
    eventually(started.exists)
    (server,) = psutil.Process(command.pid).children()
    (address,) = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    answer = httpx.post(f"http://127.0.0.1:{address.port}/api/flow_runs/count", trust_env=False)

    command.send_signal(ending)
    _, errors = command.communicate()

    assert (address.ip, answer.status_code) == ("127.0.0.1", 401)
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    if ending != signal.SIGKILL:
        assert command.returncode == 130
        assert "Traceback" not in errors
        assert final_state(home, started)[0] == "CRASHED"
        assert task_runs(home, started) == {"CRASHED": 1}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_job_outlives_its_server_and_still_gives_its_report(home, tmp_path, ending):
    started = tmp_path / "started"
    arguments = started, "--fault", "hang", "--files", 200, "--json"
    # With this many retries, one request to the lost server would never end.
    command = start(home, *arguments, PREFECT_CLIENT_MAX_RETRIES="100")
    eventually(started.exists)
    (server,) = psutil.Process(command.pid).children()

    server.send_signal(ending)
    started.unlink()
    output, errors = command.communicate(timeout=240)

    assert command.returncode == 0
    assert json.loads(output)["total"] == sum(range(200))
    assert errors.endswith("The Prefect server went away, so its record of this run is partial.\n")


@pytest.mark.parametrize(("files", "code", "words"), [(1, 0, "too late"), (50, 1, "dashboard")])
def test_cancel_stops_the_next_step_or_says_that_none_was_left(home, tmp_path, files, code, words):
    started = tmp_path / "started"
    command = start(home, started, "--fault", "hang", "--files", files)
    eventually(started.exists)
    (server,) = psutil.Process(command.pid).children()
    (address,) = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
    api = Api(f"http://127.0.0.1:{address.port}", (home / "prefect/password").read_text().strip())
    ((run,),) = stored(home, "select id from flow_run order by created desc limit 1")

    asked = time.monotonic()
    api.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    time.sleep(3 + 4 * (time.monotonic() - asked))  # The command's last answer must go stale.
    started.unlink()
    _, errors = command.communicate()

    assert command.returncode == code, errors
    state, message = final_state(home, started)
    assert state == "CANCELLED"
    assert words in message


@pytest.fixture
def deaf_url():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}/api"


def test_a_lost_server_is_noticed_though_nothing_is_queued_for_it(home, deaf_url):
    client = {"PREFECT_API_URL": deaf_url, "PREFECT_HOME": str(home / "client")}
    with prefect_environment(NO_TELEMETRY | client):
        assert not send_queued()


def test_an_api_url_that_leads_nowhere_is_refused(home, deaf_url):
    command = start(home, "nowhere", PREFECT_API_URL=deaf_url, PREFECT_HOME=str(home / "client"))
    _, errors = command.communicate()

    assert command.returncode == 2
    assert errors.startswith(f"Error: Cannot use the Prefect server at {deaf_url}")
