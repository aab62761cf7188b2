"""Domain logic for NautilusTrader Parquet catalogs. Never imports Prefect."""

from drydock.catalog.api import Catalog
from drydock.catalog.errors import DrydockError
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.jobs.promote.job import promote
from drydock.catalog.jobs.sync.diff import diff
from drydock.catalog.jobs.sync.job import sync
from drydock.catalog.query.reading import DataSelection

__all__ = [
    "Catalog",
    "DataSelection",
    "DrydockError",
    "diff",
    "migrate",
    "promote",
    "sync",
    "verify",
]
