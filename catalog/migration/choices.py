"""The choices that decide what a migration writes."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Choices:
    """Kept in the journal, so that `verify` judges a destination by how it was asked for."""

    exclude: Sequence[str] = ()
    """Globs on paths from the source's root. `*` also matches `/`."""

    widen_coverage: bool = False
