"""The Prefect server's own process: `python -m drydock.deployments.server_process PORT`.

It prints the port that it bound, and stops when its standard input closes. So it never outlives
the process that started it, however that one ends.
"""

import gc
import inspect
import os
import socket
import sys
import threading
from typing import Any

HOST = "127.0.0.1"
ROUTINE_EVENTS = {f"prefect.task-run.{state}" for state in ("Pending", "Running", "Completed")}
BUSY_ROUTERS = ("flows", "flow_runs", "task_runs", "logs", "events", "artifacts", "admin")


def main(port: int) -> None:
    try:
        listener = listen(port)
    except OSError as error:
        print(error.strerror, flush=True)
        return
    port = listener.getsockname()[1]
    print(port, flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.setdefault(
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS", f"http://{HOST}:{port},http://localhost:{port}"
    )

    gc.disable()  # Start-up makes millions of objects and frees almost none.
    import uvicorn
    from prefect.server.api.server import create_app

    patch_prefect()
    app = create_app()
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=5)
    )

    def stop_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    server.run([listener])
    os._exit(0)  # Everything is stored; tearing down the interpreter would take another second.


def listen(port: int) -> socket.socket:
    listener = socket.create_server((HOST, port))
    # asyncio sets this only on sockets of its own. Without it, most replies wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def patch_prefect() -> None:
    """The server works without these, only more slowly and less well under load."""
    for patch in (_skip_routine_events, _queue_sqlite_writers, _put_busy_routes_first):
        try:
            patch()
        except Exception as error:
            print(f"{patch.__name__} does not fit this Prefect: {error!r}", file=sys.stderr)


def _skip_routine_events() -> None:
    """Keep task runs that go well out of the event feed. Their states are stored separately.

    Prefect has no setting for this. They would take most of the server's time and disk, and in a
    large job crowd the heartbeats out of its queue.
    """
    from prefect.server.events.services import event_persister

    write_events = vars(event_persister)["write_events"]
    if list(inspect.signature(write_events).parameters) != ["session", "events"]:
        raise TypeError("write_events takes other arguments")

    async def write_notable(session: Any, events: list[Any]) -> None:
        await write_events(session, [it for it in events if it.event not in ROUTINE_EVENTS])

    vars(event_persister)["write_events"] = write_notable


def _queue_sqlite_writers() -> None:
    """Have each transaction take SQLite's write lock as it begins, so that it waits its turn.

    Prefect defers the lock. A transaction that has already read cannot wait for it, so a request
    to create a run is answered with 503 whenever anything else is writing.
    """
    from sqlalchemy import Engine, event

    def begin_immediately(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
        return "BEGIN IMMEDIATE" if statement == "BEGIN DEFERRED" else statement, parameters

    event.listen(Engine, "before_cursor_execute", begin_immediately, named=True, retval=True)


def _put_busy_routes_first() -> None:
    """FastAPI builds each route when a request first passes it, and a run needs few of them."""
    from prefect.server import api

    busy = [getattr(api, name).router for name in BUSY_ROUTERS]
    routers = vars(api.server)["API_ROUTERS"]
    vars(api.server)["API_ROUTERS"] = (*busy, *(it for it in routers if it not in busy))


if __name__ == "__main__":
    main(int(sys.argv[1]))
