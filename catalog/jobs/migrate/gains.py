"""Deciding which of a source's rows are new to a directory, and adding them.

Rows are compared, so it does not matter how either side's files are cut. A row that the
destination lacks is new unless the receipts show that it once had it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt

from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import PRECISION_KEYS, merge
from drydock.catalog.engine.sides.comparison import Comparison
from drydock.catalog.engine.sides.reading import cut_to
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.intervals import ALL_TIME, Interval, beyond, missing, union
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate.arrivals import meeting, meets
from drydock.catalog.jobs.migrate.receipts import Receipt


@dataclass(frozen=True)
class Past:
    """What has happened in a directory. Each list is ordered and disjoint."""

    received: Sequence[Receipt]
    edited: Sequence[Interval]
    deleted: Sequence[Interval]


@dataclass
class Gain:
    drafts: list[Draft] | None = None
    """The destination's files as they should be. None if they stay."""

    receipts: list[Receipt] = field(default_factory=list)
    added: int = 0

    withheld: int = 0
    """Rows that were removed from the destination, or changed there."""

    repeated: int = 0
    """Rows that overlapping files of the source both hold."""

    lost: list[Receipt] = field(default_factory=list)
    """Where the source now has fewer rows than it gave, and by how many."""

    disputes: list[str] = field(default_factory=list)


def gain(
    edit: DirectoryEdit,
    new: Sequence[Draft],
    old: Sequence[Draft],
    ours: Sequence[Draft],
    past: Past,
) -> Gain:
    """`new` and `old` are source files, within the spans that were received or that `new` cover.

    The `edit` has read `ours`, and is told of the rows that are added.
    """
    result = Gain()
    theirs = _once([*old, *new])
    result.repeated = _total([*old, *new]) - _total(theirs)
    covered, received = union(it.coverage for it in new), [it.span for it in past.received]
    fresh = (Receipt(span, 0) for span in beyond(covered, received))
    cells = sorted([*past.received, *fresh])
    spans = [cell.span for cell in cells]
    if not (ours or received or any(meets(past.deleted, span) for span in covered)):
        result.receipts = list(map(Receipt, spans, _counts(theirs, spans)))
        result.drafts, result.added = _joined(edit, [], theirs), _total(theirs)
        return result

    found = _compared(theirs, ours)
    lacking = _relabelled(found.lacking, theirs)
    unseen = _relabelled(_compared(lacking, old).lacking, theirs) if old else lacking
    unseen = _within(unseen, missing(ALL_TIME, past.deleted))
    counts = (_counts(drafts, spans) for drafts in (theirs, lacking, found.extra, unseen))
    taking = []
    for (span, given), held, absent, extra, candidates in zip(cells, *counts, strict=True):
        if held - absent >= given or candidates == held - given:
            if candidates and extra:
                sides = _within(unseen, [span]), _within(found.extra, [span])
                if dispute := _disagreement(*sides):
                    result.disputes.append(dispute)
                    continue
            taking.append(span)
            absent -= candidates
        elif candidates and held > given:
            result.disputes.append(
                f"the source has gained {held - given:,} rows within {span}, where migrated rows "
                "have since been removed or changed, so nothing says which are the new ones."
            )
            continue
        elif candidates and (extra or held < given) and not meets(past.edited, span):
            result.disputes.append(
                f"{candidates:,} rows of the source within {span} are not those that were migrated."
            )
            continue
        result.withheld += absent
        if held < given:
            result.lost.append(Receipt(span, given - held))
        if held > given or not meets(received, span):
            result.receipts.append(Receipt(span, held - given))

    # Coverage that the destination has given up stays open, as do the gaps beside it.
    there = union(draft.coverage for draft in ours)
    closed = union([*beyond(received, there), *past.deleted])
    arriving = [it for it in _within(unseen, union(taking)) if it.rows.rows]
    filled = union(draft.coverage for draft in arriving)
    gaining = beyond(covered, [*missing(ALL_TIME, taking), *there, *closed])
    gaining = [it for it in gaining if meets(filled, it) or not meets(closed, _widened(it))]
    result.added = _total(arriving)
    if not (arriving or gaining):
        return result
    whole = result.added == found.rows_lacking and found.theirs is theirs
    if whole and gaining == beyond((it.coverage for it in theirs), there):
        result.drafts = found.united(edit)  # It knows the order of rows that share a timestamp.
    else:
        # Reaching into a neighbour makes its name longer, instead of adding an empty file.
        reach = union([*there, *gaining])
        bridges = (_widened(it).within(reach[next(meeting(reach, it))]) for it in gaining)
        nothing = Spool(new[0].rows.workspace)
        empty = [replace(new[0], rows=nothing, coverage=span) for span in bridges]
        result.drafts = _joined(edit, [*ours, *empty], arriving)
    return result


