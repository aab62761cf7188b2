"""Makes a job a Prefect flow, whose form comes from the job's options."""

import inspect
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast

import httpx
from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Completed
from pydantic_core import to_jsonable_python

from drydock.catalog.bundles.recording import never_failing, record_flow
from drydock.catalog.engine.options import Verb, documented
from drydock.catalog.engine.report import Report
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DrydockError, RefusedError
from drydock.flows.artifacts import publish_report
from drydock.flows.form import filled_in, form_fields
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
            return super().__call__(*args, **kwargs)
        except httpx.HTTPError as error:
            if not endings:
                raise refused_by_server(error) from error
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
        work = perform or job.perform
        ending = _run_job(job.name, lambda steps: work(filled_in(job.options, form, steps)))
        _ENDINGS.get([]).append(ending.model_copy())
        return ending

    def name_run() -> str:
        return for_server(f"{job.name} {run_name.format_map(flow_run.parameters)}")

    body.__module__ = module
    body.__name__ = body.__qualname__ = f"{job.name.replace('-', '_')}_flow"
    body.__doc__ = documented(job.summary, {parameter.name: text for parameter, text in fields})
    body.__signature__ = signature  # type: ignore[attr-defined]
    body.__annotations__ = {parameter.name: parameter.annotation for parameter, _ in fields}
    return JobFlow(
        cast(Callable[..., R], body),  # Prefect unwraps the state for the caller.
        name=job.name,
        description=job.summary,
        flow_run_name=name_run,
        persist_result=False,
    )


def _run_job(name: str, job: Callable[[Steps], Report]) -> State[Any]:
    with closing(TaskSteps()) as steps:
        try:
            report = job(steps)
        except Exception as error:
            so_far = error.report if isinstance(error, DrydockError) else None
            if not isinstance(error, RefusedError):
                _record(name, steps, so_far, succeeded=False)
            if so_far is not None:
                publish_report(so_far)
            # Alerts go by the state's name, and a refused command has already told its user.
            seen = isinstance(error, RefusedError) and not steps.flow_run.deployment_id
            if so_far is not None and steps.scheduled and so_far.is_old_news():
                return failed_state(error, "Unmended")
            return failed_state(error, "Refused" if seen else "Failed")
        _record(name, steps, report, succeeded=True)
        publish_report(report)
        return Completed(message=_headline(report), data=report)


def _record(job: str, steps: TaskSteps, report: Report | None, succeeded: bool) -> None:
    """Put the run in its bundle's history. A dry run takes no lock, so it has begun nothing."""
    for store, run_id in steps.catalogs.items():
        with never_failing(report.notices if report else []):
            record_flow(store, run_id, job, report, succeeded)


def _headline(report: Report) -> str:
    return for_server("; ".join(f"{label}: {value}" for label, value in report.figures().items()))
