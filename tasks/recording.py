"""Waiting for the server to store task runs.

It stores them some time after it hears of them. It drops those still queued when it stops, and
those that arrive while 10,000 changes of state are queued.
"""

import time
from collections.abc import Iterable
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient

PATIENCE_SECONDS = 60


def count_finished(client: SyncPrefectClient, flow_runs: Iterable[UUID]) -> int:
    finished = {
        "flow_runs": {"id": {"any_": [str(flow_run) for flow_run in flow_runs]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}},
    }
    return int(client.request("POST", "/task_runs/count", json=finished).json())


def wait_until_recorded(client: SyncPrefectClient, flow_runs: list[UUID], expected: int) -> bool:
    """False if the server stops making progress before `expected` task runs are stored."""
    recorded, last_change = 0, time.monotonic()
    while recorded < expected:
        try:
            count = count_finished(client, flow_runs)
        except httpx.HTTPError:
            return False
        if count > recorded:
            recorded, last_change = count, time.monotonic()
        elif time.monotonic() - last_change > PATIENCE_SECONDS:
            return False
        else:
            time.sleep(0.05)
    return True
