"""Telling that a flow run's process is gone. After SIGKILL or a power cut, nothing reports it."""

from time import monotonic
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Crashed

from drydock.tasks.recording import count_finished

# Runs send a heartbeat every 30 seconds, but only once their process has started.
SILENCE_SECONDS = {StateType.RUNNING: 120.0, StateType.PENDING: 600.0}

AFTER_A_CRASH = (
    "No data is lost. Run the job again (a migration with resume) and it first finishes "
    "or takes back what this run left. Before you repeat a shift of times, or an undo that names "
    "no run, see in drydock history whether it took effect."
)


class Liveness:
    """Times silences on this process's clock, so that no other machine's clock matters.

    Make a new one after losing the server, when even live runs could not be heard.
    """

    def __init__(self, client: SyncPrefectClient) -> None:
        self._client = client
        self._last_heard: dict[UUID, tuple[object, float]] = {}

    def crash_silent(self, runs: list[FlowRun]) -> None:
        """Mark as Crashed those that have shown no sign of life over earlier calls."""
        earlier, self._last_heard = self._last_heard, {}
        for run in runs:
            if run.state_type not in SILENCE_SECONDS:
                continue
            sign, now = self._sign_of_life(run), monotonic()
            last_sign, since = earlier.get(run.id, (None, now))
            if sign != last_sign:
                since = now
            self._last_heard[run.id] = sign, since
            if now - since > SILENCE_SECONDS[run.state_type]:
                cause = f"Nothing was heard from this run's process for {now - since:.0f} seconds."
                self._client.set_flow_run_state(run.id, Crashed(message=f"{cause} {AFTER_A_CRASH}"))

    def _sign_of_life(self, run: FlowRun) -> object:
        heartbeats = {
            "event": {"name": ["prefect.flow-run.heartbeat"]},
            "resource": {"id": [f"prefect.flow-run.{run.id}"]},
        }
        page = self._client.request(
            "POST", "/events/filter", json={"filter": heartbeats, "limit": 1}
        ).json()
        # A server that is flooded with task runs drops events, heartbeats among them.
        task_runs = count_finished(self._client, [run.id])
        return run.state_id, [event["id"] for event in page["events"]], task_runs
