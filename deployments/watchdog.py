"""Watches Drydock's runs on a server: marks dead ones Crashed, and raises the alerts.

What has been announced is noted on the server, so a restart neither repeats nor misses an alert.
"""

import logging
import threading
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
from cronsim import CronSim
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed
from prefect.utilities.urls import url_for
from prefect.variables import Variable

from drydock.catalog.formats.instants import parse_duration
from drydock.deployments.alerts import send_alert
from drydock.deployments.connection import TAG
from drydock.flows.settings import OFF, CatalogSettings, Settings
from drydock.tasks.liveness import AFTER_A_CRASH, Liveness

SECONDS_BETWEEN_LOOKS = 10
ANNOUNCED = "drydock.announced"
ALARMING = ["Failed", "Crashed"]
TOO_OLD_TO_ANNOUNCE = timedelta(days=1)
QUIET_AFTER_SAME_ALERT = timedelta(hours=1)

logger = logging.getLogger(__name__)


def keep_watch(settings: Settings, stop: threading.Event) -> None:
    with get_client(sync_client=True) as client:
        watchdog = Watchdog(client, settings)
        while not stop.is_set():
            try:
                watchdog.look(datetime.now(UTC))
            except Exception:  # The watch must outlast whatever one look trips over.
                logger.exception("The watchdog failed to look, and will try again.")
            stop.wait(SECONDS_BETWEEN_LOOKS)


def announces(run: FlowRun, now: datetime) -> bool:
    """Whether a run that has met a failure has had its alert, or is about to."""
    if ANNOUNCED in run.labels or run.state is None:
        return ANNOUNCED in run.labels
    watched = TAG in run.tags and run.parent_task_run_id is None
    recent = run.state.name in ALARMING and now - run.state.timestamp <= TOO_OLD_TO_ANNOUNCE
    return watched and (recent or not run.state.is_final())


def overdue_marker(name: str) -> str:
    """The variable that holds when the last nightly run that was announced as overdue was due."""
    return f"drydock-overdue-{name}"


class Watchdog:
    def __init__(self, client: SyncPrefectClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._liveness = Liveness(client)
        self._sent: dict[str, datetime] = {}
        self._server_lost: datetime | None = None

    def look(self, now: datetime) -> None:
        try:
            self._look(now)
            self._server_lost = None
        except httpx.HTTPError as error:
            self._without_server(now, error)

    def _look(self, now: datetime) -> None:
        self._liveness.crash_silent(self._runs(state={"type": {"any_": ["RUNNING", "PENDING"]}}))
        # A child run's fate is its parent's to report.
        for run in self._runs(
            state={"name": {"any_": ALARMING}}, parent_task_run_id={"is_null_": True}
        ):
            self._announce_failure(run, now)
        for name, catalog in self._settings.catalogs.items():
            if catalog.consolidate_cron != OFF:
                self._announce_if_overdue(name, catalog, now)

    def _announce_failure(self, run: FlowRun, now: datetime) -> None:
        state = run.state
        if state is None or now - state.timestamp > TOO_OLD_TO_ANNOUNCE:
            return
        message = state.message or ""
        if state.is_crashed() and AFTER_A_CRASH not in message:
            message = f"{message} {AFTER_A_CRASH}".strip()
            self._client.set_flow_run_state(run.id, Crashed(message=message), force=True)
        attempt = str(run.run_count)  # A run that is retried from the dashboard can fail again.
        if run.labels.get(ANNOUNCED) == attempt:
            return
        if self._alert(f"{state.name}: {run.name}\n{message}", now, url_for(run)):
            self._client.update_flow_run_labels(run.id, {ANNOUNCED: attempt})

    def _announce_if_overdue(self, name: str, catalog: CatalogSettings, now: datetime) -> None:
        try:
            deployment = self._client.read_deployment_by_name(f"nightly/{name}")
        except ObjectNotFound:
            return
        deadline = self._settings.alerts.nightly_deadline
        cutoff = now - timedelta(microseconds=parse_duration(deadline) // 1000)
        local_cutoff = cutoff.astimezone(ZoneInfo(catalog.timezone))
        due = next(CronSim(catalog.consolidate_cron, local_cutoff, reverse=True))
        if deployment.created is None or due < deployment.created:
            return
        marker = overdue_marker(name)
        if self._succeeded_since(deployment.id, due) or Variable.get(marker) == due.isoformat():
            return
        text = (
            f"Overdue: the nightly run of {name} was due at {due:%Y-%m-%d %H:%M %Z} and has not "
            f"succeeded within {deadline}. See whether it failed, is paused, or is waiting for a "
            "worker or for the catalog's lock."
        )
        if self._alert(text, now, url_for(deployment)):
            Variable.set(marker, due.isoformat(), overwrite=True)

    def _succeeded_since(self, deployment: UUID, due: datetime) -> bool:
        return bool(
            self._runs(
                deployment_id={"any_": [deployment]},
                state={"type": {"any_": ["COMPLETED"]}},
                end_time={"after_": due},
            )
        )

    def _without_server(self, now: datetime, error: httpx.HTTPError) -> None:
        self._liveness = Liveness(self._client)
        self._server_lost = self._server_lost or now
        logger.warning("Cannot reach the Prefect server (%s).", type(error).__name__)
        if now - self._server_lost > timedelta(minutes=5):
            self._alert("The Prefect server is not answering, so no scheduled job is running.", now)

    def _alert(self, text: str, now: datetime, link: str | None = None) -> bool:
        """Whether the operator knows. A job that fails every few minutes pages once an hour."""
        url = self._settings.alerts.webhook_url
        self._sent = {t: at for t, at in self._sent.items() if now - at < QUIET_AFTER_SAME_ALERT}
        if url is not None and text not in self._sent and send_alert(url, text, link):
            self._sent[text] = now
        return text in self._sent

    def _runs(self, **conditions: Any) -> list[FlowRun]:
        return self._client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate({"tags": {"all_": [TAG]}, **conditions}),
            sort=FlowRunSort.END_TIME_DESC,
        )
