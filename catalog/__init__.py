"""Domain logic for NautilusTrader Parquet catalogs. Never imports Prefect."""

from drydock.catalog.api import Catalog
from drydock.catalog.errors import DrydockError

__all__ = [
    "Catalog",
    "DrydockError",
]
