"""Questions for the server that must not hold up a command, as Prefect's retries would."""

import logging
import threading
from collections.abc import Callable
from contextvars import copy_context
from time import monotonic
from typing import TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

T = TypeVar("T")

PATIENCE_SECONDS, LAST_CHANCE_SECONDS = 5.0, 2.0
SECONDS_BETWEEN_LOOKS = 1.0


class Contact:
    def __init__(self, client: SyncPrefectClient, flow_run_id: UUID) -> None:
        self._client, self._flow_run_id = client, flow_run_id
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            self._impatient = copy_context()
        self._asking = threading.Lock()
        self._next_look = monotonic() + SECONDS_BETWEEN_LOOKS
        self._cancelled = self._unanswered = False

    def without_retries(self, requests: Callable[[], T]) -> T:
        return self._impatient.copy().run(requests)

    def is_cancelled(self, afresh: bool = False) -> bool:
        """It asks once a second, or less often if the server is slow. Silence cancels nothing."""
        with self._asking:
            if not self._cancelled and (afresh or monotonic() >= self._next_look):
                asked = monotonic()
                if run := self._get(f"/flow_runs/{self._flow_run_id}", PATIENCE_SECONDS):
                    self._cancelled = run.json()["state_type"] in ("CANCELLING", "CANCELLED")
                self._unanswered, now = run is None, monotonic()
                self._next_look = now + max(SECONDS_BETWEEN_LOOKS, 2 * (now - asked))
            return self._cancelled

    def is_answering(self) -> bool:
        """Its health needs no database, so a server that is only busy still answers."""
        patience = LAST_CHANCE_SECONDS if self._unanswered else PATIENCE_SECONDS
        return self._get("/health", patience) is not None

    def hang_up(self) -> None:
        """Make every later request of this flow run fail at once. Prefect has no call for it."""
        self._client._client.close()
        logging.getLogger("prefect._internal.concurrency").disabled = True  # It says the same.

    def _get(self, path: str, seconds: float) -> httpx.Response | None:
        def get() -> httpx.Response:
            return self._client.request("GET", path, timeout=seconds)  # type: ignore[arg-type]

        try:
            return self.without_retries(get)
        except httpx.HTTPError:
            return None
