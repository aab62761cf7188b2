"""Domain logic for NautilusTrader Parquet catalogs. Never imports Prefect."""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from drydock.catalog.api import Catalog
    from drydock.catalog.errors import DrydockError
    from drydock.catalog.jobs.migrate.comparison import verify
    from drydock.catalog.jobs.migrate.job import migrate
    from drydock.catalog.jobs.promote.job import promote
    from drydock.catalog.jobs.sync.diff import diff
    from drydock.catalog.jobs.sync.job import sync
    from drydock.catalog.query.reading import DataSelection
else:
    # Each is imported when it is first used, so that a short job does not load all the others.
    _MODULES = {
        "Catalog": "api",
        "DataSelection": "query.reading",
        "DrydockError": "errors",
        "diff": "jobs.sync.diff",
        "migrate": "jobs.migrate.job",
        "promote": "jobs.promote.job",
        "sync": "jobs.sync.job",
        "verify": "jobs.migrate.comparison",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
