"""Accepting a finding that is known and is to stay, such as a halt."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import refuse_snapshot
from drydock.catalog.engine.findings import Finding
from drydock.catalog.engine.options import Argument, CatalogOptions, Option, Text, verb
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.check.job import Checking, CheckOptions
from drydock.catalog.jobs.check.report import findings_sections
from drydock.catalog.quality import record
from drydock.catalog.storage.secrets import scrub


@dataclass(kw_only=True)
class AcceptanceReport(Report):
    job = "accept"

    findings: list[Finding] = field(default_factory=list)

    def sections(self) -> list[Section]:
        return findings_sections(self.findings)


@dataclass(frozen=True)
class AcceptOptions(CatalogOptions):
    finding: Annotated[str, Argument("The finding's ID, as check shows it.", "FINDING")]
    reason: Annotated[Text, Option("Why it is to stay, such as 'trading halt'.", "TEXT")] = None
    _: KW_ONLY
    withdraw: Annotated[bool, Option("Take an acceptance back.")] = False


@verb("accept", AcceptOptions)
def accept(options: AcceptOptions) -> AcceptanceReport:
    """Accept a finding with a reason, so that it fails no check. The catalog keeps both."""
    store, reason = options.store, scrub((options.reason or "").strip())
    if bool(reason) == options.withdraw:
        raise RefusedError("Say why the finding is to stay with --reason, or give --withdraw.")
    require_catalog(store)
    refuse_snapshot(store)
    report, finding = AcceptanceReport(catalog=store.uri), _sought(options)
    if finding.identifier is None:
        raise RefusedError(f"Only a finding in rows can be accepted. This is in a file: {finding}")
    if options.withdraw:
        covering = record.Known(record.acceptances(store, report.notices)).covering(finding)
        if not covering:
            raise RefusedError(f"{finding.id} is not accepted, so there is nothing to withdraw.")
        for accepted in covering:
            record.withdraw_acceptance(store, accepted)
    else:
        record.keep_acceptance(store, replace(finding, accepted=reason))
    report.findings.append(replace(finding, accepted=reason or None))
    return report


def _sought(options: AcceptOptions) -> Finding:
    def among(findings: list[Finding]) -> Finding | None:
        return next((it for it in findings if it.id == options.finding.strip().lower()), None)

    # A check of part of the catalog shows findings that it does not record.
    again = Checking(CheckOptions(options.store, only_new=True, steps=options.steps))
    found = among(again.before.findings if again.before else []) or among(again.run().findings)
    if found is None:
        raise RefusedError(
            f"{options.store.uri} has no finding {options.finding!r:.80}. "
            "Give an ID that drydock check shows for the whole catalog."
        )
    return found
