"""Promoting staged runs into a catalog. docs/promotion.md states the exactly-once rule."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Names,
    chosen,
    listed,
    refuse_legacy,
    selects_nothing,
)
from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import BY_DIRECTORY, DATA, Family, families_named
from drydock.catalog.formats.spool import temporary_workspace
from drydock.catalog.jobs.promote.layout import ENVIRONMENTS, find_runs, require_staging
from drydock.catalog.jobs.promote.ledger import REBUILD
from drydock.catalog.jobs.promote.plan import Choices
from drydock.catalog.jobs.promote.promoter import Promoter
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.journal.records import PENDING, commits, require_migrated, unsettled_notices
from drydock.catalog.journal.run import changing
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import STATE, Store

IDENTIFIERS_SHOWN = 10


def promote(
    staging: Location,
    catalog: Location,
    *,
    environments: Names = None,
    runs: Names = None,
    types: Names = None,
    identifiers: Names = None,
    use_ts_event_for_ts_init: bool = False,
    salvage: bool = False,
    refill: bool = False,
    remove_staged: bool = False,
    rebuild_record: bool = False,
    allow_absent: bool = False,
    dry_run: bool = False,
    options: StorageOptions = None,
    staging_options: StorageOptions = None,
    steps: Steps = DIRECT,
) -> PromotionReport:
    """Add each sealed row below `staging` to `catalog` once. `options` are the catalog's.

    With `allow_absent`, one of `environments` may have no directory yet, as a schedule needs.
    """
    environments, runs = listed(environments), listed(runs)
    if staging_options is None and staging == catalog:
        staging_options = options
    origin, target = open_store(staging, staging_options), open_store(catalog, options)
    types, identifiers = chosen(types), chosen(identifiers)
    families = [family for name in listed(types) for family in families_named(name)]
    require_staging(origin, target)
    paths = find_runs(origin, environments, runs, allow_absent)
    report = PromotionReport(catalog=target.uri, staging=origin.uri, dry_run=dry_run)
    if selects_nothing(types, identifiers):
        report.notices.append(EMPTY_LIST)
        return report
    if not _holds_catalog(target):
        report.notices.append(f"{target.uri} was not a catalog before this run.")
    if not paths:
        where = f" in {' or '.join(environments)}" if environments else ""
        report.notices.append(f"{origin.uri} holds no runs yet{where}.")
    choices = Choices(listed(identifiers), use_ts_event_for_ts_init, salvage, refill, environments)

    if dry_run:
        report.notices += unsettled_notices(commits(target, PENDING))
        if remove_staged:
            report.notices.append("Only a real run verifies staged files and removes them.")
        with temporary_workspace() as workspace:
            promoter = Promoter(origin, target, None, workspace, report, steps)
            _carry_out(promoter, paths, families, choices, rebuild_record, remove_staged=False)
    else:
        with changing(target, report.job, steps) as run:
            promoter = Promoter(origin, target, run, run.workspace, report, steps)
            _carry_out(promoter, paths, families, choices, rebuild_record, remove_staged)
        report.notices[:0] = run.notices
    _name_the_unknown(promoter, choices)
    if any(REBUILD in failure.message for failure in report.failures):
        return report.checked(_rebuilding(report, runs, listed(types), choices))
    return report.checked()


def _rebuilding(
    report: PromotionReport, runs: Sequence[str], types: Sequence[str], choices: Choices
) -> str:
    """The command to give, choosing the same rows as this one."""
    words = ["drydock", "promote", report.staging, report.catalog, REBUILD]
    filters = {"environment": choices.environments, "run": runs, "type": types}
    for option, names in (filters | {"id": choices.identifiers}).items():
        words += [f"--{option}={name}" for name in names]
    words += ["--use-ts-event-for-ts-init"] if choices.use_ts_event_for_ts_init else []
    return f"To go on without the damaged file, run: {shlex.join(words)}"


def _carry_out(
    promoter: Promoter,
    paths: Sequence[str],
    families: Sequence[Family],
    choices: Choices,
    rebuild_record: bool,
    remove_staged: bool,
) -> None:
    if rebuild_record:
        promoter.discard_damaged()
    promoter.promote(paths, families, choices)
    deferred = [path for path in paths if path in promoter.deferred]
    promoter.promote(deferred, [BY_DIRECTORY["bars"]], replace(choices, internal_bars=True))
    if remove_staged:
        promoter.remove(paths, families)
    promoter.conclude()


def _holds_catalog(target: Store) -> bool:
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


def _name_the_unknown(promoter: Promoter, choices: Choices) -> None:
    """An identifier that no file holds is a mistake, unless an open file may yet bring it."""
    report = promoter.report
    unknown = [name for name in choices.identifiers if name not in promoter.identifiers]
    if not unknown or report.failures:
        return
    if report.waiting or not promoter.identifiers:
        report.notices += [f"No sealed file holds {name} yet." for name in unknown]
        return
    known = ", ".join(sorted(promoter.identifiers)[:IDENTIFIERS_SHOWN])
    report.failures = [
        Failure(name, f"no chosen file holds this identifier. They hold: {known}.")
        for name in unknown
    ]
    if not (report.promoted_files or report.removed):
        raise report.refusal()
