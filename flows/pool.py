"""Shards as child runs of the `shard/shard` deployment."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from drydock.catalog.engine.shards import Pool
from drydock.catalog.errors import RefusedError
from drydock.catalog.journal.permits import Permit
from drydock.catalog.steps import Steps
from drydock.flows.profiles import is_from_command_line
from drydock.tasks.failures import refused_by_server, server_fault
from drydock.tasks.liveness import Liveness

DEPLOYMENT = "shard/shard"
SECONDS_BEFORE_NOTING_NO_WORKER = 60
_NO_DEPLOYMENT = "This Prefect server has no deployment to run shards. Run drydock deploy first."


def pool_for(shards: int, steps: Steps, **profiles: str | None) -> Pool | None:
    """None for one shard. `profiles` are passed on to `shard_flow`."""
    if shards < 1:
        raise RefusedError("--shards must be at least 1.")
    return None if shards == 1 else WorkPool(shards, steps, profiles)


class WorkPool(Pool):
    def __init__(self, shards: int, steps: Steps, profiles: dict[str, str | None]) -> None:
        if any(map(is_from_command_line, profiles.values())):
            raise RefusedError(
                "Storage options on the command line cannot reach the workers. Put them in a "
                "profile in every machine's settings, and give @PROFILE in their place."
            )
        self.shards = shards
        self._steps = steps
        self._profiles = profiles
        self._client = get_client(sync_client=True)
        self._runs: dict[str, _Child] = {}
        self._not_started: dict[str, str] = {}
        try:
            self._client.read_deployment_by_name(DEPLOYMENT)
        except ObjectNotFound:
            raise RefusedError(_NO_DEPLOYMENT) from None
        except httpx.HTTPError as error:
            raise refused_by_server(error) from error

    def start(self, permit: Permit, title: str) -> None:
        parameters = {"catalog": permit.store.uri, "permit": permit.name, "title": title}
        try:
            run = run_deployment(DEPLOYMENT, parameters=parameters | self._profiles, timeout=0)
        except ObjectNotFound:
            self._not_started[permit.name] = _NO_DEPLOYMENT
        except httpx.HTTPError as error:
            # If only the reply was lost, the run that it made finds its permit withdrawn.
            cause = f"The Prefect server failed to start it ({server_fault(error)})."
            self._not_started[permit.name] = cause
        else:
            self._runs[permit.name] = _Child(cast(FlowRun, run), title, Liveness(self._client))

    def ended(self, permit: Permit) -> str | None:
        if permit.name in self._not_started:
            return self._not_started[permit.name]
        child = self._runs[permit.name]
        try:
            child.run = self._client.read_flow_run(child.run.id)
            child.liveness.crash_silent([child.run])
        except ObjectNotFound:
            return "Its run was deleted."
        except httpx.HTTPError:  # The shard works on without the server.
            child.liveness = Liveness(self._client)
        state = child.run.state
        if state and state.is_scheduled() and time.monotonic() > child.expected_by:
            child.expected_by = math.inf
            self._steps.say(f"No worker has taken shard {child.title}. Is one running, and free?")
        return f"{state.name}: {state.message}" if state and state.is_final() else None

    def give_up(self, permit: Permit) -> None:
        if permit.name in self._not_started:
            return
        run = self._runs[permit.name].run
        if not (run.state and run.state.is_final()):
            with suppress(httpx.HTTPError, ObjectNotFound):
                lost = "This shard's process went away. See its parent run."
                self._client.set_flow_run_state(run.id, Crashed(message=lost))


@dataclass
class _Child:
    run: FlowRun
    title: str
    liveness: Liveness
    expected_by: float = field(
        default_factory=lambda: time.monotonic() + SECONDS_BEFORE_NOTING_NO_WORKER
    )
