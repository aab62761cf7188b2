"""The watchdog against a real server, with its clock in the test's hands."""

import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from drydock.catalog.engine.outcomes import keep_outcome
from drydock.catalog.storage.locations import open_store
from drydock.deployments.connection import TAG, prefect_environment
from drydock.deployments.local_server import LocalServer, client_environment
from drydock.flows.settings import Settings
from support import toy_job
from support.prefect_history import eventually, stored
from support.serving import DRYDOCK, Api, Webhook, serving
from support.tables import hourly

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DRYDOCK_HOME", str(tmp_path_factory.mktemp("watched")))
        server = LocalServer(0, with_dashboard=False)
        environment = client_environment(server.api_url)
    with closing(server), prefect_environment(environment):
        server.wait_until_ready()
        yield Api(server.api_url.removesuffix("/api"), environment["PREFECT_API_AUTH_STRING"])


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def watchdog(api, hook):
    """Makes a watchdog, as after a restart."""
    from prefect import get_client

    from drydock.deployments.watchdog import Watchdog

    with get_client(sync_client=True) as client:
        yield lambda client=client, **catalogs: Watchdog(
            client, Settings(catalogs=catalogs, alerts={"webhook_url": hook.url})
        )


def now():
    return datetime.now(UTC)


def ended_run(api, name, /, tags=(TAG,), **state):
    flow = api.post("/flows/", name="job")["id"]
    state = {"type": "FAILED", **state}
    return api.post("/flow_runs/", flow_id=flow, name=name, tags=tags, state=state)["id"]


def test_a_failure_is_announced_once_even_if_the_webhook_was_down(api, hook, watchdog):
    run = ended_run(api, "once", message="<!channel> & co.parquet: truncated.")
    first = watchdog()
    hook.status = 503
    first.look(now())
    hook.status = 200

    first.look(now())
    watchdog().look(now())

    (alert,) = hook.about(run)
    assert alert.startswith("Failed: once\n&lt;!channel&gt; &amp; co.parquet: truncated.\nhttp://")


def test_refusals_and_other_peoples_runs_page_nobody_and_repeats_page_hourly(api, hook, watchdog):
    ended_run(api, "quiet", name="Refused")
    ended_run(api, "quiet", tags=[])
    watching = watchdog()

    for minutes, alerts in ((0, 1), (5, 1), (65, 2)):
        ended_run(api, "again", message="The same cause.")
        watching.look(now() + timedelta(minutes=minutes))
        assert len(hook.about("again\nThe same cause.")) == alerts
    assert hook.about("quiet") == []


def test_a_nightly_run_that_has_not_succeeded_in_time_is_announced_once(api, hook, watchdog):
    flow = api.post("/flows/", name="nightly")["id"]
    due = (now() - timedelta(hours=2)).replace(minute=0, second=0, microsecond=0)
    in_tokyo = (due.hour + 9) % 24
    catalog = {"path": "a", "consolidate_cron": f"0 {in_tokyo} * * *", "timezone": "Asia/Tokyo"}
    for name in ("late", "prompt"):
        api.post("/deployments/", flow_id=flow, name=name, tags=[TAG])
    run = api.trigger("nightly/prompt")
    api.post(f"/flow_runs/{run}/set_state", state={"type": "COMPLETED"}, force=True)

    def overdue_after(**time):
        watchdog(late=catalog, prompt=catalog).look(due + timedelta(**time))
        return [len(hook.about(f"nightly run of {name} was due")) for name in ("late", "prompt")]

    assert overdue_after(hours=5) == [0, 0]  # They were registered after it was due.
    registered = (due - timedelta(hours=1)).strftime("%Y-%m-%d %H:%M:%S.%f")
    stored(Path(os.environ["PREFECT_HOME"]).parent, "update deployment set created = ?", registered)
    assert overdue_after(hours=3, minutes=59) == [0, 0]
    assert overdue_after(hours=4, minutes=1) == [1, 0]
    assert f" {in_tokyo:02}:00 JST and has not succeeded within 4h" in hook.about("Overdue")[0]
    assert overdue_after(hours=9) == [1, 0]
    assert overdue_after(hours=29) == [2, 1]


