"""Leaving the outcome of a routine job's flow run in its catalog, for `drydock status`."""

from collections.abc import Callable
from typing import Any, TypeVar

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import is_snapshot
from drydock.catalog.engine.options import Verb
from drydock.catalog.engine.outcomes import CHECK, PROMOTE, SYNC, keep_outcome, last_outcome
from drydock.catalog.engine.report import Report
from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Store

R = TypeVar("R", bound=Report)

SELECTIONS = ("types", "identifiers", "runs", "start", "end")


def keeping_outcome(verb: Verb[..., R]) -> Callable[[Any], R]:
    """A run of part of the work says nothing of the whole, and a refused command did none."""
    job, perform = verb.name, verb.perform

    def performed(options: Any) -> R:
        selective = any(getattr(options, name, None) is not None for name in SELECTIONS)
        if selective or getattr(options, "dry_run", False) or getattr(options, "quick", False):
            return perform(options)
        try:
            report = perform(options)
        except Exception as error:
            if options.steps.flow_run.deployment_id or not isinstance(error, RefusedError):
                _keep(job, options, _cause(job, error))
            raise
        _keep(job, options, None)
        return report

    return performed


def _cause(job: str, error: Exception) -> str:
    if not isinstance(error, DrydockError):
        return f"Unexpected {type(error).__name__}: {error}"
    return "" if job == CHECK and error.report else str(error)


def _keep(job: str, options: Any, failure: str | None) -> None:
    steps = options.steps
    try:
        catalog, other = _stores(job, options)
        require_catalog(catalog)
        # A command leaves its source as it is, unless a deployment keeps this record there.
        by_hand = job == SYNC and not steps.flow_run.deployment_id
        if is_snapshot(catalog) or (by_hand and not last_outcome(catalog, job, other)):
            return
        run = str(steps.flow_run.id)
        keep_outcome(catalog, job, other, failure=failure, scheduled=steps.scheduled, flow_run=run)
    except DrydockError as error:
        if failure is None:  # Otherwise the job has most likely failed of the same.
            steps.say(f"drydock status will not know of this run. {error}")


def _stores(job: str, options: Any) -> tuple[Store, Store | None]:
    """The catalog that the run is for, and its staging root or backup."""
    if job == SYNC:
        source = open_store(options.source, options.source_options)
        return source, open_store(options.destination, options.target_options)
    catalog = open_store(options.catalog, options.options)
    if job != PROMOTE:
        return catalog, None
    shared = options.staging_options is None and options.staging == options.catalog
    return catalog, catalog if shared else open_store(options.staging, options.staging_options)
