"""Stopping `drydock serve`, and starting it again."""

import os
import signal
import socket
from contextlib import closing

import psutil
import pytest

from drydock.catalog.storage.local import LocalStore
from drydock.deployments.local_server import LocalServer
from support.command import drydock
from support.prefect_history import eventually
from support.serving import Api, Webhook, other_than_runs, serving

LATE = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2024-01-01T00:00:00Z"}}


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.slow
def test_it_stops_cleanly_and_after_downtime_runs_no_backlog(tmp_path, monkeypatch):
    folder = tmp_path / "demo"
    home = folder / "state"
    with serving(tmp_path, "demo", "demo", "--serve", home=home) as (process, api):
        (shown,) = api.post("/flow_runs/filter", flow_runs={"name": {"like_": "migrate"}})
        assert shown["state_type"] == "COMPLETED"  # It ran earlier, on an embedded server.
        assert api.deployment("check/demo")["schedules"] != []
        lock = LocalStore(folder / "held").try_lock()
        run = api.trigger("migrate/migrate", source="demo/old", destination="demo/held")
        eventually(lambda: "Waiting for another run" in api.logs(run))
        children = family(process)

        process.send_signal(signal.SIGTERM)

        assert process.wait(120) == 0
        assert len(children) >= 2
        assert [child for child in children if child.is_running()] == []
        assert "Traceback" not in (tmp_path / "serve.log").read_text()
        lock.release()

    monkeypatch.setenv("DRYDOCK_HOME", str(home))
    with closing(LocalServer(0, with_dashboard=False)) as server:
        api = Api(server.api_url.removesuffix("/api"), api.login)
        assert api.state(run)["type"] == "CANCELLED"
        missed = [api.trigger("nightly/demo", LATE) for _ in range(5)]

    with (folder / "drydock.toml").open("w") as settings:
        settings.write('[catalogs.demo]\npath = "new"\nconsolidate_cron = "0 0 29 2 *"\n')
        settings.write('check_cron = "off"')
    with (
        Webhook() as hook,
        serving(folder, home=home, DRYDOCK_ALERTS__WEBHOOK_URL=hook.url) as (process, api),
    ):
        eventually(lambda: api.runs("nightly/demo", "COMPLETED"))
        endings = sorted(api.ending(run)["type"] for run in missed)
        assert endings[:4] == ["CANCELLED"] * 4
        assert api.deployment("check/demo")["schedules"] == []
        assert api.deployment("check/demo")["global_concurrency_limit"] is None

        (server,) = other_than_runs(family(process))
        server.kill()

        assert process.wait(120) == 1
        assert len(hook.about("The Prefect server stopped")) == len(hook.texts) == 1


def test_a_port_in_use_and_mistaken_settings_are_refused_at_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = drydock("serve", "--port", port, code=2, cwd=tmp_path)
    assert f"Cannot listen on port {port}: Address already in use" in result.stderr

    result = drydock("serve", code=2, env=os.environ | {"DRYDOCK_SERVER__PORT": "x"})
    assert "server.port: " in result.stderr