def test_a_command_killed_outright_turns_crashed_once_it_falls_silent(
    api, hook, watchdog, tmp_path, monkeypatch
):
    from drydock.tasks import liveness

    started, clock = tmp_path / "started", [0.0]
    monkeypatch.setattr(liveness, "monotonic", lambda: clock[0])
    arguments = [sys.executable, "-P", toy_job.__file__, "toy", started, "--fault", "hang"]
    with subprocess.Popen(arguments) as command:
        try:
            beat = {"filter": {"event": {"name": ["prefect.flow-run.heartbeat"]}}, "limit": 1}
            eventually(started.exists)
            (heartbeat,) = eventually(lambda: api.post("/events/filter", **beat)["events"])
        finally:
            command.kill()
    run = heartbeat["resource"]["prefect.resource.id"].rpartition(".")[2]
    watching = watchdog()

    def state_at(seconds):
        clock[0] = seconds
        watching.look(now())
        return api.state(run)["type"]

    assert state_at(0) == "RUNNING"
    another = {**heartbeat, "id": str(uuid4()), "occurred": now().isoformat()}
    del another["received"]
    api.send("POST", "/events", [another])
    eventually(lambda: api.post("/events/filter", **beat)["events"][0]["id"] == another["id"])
    assert [state_at(seconds) for seconds in (200, 300, 330)] == ["RUNNING", "RUNNING", "CRASHED"]
    (alert,) = hook.about(run)
    assert "Nothing was heard from this run's process for 130 seconds" in alert


def test_the_watch_command_announces_failures_until_it_is_stopped(api, hook):
    run = ended_run(api, "watched")
    environment = os.environ | {"DRYDOCK_ALERTS__WEBHOOK_URL": hook.url}
    with subprocess.Popen([*DRYDOCK, "watch"], env=environment) as command:
        try:
            eventually(lambda: hook.about(run))
        finally:
            command.terminate()
    assert command.returncode == 0


def test_serve_uses_the_server_that_it_is_given(api, hook, tmp_path):
    home = Path(os.environ["PREFECT_HOME"]).parent
    with serving(tmp_path, home=home, DRYDOCK_ALERTS__WEBHOOK_URL=hook.url) as (_, served):
        assert served.url == api.url
        run = api.trigger("verify/verify", source="absent", destination="absent-too")
        (alert,) = eventually(lambda: hook.about(run))
    assert alert.startswith("Failed: verify absent-too")


def test_a_server_that_stays_silent_is_announced(hook, watchdog):
    class Unreachable:
        def read_flow_runs(self, **_):
            raise httpx.ConnectError("refused")

    watching = watchdog(Unreachable())
    for minutes, alerts in ((0, 0), (4, 0), (6, 1), (7, 1)):
        watching.look(now() + timedelta(minutes=minutes))
        assert len(hook.about("server is not answering")) == alerts


def test_a_change_of_health_is_told_once_across_restarts_and_a_failing_webhook(api, hook, tmp_path):
    from drydock.deployments.monitor import Monitor

    root = tmp_path / "catalog"
    settings = Settings(catalogs={"main": {"path": str(root)}}, alerts={"webhook_url": hook.url})

    def alerts_after_restart(looks=3):
        monitor = Monitor(settings)
        for _ in range(looks):
            monitor.look("main", time.time_ns())
        return [text.partition("\n")[0] for text in hook.texts]

    assert alerts_after_restart(looks=1) == []
    hook.status = 503
    assert alerts_after_restart() == []
    hook.status = 200
    assert alerts_after_restart() == alerts_after_restart() == ["Unhealthy: main"]
    hourly(root)
    told = ["Unhealthy: main", "Recovered: main is healthy again."]
    assert alerts_after_restart() == alerts_after_restart() == told
    # The watchdog here will never hear of a run on another server.
    keep_outcome(open_store(root), "nightly", failure="x", scheduled=True, flow_run=str(uuid4()))
    assert alerts_after_restart() == [*told, "Unhealthy: main"]
    (artifact,) = api.post("/artifacts/filter", artifacts={"key": {"any_": ["status"]}})
    assert "| main | UNHEALTHY |" in artifact["data"]
