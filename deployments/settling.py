"""Settling what a dead run left open, since its guards keep Nautilus out until somebody does."""

import logging
import threading

from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import LockedError
from drydock.catalog.journal.records import PENDING, UNFINISHED_MIGRATION
from drydock.catalog.steps import Steps
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.store import Store
from drydock.flows.settings import Settings

SECONDS_BETWEEN_LOOKS = 5

logger = logging.getLogger(__name__)


class _WithoutWaiting(Steps):
    lock_wait = 0


def keep_settled(settings: Settings, name: str, stop: threading.Event) -> None:
    """Look after one catalog. It needs no Prefect server, and no other catalog can hold it up."""
    catalog, store, failure = settings.catalogs[name], None, ""
    while not stop.is_set():
        try:
            options = settings.storage_options(catalog.profile) if catalog.profile else None
            store = store or open_store(catalog.path, options)
            for notice in settle_abandoned(store):
                logger.warning("%s: %s", name, notice)
            failure = ""
        except Exception as error:  # The watch must outlast whatever one look trips over.
            told, failure = failure, scrub(str(error))
            if failure != told:
                logger.warning("%s: cannot settle what a dead run may leave. %s", name, failure)
        stop.wait(SECONDS_BETWEEN_LOOKS)


def settle_abandoned(store: Store) -> list[str]:
    """Returns what to tell the operator. A live run is left alone, and so is a migration."""
    pending = any(entry.name.endswith(".json") for entry in store.files(PENDING))
    if not pending or store.stat(UNFINISHED_MIGRATION):
        return []
    try:
        with changing(store, "settle", _WithoutWaiting()) as run:
            return run.notices
    except LockedError:
        return []
