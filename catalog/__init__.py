"""Domain logic for NautilusTrader Parquet catalogs. Never imports Prefect."""

from drydock.catalog.api import Catalog
from drydock.catalog.errors import DrydockError
from drydock.catalog.migration.comparison import verify
from drydock.catalog.migration.job import migrate
from drydock.catalog.query.reading import DataSelection
from drydock.catalog.streams.job import promote

__all__ = [
    "Catalog",
    "DataSelection",
    "DrydockError",
    "migrate",
    "promote",
    "verify",
]
