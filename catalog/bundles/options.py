"""The options that the verbs on a bundle share."""

from dataclasses import dataclass
from typing import Annotated

from drydock.catalog.engine.options import Argument, JobOptions


@dataclass(frozen=True)
class BundleOptions(JobOptions):
    name: Annotated[str, Argument("The bundle's name.", "NAME")]
