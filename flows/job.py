"""Makes a job a Prefect flow, whose form comes from the job's options."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from pathlib import PureWindowsPath
from typing import Any, ParamSpec, TypeVar, cast

import httpx
from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed
from pydantic_core import to_jsonable_python

from drydock.catalog.database.recording import never_failing, record_flow
from drydock.catalog.engine.options import Argument, Verb, declared, documented
from drydock.catalog.engine.report import DRY_RUN, Report
from drydock.catalog.errors import DrydockError, JobFailedError, RefusedError
from drydock.catalog.steps import Cancellation
from drydock.flows.artifacts import publish_report
from drydock.flows.form import as_meant, filled_in, form_fields, in_form_words
from drydock.tasks.failures import failed_state, for_server, refused_by_server
from drydock.tasks.steps import TaskSteps

P = ParamSpec("P")
R = TypeVar("R", bound=Report)


_ENDINGS: ContextVar[list[State[Any]]] = ContextVar("endings")


class JobFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The caller gets the job's outcome even if the server is gone by the time it ends."""
        endings: list[State[Any]] = []
        token = _ENDINGS.set(endings)
        try:
            result = super().__call__(*args, **kwargs)
            if not endings or kwargs.get("return_state"):
                return result
        except httpx.HTTPError as error:
            if not endings:
                raise refused_by_server(error) from error
        except Exception:
            if not endings:
                raise
        finally:
            _ENDINGS.reset(token)
        if isinstance(outcome := endings[0].data, Exception):
            raise outcome
        return outcome

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server stores. A location may carry a password or a signature."""
        # Prefect's own way imports FastAPI, which is a tenth of a short command's time.
        return {
            key: for_server(it) if isinstance(it, str) else to_jsonable_python(it)
            for key, it in parameters.items()
        }


def job_flow(
    job: Verb[..., R],
    module: str,
    run_name: str = "{catalog}",
    perform: Callable[[Any], R] | None = None,
) -> Flow[..., R]:
    """Assign it in `module` to the job's name and `_flow`, where deployments will look for it.

    Runs are called by the job's name and then `run_name`, filled in from the form. `perform`
    stands in for the job's own function of its options. Callers get the report or the job's error.
    """
    fields = list(form_fields(job.options))
    signature = inspect.Signature([parameter for parameter, _ in fields])

    def body(*args: Any, **kwargs: Any) -> State[Any]:
        form = signature.bind(*args, **kwargs).arguments
        steps = TaskSteps(partial(in_form_words, job.name, job.options))

        def work() -> R:
            meant = as_meant(job.options, form) if steps.deployed else form
            return (perform or job.perform)(filled_in(job.options, meant, steps))

        ending = _run_job(job.name, work, steps)
        if form.get("dry_run"):
            ending.message = f"({DRY_RUN}) {ending.message}"
        _ENDINGS.get([]).append(ending.model_copy())
        return ending

    body.__module__ = module
    body.__name__ = body.__qualname__ = f"{job.name.replace('-', '_')}_flow"
    body.__doc__ = documented(job.summary, {parameter.name: text for parameter, text in fields})
    body.__signature__ = signature  # type: ignore[attr-defined]
    body.__annotations__ = {parameter.name: parameter.annotation for parameter, _ in fields}
    return JobFlow(
        cast(Callable[..., R], body),  # Prefect unwraps the state for the caller.
        name=job.name,
        description=job.summary,
        flow_run_name=lambda: name_of_run(job, run_name, flow_run.parameters),
        persist_result=False,
    )


def name_of_run(job: Verb[..., Report], template: str, form: Mapping[str, Any]) -> str:
    """Lists cut a long name off, so each location's last part comes before the whole of it."""
    whole = {name: for_server(str(value).strip()) for name, value in form.items()}
    places = {one.name for one in declared(job.options) if isinstance(one.option, Argument)}
    last = {name: PureWindowsPath(whole[name]).name or whole[name] for name in places & set(whole)}
    short, long = template.format_map(whole | last), template.format_map(whole)
    name = f"{job.name} {'(dry run) ' if form.get('dry_run') else ''}{short}"
    return name if short == long else f"{name} ({long})"


def _run_job(name: str, job: Callable[[], Report], steps: TaskSteps) -> State[Any]:
    report: Report | None
    ending: State[Any]
    try:
        report = job()
    except Cancellation as cancellation:
        report = cancellation.report
        stopped = JobFailedError(_cancelled(name, cancellation), report)
        ending = Cancelled(message=for_server(str(stopped)), data=stopped)
    except Exception as error:
        report = error.report if isinstance(error, DrydockError) else None
        ending = failed_state(error, _kind_of_failure(error, report, steps), steps.reword)
    except BaseException as signal:  # Prefect words this run's state itself.
        for note in _notes(signal):
            steps.say(note)
        steps.close(" ".join(["Stopped.", *_notes(signal)]))
        raise
    else:
        ending = Completed(message=_headline(report), data=report)
    if not isinstance(ending.data, RefusedError):
        _record(name, steps, report, succeeded=ending.is_completed())
    if not steps.close("" if ending.is_completed() else f"{ending.name}."):
        return ending
    if report is not None:
        publish_report(report, steps.reword)
    if not ending.is_cancelled() and steps.is_cancelled(afresh=True):  # No other state is accepted.
        late = f"Cancel came too late: the job had {str(ending.name).lower()}. {ending.message}"
        return Cancelled(message=late, data=ending.data)
    return ending


def _kind_of_failure(error: Exception, so_far: Report | None, steps: TaskSteps) -> str:
    """Alerts go by the state's name, and a refused command has already told its user."""
    if so_far is not None and steps.scheduled and so_far.is_old_news():
        return "Unmended"
    return "Refused" if isinstance(error, RefusedError) and not steps.deployed else "Failed"


def _cancelled(job: str, cancellation: Cancellation) -> str:
    sentences = [f"{job} was cancelled from the dashboard.", *_notes(cancellation)]
    if cancellation.report and (run_id := cancellation.report.run_id):
        sentences.append(f"What it had committed by then stays, as run {run_id}.")
    return " ".join(sentences)


def _notes(stop: BaseException) -> list[str]:
    return getattr(stop, "__notes__", [])


def _record(job: str, steps: TaskSteps, report: Report | None, succeeded: bool) -> None:
    """Put the run in its bundle's history. A dry run takes no lock, so it has begun nothing."""
    for store, run_id in steps.catalogs.items():
        with never_failing(report.notices if report else []):
            record_flow(store, run_id, job, report, succeeded)


def _headline(report: Report) -> str:
    return for_server("; ".join(f"{label}: {value}" for label, value in report.figures().items()))
