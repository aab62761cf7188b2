"""Mistakes in what a promotion was asked for: the wrong place, or an unknown identifier."""

from __future__ import annotations

from collections.abc import Sequence

from drydock.catalog.dataset.globs import matches
from drydock.catalog.dataset.selection import refuse_legacy
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import BY_DIRECTORY, DATA
from drydock.catalog.jobs.promote.layout import ENVIRONMENTS
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.journal.records import require_migrated
from drydock.catalog.storage.store import STATE, Store

IDENTIFIERS_SHOWN = 10


def holds_catalog(target: Store) -> bool:
    """A new directory becomes a catalog. Refuses a place where these rows would be misfiled."""
    require_migrated(target)
    present = set(target.directories())
    if not present and target.stat("") is not None:
        raise RefusedError(f"{target.uri} is a file. Give a catalog, or a new directory.")
    if DATA in present:
        refuse_legacy(target)
    if present.isdisjoint((DATA, STATE, *ENVIRONMENTS)) and present.intersection(BY_DIRECTORY):
        raise RefusedError(f"{target.uri} is inside a catalog. Give the directory above {DATA}/.")
    return not present.isdisjoint((DATA, STATE))


def name_the_unknown(report: PromotionReport, wanted: Sequence[str], held: set[str]) -> None:
    """An identifier that no file holds is a mistake, unless an open file may yet bring it."""
    unknown = [name for name in wanted if not any(matches(name, it) for it in held)]
    if not unknown or report.failures:
        return
    if report.waiting or not held:
        report.notices += [f"No sealed file holds {name} yet." for name in unknown]
        return
    known = ", ".join(sorted(held)[:IDENTIFIERS_SHOWN])
    report.failures = [
        Failure(name, f"no chosen file holds this identifier. They hold: {known}.")
        for name in unknown
    ]
    if not (report.promoted_files or report.removed):
        raise report.refusal()
