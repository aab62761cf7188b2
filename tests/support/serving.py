"""A real `drydock serve`, its API, and a webhook for it to call."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil

from support.prefect_history import eventually

DRYDOCK = [sys.executable, "-m", "drydock.cli.main"]


class Api:
    def __init__(self, url, login):
        self.url, self.login = url, login
        self.http = httpx.Client(
            base_url=f"{url}/api", auth=tuple(login.split(":")), timeout=120, trust_env=False
        )

    def send(self, method, path, body=None):
        return self.http.request(method, path, json=body).raise_for_status()

    def get(self, path):
        return self.send("GET", path).json()

    def post(self, path, **body):
        return self.send("POST", path, body).json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")

    def trigger(self, deployment, state=None, **parameters):
        path = f"/deployments/{self.deployment(deployment)['id']}/create_flow_run"
        return self.post(path, parameters=parameters, state=state)["id"]

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def ending(self, run):
        ends = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}
        return eventually(lambda: (state := self.state(run))["type"] in ends and state)

    def runs(self, deployment, *types):
        return self.post(
            "/flow_runs/filter",
            deployments={"id": {"any_": [self.deployment(deployment)["id"]]}},
            flow_runs={"state": {"type": {"any_": types}}},
        )

    def of_run(self, collection, run):
        return self.post(f"/{collection}/filter", flow_runs={"id": {"any_": [run]}})

    def logs(self, run):
        logs = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
        return "\n".join(log["message"] for log in logs)


@contextmanager
def serving(folder, *command, home=None, **variables):
    """Yields the process and its `Api`. Its output goes to `folder`/serve.log."""
    log, home = folder / "serve.log", home or folder / "home"
    environment = {**os.environ, "DRYDOCK_HOME": str(home), **variables}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*DRYDOCK, *(command or ["serve"]), "--port", "0"],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
        )
    try:
        eventually(lambda: "Serving." in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        url = log.read_text().partition("Dashboard: ")[2].split()[0].removesuffix("/v2")
        yield process, Api(url, (home / "prefect" / "password").read_text().strip())
    finally:
        process.terminate()
        process.wait(120)


def other_than_runs(processes):
    """Flow runs may end at any moment, and a process that is ending has no command line."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if (command := process.cmdline()) and "prefect.engine" not in command:
                yield process


class Webhook(ThreadingHTTPServer):
    """Keeps the text of each call that it accepts."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.url = f"http://127.0.0.1:{self.server_port}/services/planted-webhook-token"
        self.texts, self.status = [], 200
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def about(self, words):
        return [text for text in self.texts if words in text]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        if status == 200:
            self.server.texts.append(body["text"])
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
