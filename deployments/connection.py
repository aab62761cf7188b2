"""Chooses the server that a command's flow runs on.

That is `PREFECT_API_URL` if set, else a running `drydock serve`, else an embedded server that lasts
as long as the command and whose history `drydock serve` later shows.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any
from uuid import UUID

from drydock.catalog.errors import RefusedError
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.secrets import scrub
from drydock.deployments.local_server import (
    NO_TELEMETRY,
    LocalServer,
    client_environment,
    current_ui,
    serving_url,
    start_lock,
)

if TYPE_CHECKING:
    from drydock.tasks.steps import Caller

TAG = "drydock"
"""Marks the runs and deployments that the watchdog looks after."""

RUN_ENVIRONMENT = {**NO_TELEMETRY, "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}

# A command prints its own report and errors. Prefect's log lines still reach the dashboard.
_COMMAND_ENVIRONMENT = {**RUN_ENVIRONMENT, "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}

# Nothing restarts an embedded server, so Prefect's five retries of each request would be in vain.
_RETRIES, _EMBEDDED_RETRIES = "PREFECT_CLIENT_MAX_RETRIES", "2"
_NO_SERVER = "Shards need a running Prefect server. Set PREFECT_API_URL, or start drydock serve."


@contextmanager
def connected(watcher: Steps = DIRECT, *, may_embed: bool = True) -> Iterator[Caller]:
    """Flows called inside run on the chosen server, and tell `watcher` of their progress."""
    with ExitStack() as stack:
        embedded = None
        if os.environ.get("PREFECT_API_URL"):
            stack.enter_context(given_server(_COMMAND_ENVIRONMENT))
        else:
            with start_lock():
                if (api_url := serving_url()) is None:
                    if not may_embed:
                        raise RefusedError(_NO_SERVER)
                    embedded = stack.enter_context(closing(LocalServer(0, with_dashboard=False)))
                    api_url = embedded.api_url
                environment = _COMMAND_ENVIRONMENT | client_environment(api_url)
                if embedded:
                    environment[_RETRIES] = os.environ.get(_RETRIES, _EMBEDDED_RETRIES)
                stack.enter_context(prefect_environment(environment))
                if embedded:
                    _warm_up()
                    embedded.wait_until_ready()

        from prefect import tags

        from drydock.tasks.steps import CALLER, Caller

        stack.enter_context(tags(TAG))
        caller = Caller(watcher)
        stack.callback(CALLER.reset, CALLER.set(caller))
        try:
            yield caller
        finally:
            if caller.lost_server or not send_queued():
                caller.lost_server = True
                if embedded:
                    embedded.kill()  # It may be frozen, and not dead.
                watcher.say("The Prefect server went away, so its record of this run is partial.")
            elif embedded and not _all_recorded(caller.task_runs):
                watcher.say(f"Some task runs are missing from the history. See {embedded.log}.")


def _warm_up() -> None:
    """Import, while the server starts, what every flow would otherwise import afterwards."""
    import_module("drydock.flows.job")
    import_module("pyarrow").array([])  # Arrow imports pandas on its first use.


@contextmanager
def given_server(environment: Mapping[str, str] = RUN_ENVIRONMENT) -> Iterator[None]:
    """Use the server at `PREFECT_API_URL`, or refuse at once and clearly."""
    if not (api_url := os.environ.get("PREFECT_API_URL")):
        raise RefusedError("Set PREFECT_API_URL to your Prefect server, as http://HOST:4200/api.")
    with prefect_environment({**environment, **current_ui(api_url)}):
        import httpx
        from prefect import get_client

        try:
            with get_client(sync_client=True) as client:
                client.read_flows(limit=1)
        except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise RefusedError(
                scrub(f"Cannot use the Prefect server at {api_url}: {cause}. ")
                + "Check that it is running, then PREFECT_API_URL and PREFECT_API_AUTH_STRING."
            ) from error
        yield


@contextmanager
def prefect_environment(environment: Mapping[str, str]) -> Iterator[None]:
    """Import Prefect under these variables. Its threads and child processes see them too."""
    before = {name: os.environ.get(name) for name in environment}
    os.environ.update(environment)
    _load_prefect_settings()
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        _load_prefect_settings()


def _load_prefect_settings() -> None:
    if "prefect.context" in sys.modules:
        from prefect.context import refresh_global_settings_context

        refresh_global_settings_context()
        return
    gc.disable()  # The import makes many objects and frees few; collecting only slows it.
    import prefect.flow_engine  # noqa: F401

    gc.freeze()
    gc.enable()


def send_queued() -> bool:
    """False if the server has gone. Prefect then spends seconds on each event that is queued."""
    from prefect import get_client
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    drains: list[Any] = [worker.drain_all(timeout=0) for worker in (EventsWorker, APILogWorker)]
    sending = [future for drain in drains for future in drain.not_done]
    # Asked even if nothing is queued: a worker that has given up on the server drops its queue.
    while True:
        unsent = wait(sending, timeout=2).not_done
        with get_client(sync_client=True) as client:
            if client.api_healthcheck() is not None:
                return False
        if not unsent:
            return True


def _all_recorded(task_runs: Mapping[UUID, int]) -> bool:
    from prefect import get_client

    from drydock.tasks.recording import wait_until_recorded

    with get_client(sync_client=True) as client:
        return wait_until_recorded(client, list(task_runs), sum(task_runs.values()))
