"""The edit as one commit, and its report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drydock.catalog.dataset.instruments import Instruments, skipped_by_backtests
from drydock.catalog.dataset.selection import EMPTY_LIST, refuse_legacy, require_catalog
from drydock.catalog.engine.edit_report import EditReport
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.mends import Mend
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Section
from drydock.catalog.engine.run import run
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.intervals import ALL_TIME, Interval, missing, union
from drydock.catalog.jobs.edit.options import EditOptions, Request
from drydock.catalog.jobs.edit.placing import Rewriter
from drydock.catalog.jobs.edit.plan import EditPlan
from drydock.catalog.jobs.edit.records import accepted_findings, kept_columns
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.deletions import EDIT, KEEPS_ROWS, OPENED, all_deleted_spans
from drydock.catalog.journal.records import Added
from drydock.catalog.storage.store import Entry


@dataclass(kw_only=True)
class InstrumentEditReport(EditReport):
    job = EDIT

    rounded: dict[str, int] = field(default_factory=dict)
    """By directory, how many values were rounded."""

    @property
    def values_rounded(self) -> int:
        return sum(self.rounded.values())

    def figures(self) -> dict[str, str | int]:
        return super().figures() | {"Values rounded": self.values_rounded}

    def sections(self) -> list[Section]:
        rounded = Section("Rounded", ["Directory", "Values"], sorted(self.rounded.items()))
        return [rounded, *super().sections()]


@verb(EDIT, EditOptions)
def edit(options: EditOptions) -> InstrumentEditReport:
    """Rename an instrument, change the precision that its data is labelled with, or shift it.

    It is one commit, which undo takes back. No value is rounded unless that is asked for.
    """
    return run(InstrumentEdit(options))


class InstrumentEdit(Mend[InstrumentEditReport]):
    def __init__(self, options: EditOptions) -> None:
        self._request = Request.of(options)
        report = InstrumentEditReport(catalog=options.store.uri, dry_run=options.dry_run)
        super().__init__(options.store, report, options.steps)
        require_catalog(self.store)
        refuse_legacy(self.store)
        if self._request.families == frozenset():
            report.notices.append(EMPTY_LIST)

    def mends(self, attempt: Attempt) -> Iterator[Change]:
        request, plan = self._request, EditPlan(attempt, self._request)
        self._rewriter = rewriter = Rewriter(attempt, request)
        for destination in plan.destinations.values():
            yield from rewriter.changes(destination, plan)
        for path, files in plan.leaving.items():
            yield rewriter.retirement(plan.directories[path], files)
        self._opened = _gaps(request, plan, attempt) if request.new or request.shift else {}
        yield from kept_columns(self.store, attempt.workspace, request)
        yield accepted_findings(self.store, request, attempt.notices)
        attempt.notices += _on_definitions(attempt, request, rewriter.labels)

    def details(self) -> dict[str, Any]:
        request, rounded = self._request, dict(self._rewriter.rounded)
        asked = {"identifier": request.old, "rename": request.new, "shift": request.shift}
        keeps_rows = not (request.new or request.shift or rounded)
        own = {"rounded": rounded, OPENED: self._opened, KEEPS_ROWS: keeps_rows}
        return super().details() | asked | own

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: Mapping[str, Any]
    ) -> None:
        super().count(added, retired, details)
        self.report.rounded |= details["rounded"]


def _gaps(request: Request, plan: EditPlan, attempt: Attempt) -> dict[str, list[Interval]]:
    """What consolidation must leave open: deleted spans in their new place, and vacated ones."""
    deleted, gaps = all_deleted_spans(attempt.store), defaultdict(list)
    for source, target in sorted(plan.moves):
        destination = plan.destinations[target]
        timed = request.takes(destination.directory.family)
        for span in (it for it in deleted.get(source, ()) if it.intersects(request.bounds)):
            inside = span.within(request.bounds)
            gaps[target].append(request.shifted(inside) if timed else inside)
        if request.shift and request.bounds != ALL_TIME:
            covered = union(piece.coverage for piece in destination.pieces)
            for span in union(piece.span for piece in destination.pieces):
                gaps[target] += missing(span, covered)
    return dict(gaps)


def _on_definitions(attempt: Attempt, request: Request, labels: set[Precision]) -> Iterator[str]:
    instruments, name = Instruments(attempt.store), request.instrument_id
    found = list(filter(None, map(instruments.get, dict.fromkeys([name, request.old]))))
    if len(found) > 1:
        yield f"{name} had a definition already. Both are kept, and the later one counts."
    latest = max(reversed(found), key=lambda it: it.ts_init, default=None)
    for label in sorted(labels, key=str):
        if latest and (message := skipped_by_backtests(label, latest.precision)):
            yield f"{name}: {message} Use --precision {latest.precision}, or write its definition."
