"""Finding what is wrong with a catalog, and the command that mends each thing."""

from drydock.catalog.jobs.check.job import check

__all__ = ["check"]
