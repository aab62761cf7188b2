"""Putting the planned deployments on a server."""

from collections.abc import Collection
from pkgutil import resolve_name
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from drydock.catalog.errors import RefusedError
from drydock.deployments.connection import TAG
from drydock.deployments.plan import Deployment, job_variables


def for_prefect(deployment: Deployment, pool: str | None = None) -> RunnerDeployment:
    flow: Flow[..., Any] = resolve_name(deployment.entrypoint)
    limit = deployment.concurrency_limit
    built = flow.to_deployment(
        deployment.name,
        parameters=deployment.parameters,
        schedules=[Cron(it["cron"], timezone=it["timezone"]) for it in deployment.schedules],
        concurrency_limit=ConcurrencyLimitConfig(**limit) if limit else None,
        tags=[TAG],
        work_pool_name=pool,
        job_variables=job_variables() if pool else None,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return cast(RunnerDeployment, built)


def deploy(planned: list[Deployment], pool: str) -> tuple[list[str], list[str]]:
    """Returns the names of those registered, and of those paused for being no longer planned."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise RefusedError(
                f"The server has no work pool named {pool!r}. "
                "Make one with: prefect work-pool create --type process NAME"
            ) from None
        built = [for_prefect(deployment, pool) for deployment in planned]
        registered = {cast(UUID, deployment.apply()) for deployment in built}
        paused = []
        for left in left_over(client, registered):
            if left.work_pool_name == pool and not left.paused:
                client.pause_deployment(left.id)
                paused.append(f"{client.read_flow(left.flow_id).name}/{left.name}")
    return [deployment.full_name for deployment in built], paused


def left_over(client: SyncPrefectClient, current: Collection[UUID]) -> list[DeploymentResponse]:
    """Drydock's deployments from earlier settings."""
    ours = DeploymentFilter(tags=DeploymentFilterTags(all_=[TAG]))
    return [it for it in client.read_deployments(deployment_filter=ours) if it.id not in current]
