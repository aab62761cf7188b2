"""Prefect servers on this machine. All of them share one database and password in DRYDOCK_HOME.

Nothing here imports Prefect, so a server can start while the command is still importing it.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.home import drydock_home
from drydock.deployments.server_process import HOST

START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 30

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

# By default the server writes each change of a task's state alone, at several times the cost.
_BATCHED_WRITES = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_READ_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "2",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
}

# Prefect keeps every run for ever. A database that the operator named may hold others' runs too.
_PRUNING = {
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(30 * 24 * 60 * 60),
}
_OTHER_DATABASE = ("PREFECT_SERVER_DATABASE_CONNECTION_URL", "PREFECT_API_DATABASE_CONNECTION_URL")

# One command's server keeps history and nothing else. Schedules and alerts belong to `serve`.
_EMBEDDED = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
}


def server_home() -> Path:
    home = drydock_home() / "prefect"
    with explaining_storage(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def password_file() -> Path:
    return server_home() / "password"


def start_lock() -> FileLock:
    """Held while choosing or starting a server: two must not create or upgrade the database."""
    return FileLock(server_home() / "start.lock")


def client_environment(api_url: str) -> dict[str, str]:
    """What a Prefect client needs to use one of these servers."""
    bypass = ",".join(filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), HOST]))
    return {
        "PREFECT_HOME": str(server_home()),
        "PREFECT_API_URL": api_url,
        "PREFECT_API_AUTH_STRING": _login(),
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        "no_proxy": bypass,
        **current_ui(api_url),
    }


def current_ui(api_url: str) -> dict[str, str]:
    """Prefect's own links lead to its old dashboard. Those of its cloud are left alone."""
    server = api_url.rstrip("/")
    if "PREFECT_UI_URL" in os.environ or not server.endswith("/api"):
        return {}
    return {"PREFECT_UI_URL": f"{server.removesuffix('/api')}/v2"}


def _login() -> str:
    """The `user:password` that the server asks for, made on first use under the start lock."""
    path = password_file()
    with explaining_storage(path):
        path.touch(mode=0o600)
        path.chmod(0o600)
        if not path.read_text(encoding="utf-8-sig").strip():
            path.write_text(f"drydock:{secrets.token_urlsafe(24)}\n")
        return path.read_text(encoding="utf-8-sig").strip()


class LocalServer:
    """A server in a child process. Start it, and wait for it, under the start lock."""

    def __init__(self, port: int, *, with_dashboard: bool) -> None:
        home = server_home()
        # Prefect would unpack the dashboard inside its own package, which may be read-only.
        dashboard = {"PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"), "PREFECT_UI_API_URL": "/api"}
        self.log = home / "server.log"
        pruning = {} if any(map(os.environ.get, _OTHER_DATABASE)) else _PRUNING
        inherited = {**_BATCHED_WRITES, **pruning, **os.environ}
        inherited.pop("PREFECT_API_URL", None)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "drydock.deployments.server_process", str(port)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                env={
                    **inherited,
                    **NO_TELEMETRY,
                    **(dashboard if with_dashboard else _EMBEDDED),
                    "PREFECT_HOME": str(home),
                    "PREFECT_SERVER_API_AUTH_STRING": _login(),
                },
                start_new_session=True,  # Ctrl-C must leave it up to record the run's end.
            )
        assert self._process.stdout is not None
        answer = self._process.stdout.readline().decode().strip()
        if not answer.isdigit():
            self.close()
            raise RefusedError(
                f"Cannot listen on port {port}: {answer or f'see {self.log}'}. "
                "Choose another with --port."
            )
        self.api_url = f"http://{HOST}:{answer}/api"

    def wait_until_ready(self) -> None:
        import httpx

        try:  # The port is already bound, so this waits in its queue.
            httpx.get(
                f"{self.api_url}/health", timeout=START_TIMEOUT_SECONDS, trust_env=False
            ).raise_for_status()
        except httpx.HTTPError as error:
            raise RefusedError(
                f"The Prefect server did not start. The cause is at the end of {self.log}. If its "
                f"database is damaged, move {self.log.parent} aside: it holds only run history."
            ) from error

    def is_running(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        try:
            self._process.communicate(timeout=STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            self._process.communicate()


def serving_url() -> str | None:
    """The API of the `drydock serve` that is running, if any. Call it under the start lock."""
    try:
        with _serve_lock():
            return None
    except Timeout:
        return _address_file().read_text()


@contextmanager
def announcing(api_url: str) -> Iterator[None]:
    """Send commands to `api_url`. The lock, unlike the file, ends with a killed process."""
    with _serve_lock():
        _address_file().write_text(api_url)
        yield


def _serve_lock() -> FileLock:
    return FileLock(server_home() / "serve.lock", timeout=0)


def _address_file() -> Path:
    return server_home() / "address"
