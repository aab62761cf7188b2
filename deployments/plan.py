"""The deployments that the settings call for, as data. `serve` and `deploy` both register these."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from drydock.deployments.connection import RUN_ENVIRONMENT, TAG
from drydock.flows.settings import OFF, CatalogSettings, Settings


@dataclass(frozen=True)
class Deployment:
    entrypoint: str
    """The flow's module path, so that a worker needs the installed package and no checkout."""

    name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    cron: str = OFF
    timezone: str = "UTC"

    @property
    def schedules(self) -> list[dict[str, str]]:
        return [] if self.cron == OFF else [{"cron": self.cron, "timezone": self.timezone}]

    @property
    def concurrency_limit(self) -> dict[str, Any] | None:
        """One scheduled run does the work of all that are due, so the others are cancelled."""
        return {"limit": 1, "collision_strategy": "CANCEL_NEW"} if self.schedules else None


def plan_deployments(settings: Settings, shards: int = 1) -> list[Deployment]:
    split = {"shards": shards} if shards > 1 else {}
    planned = [
        Deployment("drydock.flows.migrate.migrate_flow", "migrate", split),
        Deployment("drydock.flows.migrate.verify_flow", "verify"),
        Deployment("drydock.flows.shards.shard_flow", "shard"),
    ]
    for name, catalog in settings.catalogs.items():
        planned += _for_catalog(name, catalog, split)
    return planned


def _for_catalog(
    name: str, catalog: CatalogSettings, split: dict[str, int]
) -> Iterator[Deployment]:
    def scheduled(flow: str, name: str, cron: str, **parameters: Any) -> Deployment:
        given = {"catalog": catalog.path, "profile": catalog.profile, **parameters}
        given = {key: value for key, value in given.items() if value is not None}
        return Deployment(f"drydock.flows.{flow}", name, given, cron, catalog.timezone)

    yield scheduled(
        "nightly.nightly_flow",
        name,
        catalog.consolidate_cron,
        period=catalog.period,
        max_gap=catalog.max_gap,
        retention=catalog.retention,
        **split,
    )
    yield scheduled(
        "check.check_flow",
        name,
        catalog.check_cron,
        strict=catalog.strict or None,
        thresholds=catalog.thresholds or None,
    )
    if catalog.backup:
        yield scheduled(
            "sync.sync_flow",
            name,
            catalog.backup_cron,
            catalog=None,
            profile=None,
            source=catalog.path,
            source_profile=catalog.profile,
            destination=catalog.backup,
            target_profile=catalog.backup_profile,
            mirror=catalog.backup_mirror,
        )
    for number, root in enumerate(catalog.staging, start=1):
        yield scheduled(
            "promote.promote_flow",
            name if number == 1 else f"{name}.{number}",
            catalog.promote_cron,
            staging=root,
            staging_profile=catalog.staging_profile,
            environments=catalog.environments,
            allow_absent=True,
        )


def job_variables() -> dict[str, Any]:
    """Stored on the server, so nothing secret."""
    return {"env": dict(RUN_ENVIRONMENT)}


def as_prefect_yaml(planned: list[Deployment], pool: str) -> str:
    """A file for `prefect deploy --all`."""
    work_pool = {"name": pool, "job_variables": job_variables()}
    entries = [
        {
            "name": deployment.name,
            "entrypoint": deployment.entrypoint,
            "parameters": deployment.parameters,
            "schedules": deployment.schedules,
            "concurrency_limit": deployment.concurrency_limit,
            "tags": [TAG],
            "work_pool": work_pool,
        }
        for deployment in planned
    ]
    # With no pull step, Prefect would make one that clones or enters the current directory.
    stay = {"prefect.deployments.steps.set_working_directory": {"directory": "."}}
    document = {"name": "drydock", "pull": [stay], "deployments": entries}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
