"""`drydock status`: the health of each catalog in the settings. It needs no server."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import datetime
from functools import partial
from multiprocessing import get_context
from zoneinfo import ZoneInfo

from cronsim import CronSim

from drydock.catalog.engine.outcomes import CHECK, NIGHTLY, PROMOTE, SYNC
from drydock.catalog.formats.instants import SECOND, parse_duration
from drydock.catalog.health.judging import Address, Expectations, Schedule, health_of
from drydock.catalog.health.report import CatalogHealth, StatusReport
from drydock.flows.settings import OFF, Settings

# About what it takes to start a process that can help.
SECONDS_ALONE = 0.5


def status(settings: Settings, now: int | None = None) -> StatusReport:
    now = now or time.time_ns()
    examine = partial(health_of, now=now)
    wanted = [expectations(settings, name) for name in settings.catalogs]
    remote = [it for it in wanted if "://" in it.catalog.location]
    with ThreadPoolExecutor() as threads:
        coming = threads.map(examine, remote)
        found = [*_on_disks(examine, [it for it in wanted if it not in remote]), *coming]
    by_name = {health.name: health for health in found}
    return StatusReport(at=now, catalogs=[by_name[name] for name in settings.catalogs])


def _on_disks(
    examine: Callable[[Expectations], CatalogHealth], left: list[Expectations]
) -> Iterator[CatalogHealth]:
    """Listing a disk is all work in Python, so large catalogs need processes, and not threads."""
    until = time.thread_time() + SECONDS_ALONE
    while left and (time.thread_time() < until or len(left) < 3):
        yield examine(left.pop())
    if left:
        workers = min(len(left), os.cpu_count() or 1)
        # A listing is many objects and no cycles, on which collecting spends a quarter of the time.
        with ProcessPoolExecutor(workers, get_context("spawn"), gc.disable) as processes:
            yield from processes.map(examine, left)


def expectations(settings: Settings, name: str) -> Expectations:
    catalog = settings.catalogs[name]

    def address(location: str, profile: str | None) -> Address:
        return Address(location, settings.storage_options(profile) if profile else None)

    own = address(catalog.path, catalog.profile)
    crons = {
        NIGHTLY: catalog.consolidate_cron,
        PROMOTE: catalog.promote_cron if catalog.staging else OFF,
        CHECK: catalog.check_cron,
        SYNC: catalog.backup_cron if catalog.backup else OFF,
    }
    return Expectations(
        name,
        own,
        staging=[
            own
            if root == catalog.path and not catalog.staging_profile
            else address(root, catalog.staging_profile)
            for root in dict.fromkeys(catalog.staging)
        ],
        environments=catalog.environments,
        backup=address(catalog.backup, catalog.backup_profile) if catalog.backup else None,
        schedules={
            job: Schedule(f"{cron} {catalog.timezone}", partial(_next_due, cron, catalog.timezone))
            for job, cron in crons.items()
            if cron != OFF
        },
        deadline=parse_duration(settings.alerts.nightly_deadline),
        stale_after=None if catalog.stale_after == OFF else parse_duration(catalog.stale_after),
        ended=catalog.ended,
        strict=catalog.strict,
    )


def _next_due(cron: str, timezone: str, after: int) -> int:
    start = datetime.fromtimestamp(after // SECOND, ZoneInfo(timezone))
    return int(next(CronSim(cron, start)).timestamp()) * SECOND
