"""`check` as the command runs it, with the thresholds that the settings give its catalog."""

from dataclasses import replace

from drydock.catalog.engine.options import verb
from drydock.catalog.jobs.check import job
from drydock.catalog.jobs.check.report import CheckReport
from drydock.catalog.storage.locations import open_store
from drydock.flows.settings import load_settings


@verb("check", job.CheckOptions)
def check(options: job.CheckOptions) -> CheckReport:
    """Find what is wrong with a catalog, and what mends it.

    Faults fail it, and doubts about the market data only with --strict. It changes no data.
    """
    store, thresholds = options.store, dict(options.thresholds or {})
    for catalog in load_settings().catalogs.values():
        if catalog.thresholds and _is_at(catalog.path, store.uri, store.location):
            thresholds = {**catalog.thresholds, **thresholds}
    return job.check.perform(replace(options, catalog=store, options=None, thresholds=thresholds))


def _is_at(path: str, uri: str, location: tuple[str, ...]) -> bool:
    """A remote store is not opened merely to compare it."""
    return path.rstrip("/") == uri if "://" in path else open_store(path).location == location
