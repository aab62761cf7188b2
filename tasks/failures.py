"""From an exception to the state that an operator reads on the dashboard."""

import traceback
from typing import Any

from prefect import get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Failed

from drydock.catalog.errors import DrydockError
from drydock.catalog.storage.secrets import scrub


def failed_state(error: Exception, name: str = "Failed") -> State[Any]:
    """Return this rather than raise: Prefect would store the exception's text unscrubbed."""
    if isinstance(error, DrydockError):
        message = str(error)
    else:
        get_run_logger().error("%s", scrub("".join(traceback.format_exception(error))))
        message = (
            f"Unexpected {type(error).__name__}: {error}. "
            "Run the job again; if this repeats, report it with the traceback in this run's log."
        )
    return Failed(name=name, message=scrub(message), data=error)
