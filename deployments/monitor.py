"""Keeps the status table on the dashboard, and tells when a catalog's health changes.

What has been told is noted on the server, so a restart neither repeats nor misses an alert.
"""

import logging
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.variables import Variable

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import refuse_snapshot
from drydock.catalog.engine.outcomes import NIGHTLY, ROUTINE_JOBS, note_schedules
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.health.judging import OVERDUE, Expectations, health_of
from drydock.catalog.health.report import CatalogHealth, Problem, StatusReport
from drydock.catalog.storage.secrets import scrub
from drydock.deployments.alerts import send_alert
from drydock.deployments.status import expectations
from drydock.deployments.watchdog import announces, overdue_marker
from drydock.flows.artifacts import as_markdown
from drydock.flows.settings import OFF, Settings
from drydock.tasks.text import printable_lines

KEY = "status"
SECONDS_BETWEEN_LOOKS, SECONDS_TO_CONFIRM = 10, 5
# A look lists the whole catalog, which takes a share of the machine and on a cloud costs money.
REST_FOR_EACH_SECOND, LONGEST_REST = 30, 900
REMOTE_REST = 300

logger = logging.getLogger(__name__)


def status_link() -> str:
    """By its key. The artifact's own page fails in Prefect's UI when a login leads to it."""
    return scrub(f"{get_current_settings().ui_url or ''}/artifacts/key/{KEY}")


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._found: dict[str, CatalogHealth] = {}
        self._publishing = threading.Lock()
        self._published = ""

    def keep_looking(self, name: str, stop: threading.Event) -> None:
        """Look after one catalog, so that no other can hold it up."""
        while not stop.is_set():
            rest: float = SECONDS_BETWEEN_LOOKS
            try:
                rest = self.look(name, time.time_ns())
            except httpx.HTTPError:  # The watchdog tells of a server that has gone.
                pass
            except Exception:  # The watch must outlast whatever one look trips over.
                logger.exception("The status of %s was not updated, and will be tried again.", name)
            stop.wait(rest)

    def look(self, name: str, now: int) -> float:
        """Returns the seconds until the next. A change is told once two looks agree on it."""
        expected, started = expectations(self._settings, name), time.monotonic()
        _note_schedules(expected)
        health, before = health_of(expected, now), self._found.get(name)
        rest = min((time.monotonic() - started) * REST_FOR_EACH_SECOND, LONGEST_REST)
        self._found[name] = health
        self.publish()
        if before is None or before.healthy != health.healthy:
            return SECONDS_TO_CONFIRM
        if not self._tell(health):
            return max(rest, SECONDS_BETWEEN_LOOKS)
        return max(rest, REMOTE_REST if "://" in health.path else SECONDS_BETWEEN_LOOKS)

    def publish(self) -> None:
        with self._publishing, get_client(sync_client=True) as client:
            names = self._settings.catalogs
            found = [self._found[name] for name in names if name in self._found]
            report = StatusReport(
                at=min((health.at for health in found), default=time.time_ns()),
                catalogs=found,
                notices=[f"{it} has not been read yet." for it in names if it not in self._found],
            )
            if (text := as_markdown(report)) == self._published:
                return
            ours = ArtifactFilter(key=ArtifactFilterKey(any_=[KEY]))
            if existing := client.read_artifacts(artifact_filter=ours, limit=1):
                # The client's own method would also put each version in the event feed.
                place = {"id": existing[0].id}
                client.request("PATCH", "/artifacts/{id}", path_params=place, json={"data": text})
            else:
                about = "The health of each catalog. Open its one entry for the current table."
                new = ArtifactCreate(key=KEY, type="markdown", data=text, description=about)
                client.create_artifact(new)
            self._published = text

    def _tell(self, health: CatalogHealth) -> bool:
        """Whether the operator knows."""
        url, marker = self._settings.alerts.webhook_url, f"drydock-unhealthy-{health.name}"
        if url is None or Variable.get(marker, False) == (not health.healthy):
            return True
        untold = [it.message for it in health.problems if not _watchdog_tells(health.name, it)]
        text = "\n".join([f"Unhealthy: {health.name}", *untold])
        if health.healthy:
            text = f"Recovered: {health.name} is healthy again."
        if (untold or health.healthy) and not send_alert(url, printable_lines(text), status_link()):
            return False
        Variable.set(marker, not health.healthy, overwrite=True)
        return True


def _watchdog_tells(name: str, problem: Problem) -> bool:
    if problem.flow_run:
        with suppress(ObjectNotFound), get_client(sync_client=True) as client:
            return announces(client.read_flow_run(UUID(problem.flow_run)), datetime.now(UTC))
    elif (problem.kind, problem.job) == (OVERDUE, NIGHTLY) and problem.since:
        told = Variable.get(overdue_marker(name))
        since = problem.since // SECOND
        return isinstance(told, str) and datetime.fromisoformat(told).timestamp() >= since
    return False


def _note_schedules(expected: Expectations) -> None:
    texts = {job: it.text for job, it in expected.schedules.items()}
    with suppress(DrydockError):  # The look reports a catalog that cannot be reached.
        require_catalog(store := expected.catalog.open())
        refuse_snapshot(store)
        note_schedules(store, dict.fromkeys(ROUTINE_JOBS, OFF) | texts)
