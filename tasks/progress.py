"""A flow run's progress, as a Prefect artifact."""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

SECONDS_BETWEEN_UPDATES = 3.0


class ProgressArtifact:
    """Sends from its own thread, so that a slow server never holds up the work."""

    def __init__(self, client: SyncPrefectClient, flow_run_id: UUID) -> None:
        self._client = client
        self._flow_run_id = flow_run_id
        self._artifact_id: UUID | None = None
        self._lock = threading.Lock()
        self._total = self._done = 0
        self._unit = ""
        self._started = time.monotonic()
        self._ending = ""
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def expect(self, total: int, unit: str) -> None:
        with self._lock:
            self._total, self._done, self._unit = total, 0, unit
            self._started = time.monotonic()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount

    def close(self, ending: str = "", *, wait: bool = True) -> None:
        """Send the last figures. `ending`, such as "Failed.", is for a job that fell short."""
        self._ending = ending
        self._closed.set()
        if wait:
            self._sender.join()

    def _keep_sending(self) -> None:
        while not self._closed.wait(SECONDS_BETWEEN_UPDATES):
            self._send()
        self._send()

    def _send(self) -> None:
        with self._lock:
            done, total, unit = min(self._done, self._total), self._total, self._unit
            elapsed = time.monotonic() - self._started
        if not total:
            return
        percent = 100 * done / total
        text = f"{done:,} of {total:,} {unit}"
        if self._ending:  # What has failed counts as done, so that the time left is right.
            percent, text = min(percent, 99), f"{self._ending} It had tried {text}."
        elif 0 < done < total and not self._closed.is_set():
            text += f", about {timedelta(seconds=round(elapsed * (total - done) / done))} left"
        # The next update makes up for a missed one. A closed client raises RuntimeError.
        with suppress(httpx.HTTPError, RuntimeError):
            if self._artifact_id is None:
                new = ArtifactCreate(
                    type="progress", data=percent, description=text, flow_run_id=self._flow_run_id
                )
                self._artifact_id = self._client.create_artifact(new).id
            else:
                update = ArtifactUpdate(data=percent, description=text)
                self._client.update_artifact(self._artifact_id, update)
