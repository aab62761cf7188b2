"""A job's steps as Prefect task runs. A new job needs nothing here: it only names its steps."""

import logging
import math
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic, TypeVar, cast
from uuid import UUID

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import FlowRunContext, TagsContext
from prefect.states import Cancelled

from drydock.catalog.errors import TransientError
from drydock.catalog.steps import DIRECT, Cancellation, Steps
from drydock.catalog.storage.store import Store
from drydock.tasks.contact import Contact
from drydock.tasks.failures import failed_state, for_server
from drydock.tasks.progress import ProgressArtifact
from drydock.tasks.recording import wait_until_recorded

T = TypeVar("T")

RETRY_DELAYS_SECONDS = [1.0, 5.0, 20.0]
# How far a job may run ahead of what the server has stored, and how often it looks.
MAX_UNRECORDED, PACE_EVERY = 2000, 500

# A log line for each task run that went well would be one more row for the server to store.
logging.getLogger("prefect.task_runs").addFilter(
    lambda record: not str(record.msg).startswith("Finished in state Completed")
)


@dataclass
class Caller:
    """The command that started a flow in this process."""

    watcher: Steps = DIRECT
    task_runs: dict[UUID, int] = field(default_factory=dict)
    """How many task runs each finished flow run made."""

    lost_server: bool = False


CALLER: ContextVar[Caller] = ContextVar("caller")


class TaskSteps(Steps):
    """Makes each step a task run of the current flow run. Close it when the job ends.

    `in_form_words` rewords messages for a run that a deployment started.
    """

    def __init__(self, in_form_words: Callable[[str], str] = str) -> None:
        context = FlowRunContext.get()
        if context is None or context.flow_run is None:
            raise RuntimeError("TaskSteps needs a running flow.")
        self.flow_run = context.flow_run
        self.client = cast(SyncPrefectClient, context.client)
        self.deployed = self.flow_run.deployment_id is not None
        if self.deployed:
            self.lock_wait = math.inf  # Nobody is at a terminal to try again.
        self.reword = in_form_words if self.deployed else str
        # A deployment's runner stops its run with a signal, and nobody waits for its report.
        self._contact = None if self.deployed else Contact(self.client, self.flow_run.id)
        self.scheduled = self.flow_run.auto_scheduled
        self._caller = CALLER.get(Caller())
        self._context = copy_context()
        self._logger = get_run_logger()
        self._progress = ProgressArtifact(self.client, self.flow_run.id)
        self._lock = threading.Lock()
        self._task_runs = 0
        self._pacing = True
        self.catalogs: dict[Store, str | None] = {}
        """The catalogs that the job was about, with its run on each."""

    def begin(self, store: Store, run_id: str | None = None) -> None:
        self.catalogs[store] = run_id

    def proceed(self, *, afresh: bool = False) -> None:
        if self.is_cancelled(afresh):
            raise Cancellation

    def is_cancelled(self, afresh: bool) -> bool:
        return self._contact is not None and self._contact.is_cancelled(afresh)

    def is_retry(self) -> bool:
        return self.deployed and self.client.read_flow_run(self.flow_run.id).run_count > 1

    def run(self, step: str, subject: str, work: Callable[[], T]) -> T:
        self.proceed()
        with self._lock:
            self._task_runs += 1
            if self._pacing and self._task_runs % PACE_EVERY == 0:
                self._pacing = self._let_server_catch_up()
        job = _Work(for_server(subject), work, self.reword)
        # A job's own threads may not carry the flow run that the task run belongs to.
        context = copy_context() if FlowRunContext.get() else self._context.copy()
        context.run(_run_untagged, step, job)
        return job.take_outcome()

    def expect(self, total: int, unit: str) -> None:
        self._progress.expect(total, unit)
        self._caller.watcher.expect(total, unit)

    def advance(self, amount: int) -> None:
        self._progress.advance(amount)
        self._caller.watcher.advance(amount)

    def say(self, message: str) -> None:
        self._logger.warning("%s", for_server(self.reword(message)))
        self._caller.watcher.say(message)

    def close(self, ending: str = "") -> bool:
        """False if a command's server has gone. Nothing more is then sent to it."""
        self._caller.task_runs[self.flow_run.id] = self._task_runs
        if self._contact and not self._contact.is_answering():
            self._caller.lost_server = True
            self._contact.hang_up()
            self._progress.close(wait=False)
            return False
        self._progress.close(for_server(self.reword(ending)))
        return True

    def _let_server_catch_up(self) -> bool:
        due = self._task_runs - MAX_UNRECORDED
        wait = partial(wait_until_recorded, self.client, [self.flow_run.id], due)
        if self._contact is None or due <= 0:
            return wait()
        return self._contact.is_answering() and self._contact.without_retries(wait)


class _Work(Generic[T]):
    """Carries a step's input and outcome past Prefect, which walks dataclasses and collections."""

    def __init__(self, subject: str, work: Callable[[], T], reword: Callable[[str], str]) -> None:
        self.subject = subject
        self._reword = reword
        self._work = work
        self._outcome: list[T] | BaseException = []

    def attempt(self) -> State[Any] | None:
        try:
            self._outcome = [self._work()]
        except Exception as error:
            self._outcome = error
            return failed_state(error, reword=self._reword)
        except Cancellation as cancellation:
            self._outcome = cancellation
            return Cancelled()
        return None

    def take_outcome(self) -> T:
        # Prefect's queued events keep this object alive, and it may hold large tables.
        outcome = self._outcome
        del self._work, self._outcome
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]


def _run_untagged(step: str, work: _Work[Any]) -> None:
    # A task run that inherits its flow's tags first asks the server for concurrency slots.
    with TagsContext(current_tags=set()):
        _task(step)(work, return_state=True)


def _attempt(work: _Work[Any]) -> State[Any] | None:
    return work.attempt()


def _is_transient(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


@cache
def _task(step: str) -> Task[[_Work[Any]], State[Any] | None]:
    return Task(
        _attempt,
        name=step,
        task_run_name=f"{step} {{work.subject}}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=RETRY_DELAYS_SECONDS,
        retry_condition_fn=_is_transient,
    )
