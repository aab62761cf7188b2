"""How the rows and coverage of two catalogs differ. It takes no lock, and writes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from drydock.catalog.dataset.relisting import FILES_MOVED, persistently
from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.engine.sides.agreements import Agreements
from drydock.catalog.engine.sides.comparison import Comparison, Difference, Where
from drydock.catalog.engine.sides.pairs import (
    Counterparts,
    DirectoryPair,
    Extent,
    paired,
    source_directories,
)
from drydock.catalog.engine.sides.reading import read_ours, read_theirs, same_bytes
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.errors import DataError, VerificationError
from drydock.catalog.formats.books import DELTAS
from drydock.catalog.formats.intervals import Interval, beyond, hull, union
from drydock.catalog.formats.spool import Workspace, temporary_workspace
from drydock.catalog.jobs.sync.options import DiffOptions
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Store

KINDS = {Where.THEIRS: "only in A", Where.OURS: "only in B", Where.BOTH: "different"}
SPANS_SHOWN = 5


@dataclass(frozen=True)
class RowDifference:
    kind: str
    span: str
    rows: int


@dataclass
class SeriesDifference:
    only_in_a: int = 0
    only_in_b: int = 0

    different: int = 0
    """Rows of A that have other values in B, on the same `ts_init`."""

    spans: list[RowDifference] = field(default_factory=list)
    covered_only_in_a: list[str] = field(default_factory=list)
    covered_only_in_b: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class DiffReport(Report):
    job = "diff"

    other: str

    series: dict[str, SeriesDifference] = field(default_factory=dict)
    """Those that differ, by directory."""

    compared: int = 0

    @property
    def equal(self) -> bool:
        return not (self.series or self.failures)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"equal": self.equal}

    def title(self) -> str:
        return f"{self.job} {self.catalog} (A) and {self.other} (B)"

    def figures(self) -> dict[str, str | int]:
        found = self.series.values()
        return {
            "Series compared": self.compared,
            "Series that differ": len(found),
            "Rows only in A": sum(it.only_in_a for it in found),
            "Rows only in B": sum(it.only_in_b for it in found),
            "Rows that differ": sum(it.different for it in found),
        }

    def sections(self) -> list[Section]:
        counts = [
            (path, it.only_in_a, it.only_in_b, it.different) for path, it in self.series.items()
        ]
        rows: list[tuple[str | int, ...]] = []
        coverage: list[tuple[str | int, ...]] = []
        for path, it in self.series.items():
            rows += _first([(path, one.kind, one.rows, one.span) for one in it.spans])
            sides = ("A", it.covered_only_in_a), ("B", it.covered_only_in_b)
            coverage += _first([(path, side, span) for side, spans in sides for span in spans])
        return [
            Section("Series", ["Directory", "Only in A", "Only in B", "Different"], counts),
            Section("Rows", ["Directory", "Kind", "Rows", "Span"], rows),
            Section("Coverage", ["Directory", "Only in", "Span"], coverage),
        ]


@verb("diff", DiffOptions)
def diff(options: DiffOptions) -> DiffReport:
    """Show the rows and the coverage that only one of two catalogs has, or that differ.

    Rows are compared, so it does not matter how either side's files are cut.
    """
    a = open_store(options.a, options.source_options)
    b = open_store(options.b, options.target_options)
    report, steps = DiffReport(catalog=a.uri, other=b.uri), options.steps
    pairs = persistently(partial(_pairs, a, b, options.scope))
    agreements = Agreements(a, b, reread=options.reread)
    report.compared = len(pairs)
    steps.expect(len(pairs), "directories")
    with temporary_workspace() as workspace:

        def afresh(path: str) -> None:
            for pair in _pairs(a, b, options.scope):
                if pair.ours.path == path:
                    _compare(pair, agreements, workspace, report)

        for pair in pairs:
            try:
                try:
                    _compare(pair, agreements, workspace, report)
                except FILES_MOVED:
                    persistently(partial(afresh, pair.ours.path))
            except (DataError, VerificationError, pa.ArrowException) as error:
                report.failures.append(Failure.within(pair.ours.path, error))
            steps.advance(1)
    return report.checked()


def _pairs(a: Store, b: Store, scope: Extent) -> list[DirectoryPair]:
    require_catalog(a)
    require_catalog(b)
    if not (found := source_directories(a, scope, missing_ok=True)[0]):
        source_directories(b, scope)  # Refuses a selection that neither holds.
    return paired(a, found, b, scope)


def _compare(
    pair: DirectoryPair, agreements: Agreements, workspace: Workspace, report: DiffReport
) -> None:
    overlaps, path = agreements.in_doubt(pair), pair.ours.path
    places = {id(overlap): place for place, overlap in enumerate(pair.overlaps)} if overlaps else {}
    found: list[Difference] = []
    previous, unlike = None, False
    compare = partial(_differences, pair, workspace)
    at_once = min(pair.source.concurrency, pair.target.concurrency)
    for overlap, (differences, alike) in zip(
        overlaps, ordered_map(compare, overlaps, at_once), strict=True
    ):
        unlike |= not (alike or differences)
        side = None if overlap.theirs and overlap.ours else bool(overlap.theirs)
        # A run of files that only one side has is one span.
        goes_on = side is not None and previous == (places[id(overlap)] - 1, side)
        if differences and goes_on:
            differences = [_joined([found.pop(), *differences])]
        found += differences
        previous = (places[id(overlap)], side) if differences else None
    theirs = union(span for overlap in overlaps for span in pair.their_coverage(overlap))
    ours = union(span for overlap in overlaps for span in pair.our_coverage(overlap))
    rows = {where: sum(it.rows for it in found if it.where is where) for where in Where}
    series = SeriesDifference(
        only_in_a=rows[Where.THEIRS],
        only_in_b=rows[Where.OURS],
        different=rows[Where.BOTH],
        spans=[
            RowDifference(KINDS[it.where], str(it.span), it.rows)
            for it in sorted(found, key=lambda it: it.span)
        ],
        covered_only_in_a=list(map(str, beyond(theirs, ours))),
        covered_only_in_b=list(map(str, beyond(ours, theirs))),
    )
    if series != SeriesDifference():
        report.series[path] = series
    elif unlike:
        report.notices.append(
            f"{path}: the rows are the same, but one side has a snapshot of the book at a cut, or "
            "another order on one timestamp."
        )


def _differences(
    pair: DirectoryPair, workspace: Workspace, overlap: Counterparts
) -> tuple[list[Difference], bool]:
    """And whether the two sides read the very same."""
    if same_bytes(pair, overlap):
        return [], True
    is_whole = pair.bounds.covers(overlap.span) and pair.ours.family != DELTAS
    if is_whole and not (overlap.theirs and overlap.ours):
        return list(_by_footers(pair, overlap)), True
    found = Comparison(
        read_theirs(pair, overlap.theirs, workspace),
        read_ours(pair, overlap.ours, workspace),
    )
    return found.differences, found.alike


def _by_footers(pair: DirectoryPair, overlap: Counterparts) -> Iterator[Difference]:
    sides = (Where.THEIRS, pair.source, overlap.theirs), (Where.OURS, pair.target, overlap.ours)
    for where, store, files in sides:
        for facts in (read_contents(store, entry) for entry in files):
            if facts.span:
                yield Difference(where, facts.span, facts.rows)


def _joined(differences: list[Difference]) -> Difference:
    span: Interval = hull(it.span for it in differences)
    return Difference(differences[0].where, span, sum(it.rows for it in differences))


def _first(rows: list[tuple[str | int, ...]]) -> list[tuple[str | int, ...]]:
    if (more := len(rows) - SPANS_SHOWN) <= 0:
        return rows
    blanks = [""] * (len(rows[0]) - 2)
    return [*rows[:SPANS_SHOWN], (rows[0][0], *blanks, f"and {more:,} more, which --json lists")]
