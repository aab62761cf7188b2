"""The two ways for a command to run a job. Both show its progress."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drydock.catalog.steps import Steps
    from drydock.tasks.steps import Caller

_callers: list[Caller] = []


@contextmanager
def progress() -> Iterator[Steps]:
    """Steps for a dry run or a read-only job, which need no Prefect."""
    from drydock.cli.progress import ProgressBar

    with closing(ProgressBar()) as bar:
        yield bar


@contextmanager
def flow_server(shards: int = 1) -> Iterator[None]:
    """Import and call a flow inside this, and it runs on the chosen Prefect server."""
    from drydock.deployments.connection import connected

    with progress() as bar, connected(bar, may_embed=shards == 1) as caller:
        _callers.append(caller)
        yield


def lost_server() -> bool:
    return any(caller.lost_server for caller in _callers)
