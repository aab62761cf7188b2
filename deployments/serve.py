"""`drydock serve`: a server with its dashboard, a runner for the deployments, and the alerts."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

import httpx

from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.home import drydock_home
from drydock.catalog.storage.secrets import scrub
from drydock.deployments.connection import (
    RUN_ENVIRONMENT,
    given_server,
    prefect_environment,
    send_queued,
)
from drydock.deployments.local_server import (
    LocalServer,
    announcing,
    client_environment,
    password_file,
    serving_url,
    start_lock,
)
from drydock.deployments.plan import plan_deployments
from drydock.flows.settings import FILE_VARIABLE, Settings, load_settings, settings_file

if TYPE_CHECKING:
    from prefect.runner import Runner

SECONDS_BETWEEN_POLLS = 3


def serve(config: Path | None, port: int | None, say: Callable[[str], None]) -> None:
    """Returns after SIGTERM or Ctrl-C, leaving no process behind."""
    settings = load_settings(config)
    environment = dict(RUN_ENVIRONMENT)
    if (file := settings_file(config)).is_file():
        environment[FILE_VARIABLE] = str(file)
    with ExitStack() as stack:
        server = None
        if os.environ.get("PREFECT_API_URL"):
            stack.enter_context(given_server(environment))
        else:
            port = settings.server.port if port is None else port
            server = stack.enter_context(_own_server(port, environment))
        runner = _runner(settings, own_server=server is not None)
        stack.enter_context(watching(settings))
        asyncio.run(_run(runner, server, lambda: say(_greeting(settings, server))))
        if server and not server.is_running():
            message = f"The Prefect server stopped. See {server.log}, then start it again."
            if settings.alerts.webhook_url:
                from drydock.deployments.alerts import send_alert

                send_alert(settings.alerts.webhook_url, message)
            raise DrydockError(message)


@contextmanager
def _own_server(port: int, environment: dict[str, str]) -> Iterator[LocalServer]:
    with ExitStack() as stack:
        with start_lock():
            if running := serving_url():
                raise RefusedError(
                    f"drydock serve is already running for {drydock_home()}, at "
                    f"{running.removesuffix('/api')}. Stop it first, or set another DRYDOCK_HOME."
                )
            server = stack.enter_context(closing(LocalServer(port, with_dashboard=True)))
            environment |= client_environment(server.api_url)
            stack.enter_context(prefect_environment(environment))
            server.wait_until_ready()
            stack.enter_context(announcing(server.api_url))
        try:
            yield server
        finally:
            if server.is_running():
                send_queued()


def _runner(settings: Settings, own_server: bool) -> Runner:
    from prefect import get_client
    from prefect.runner import Runner

    from drydock.deployments.register import for_prefect, left_over

    # With a limit, runs that wait for one catalog's lock would hold up every other catalog.
    runner = Runner(
        "drydock",
        limit=None,
        pause_on_shutdown=False,
        query_seconds=SECONDS_BETWEEN_POLLS,
        prefetch_seconds=0,
    )
    served = {
        cast(UUID, runner.add_deployment(for_prefect(deployment)))
        for deployment in plan_deployments(settings)
    }
    if own_server:  # On a shared server, the others may be somebody else's.
        with get_client(sync_client=True) as client:
            for deployment in left_over(client, served):
                if deployment.work_pool_name is None:
                    client.delete_deployment(deployment.id)
    return runner


@contextmanager
def watching(settings: Settings, *, settling: bool = True) -> Iterator[None]:
    from drydock.deployments.monitor import Monitor
    from drydock.deployments.settling import keep_settled
    from drydock.deployments.watchdog import keep_watch

    stop, monitor = threading.Event(), Monitor(settings)
    with suppress(httpx.HTTPError):  # Each look publishes it again.
        monitor.publish()
    duties: list[tuple[Any, ...]] = [(keep_watch, settings)]
    duties += ((monitor.keep_looking, name) for name in settings.catalogs)
    duties += ((keep_settled, settings, name) for name in settings.catalogs if settling)
    threads = [threading.Thread(target=copy_context().run, args=(*it, stop)) for it in duties]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


async def _run(runner: Runner, server: LocalServer | None, greet: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    if runner.started:
        greet()
    while not running.done():
        if server and not server.is_running() and runner.started:
            await runner.astop()
        await asyncio.wait([running], timeout=1)
    running.result()


def _greeting(settings: Settings, server: LocalServer | None) -> str:
    from prefect.settings import get_current_settings

    from drydock.deployments.monitor import status_link

    lines = [f"Dashboard: {scrub(get_current_settings().ui_url or '')}"]
    lines.append(f"Status:    {status_link()}")
    if server:
        lines.append(f"Password:  the whole line in {password_file()}")
    scheduled = ", ".join(settings.catalogs) or "none (see drydock settings --example)"
    lines.append(f"Catalogs:  {scheduled}")
    if settings.alerts.webhook_url is None:
        lines.append("Alerts:    off (set DRYDOCK_ALERTS__WEBHOOK_URL)")
    return "\n".join([*lines, "Serving. Stop with Ctrl-C."])
