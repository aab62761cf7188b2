"""From an exception to the state that an operator reads on the dashboard."""

import logging
import traceback
from collections.abc import Callable
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Failed

from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.storage.secrets import scrub
from drydock.tasks.text import printable_lines


def _is_unexplained(record: logging.LogRecord) -> bool:
    return not (record.exc_info and hasattr(record.exc_info[1], "explained_to_prefect"))


# A deployment's process logs the failed run's exception once more, unscrubbed, as it exits.
logging.getLogger("prefect.flow_runs").addFilter(_is_unexplained)


def for_server(text: str) -> str:
    return printable_lines(scrub(text))


def server_fault(error: httpx.HTTPError) -> str:
    """The cause alone: httpx goes on with a link to what the status means."""
    return for_server(str(error).partition("\n")[0].partition(" - Response:")[0])


def refused_by_server(error: httpx.HTTPError) -> RefusedError:
    return RefusedError(
        f"The Prefect server failed before the job began ({server_fault(error)}). Run again."
    )


def failed_state(
    error: Exception, name: str = "Failed", reword: Callable[[str], str] = str
) -> State[Any]:
    """Return this rather than raise: Prefect would store the exception's text unscrubbed."""
    error.explained_to_prefect = True  # type: ignore[attr-defined]
    if isinstance(error, DrydockError):
        message = str(error)
    else:
        get_run_logger().error("%s", for_server("".join(traceback.format_exception(error))))
        message = (
            f"Unexpected {type(error).__name__}: {error}. "
            "Run the job again; if this repeats, report it with the traceback in this run's log."
        )
    return Failed(name=name, message=for_server(reword(message)), data=error)