def _joined(edit: DirectoryEdit, staying: Sequence[Draft], arriving: list[Draft]) -> list[Draft]:
    for draft in arriving:
        edit.gain(Checksums.of(draft.rows), [draft.rows])
    return merge([*staying, *arriving])


def _once(drafts: Sequence[Draft]) -> list[Draft]:
    """Without the copies that a consolidation leaves until it has removed its old files.

    Where two files overlap and one has all of the other's rows, those rows count once.
    """
    distinct: list[Draft] = []
    reaching: list[Draft] = []
    for draft in sorted(drafts, key=lambda it: (it.coverage.start, -it.coverage.end)):
        reaching = [it for it in reaching if it.coverage.end >= draft.coverage.start]
        if reaching and draft.rows.rows:
            shared = [cut_to(it, draft.coverage) for it in reaching]
            found = _compared([draft], shared)
            (rest,) = _relabelled(found.lacking, [draft])
            own = _total(_within([rest], union(it.coverage for it in shared)))
            if not (own and found.rows_extra):
                draft = rest
        distinct.append(draft)
        reaching.append(draft)
    return distinct


def _compared(theirs: Sequence[Draft], ours: Sequence[Draft]) -> Comparison:
    """By values alone, since a file's precision label depends on which other rows it holds."""
    if len({Precision.of(it.schema) for it in (*theirs, *ours) if it.rows.rows}) < 2:
        return Comparison(theirs, ours)

    def unlabelled(draft: Draft) -> Draft:
        labels = {k: v for k, v in (draft.schema.metadata or {}).items() if k not in PRECISION_KEYS}
        return replace(draft, schema=draft.schema.with_metadata(labels))

    return Comparison([*map(unlabelled, theirs)], [*map(unlabelled, ours)])


def _relabelled(drafts: Sequence[Draft], like: Sequence[Draft]) -> list[Draft]:
    return [replace(it, schema=other.schema) for it, other in zip(drafts, like, strict=True)]


def _disagreement(lacking: list[Draft], extra: list[Draft]) -> str | None:
    try:
        Comparison(lacking, extra).require_agreement()
    except DataError as error:
        return str(error)
    return None


def _within(drafts: Sequence[Draft], spans: Sequence[Interval]) -> list[Draft]:
    return [cut_to(it, spans[index]) for it in drafts for index in meeting(spans, it.coverage)]


def _widened(span: Interval) -> Interval:
    return Interval(span.start - 1, span.end + 1)


def _total(drafts: Sequence[Draft]) -> int:
    return sum(draft.rows.rows for draft in drafts)


def _counts(drafts: Sequence[Draft], spans: Sequence[Interval]) -> list[int]:
    """How many of the rows lie in each span."""
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    counts: npt.NDArray[np.int64] = np.zeros(len(spans), np.int64)
    for times in (ts_init(table) for draft in drafts for table in draft.rows):
        near = slice(ends.searchsorted(times[0]), starts.searchsorted(times[-1], "right"))
        counts[near] += times.searchsorted(ends[near], "right") - times.searchsorted(starts[near])
    return [int(count) for count in counts]
