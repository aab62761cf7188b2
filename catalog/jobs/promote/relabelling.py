"""The precision of staged rows that cannot keep theirs, being mixed with rows of another."""

from __future__ import annotations

from copy import deepcopy

import numpy as np

from drydock.catalog.dataset.facts import NO_SCHEMA
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.fixed_point import off_step
from drydock.catalog.formats.rules import measures
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import (
    LabelLostError,
    Tradable,
    by_precision,
    keeps_changing,
    label_of,
    precision_of,
    row_labels,
    timed_labels,
)
from drydock.catalog.jobs.promote.segments import Segment, labels_in, untagged
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.precision import snapped
from drydock.catalog.legacy.supplied import ROUND


def one_precision_per_tie(
    family: Family, drafts: list[Draft], alterations: Alterations, tradable: Tradable
) -> list[Draft]:
    """Where old and new rows differ in precision on one timestamp, give them one label."""
    filled = [draft for draft in drafts if draft.rows.rows]
    identifiers = {family.identifier_in(draft.schema) for draft in filled}
    if (
        family.kind is not Kind.MARKET_DATA
        or len({Precision.of(draft.schema) for draft in filled}) == 1
        or len(identifiers) > 1
        or not all(draft.schema.equals(family.columns) for draft in filled)
    ):
        return drafts
    labelled = Spool(filled[0].rows.workspace)
    for draft in filled:
        label = label_of(Precision.of(draft.schema))
        for table in draft.rows:
            labelled.append(timed_labels(table, row_labels(family, table, label)))
    labelled = labelled.sorted()
    if keeps_changing(labelled):  # Rows already in the catalog are not relabelled wholesale.
        return drafts
    rows, identifier = Spool.joined([d.rows for d in filled]).sorted(), identifiers.pop()
    path = drafts[0].directory
    covered = [Draft(path, NO_SCHEMA, Spool(rows.workspace), d.coverage) for d in drafts]
    for span, precision in by_precision(family, labelled, alterations, tradable):
        if (part := rows.between(span)).span:
            schema = family.schema(identifier, precision)
            covered.append(Draft(path, schema, part, part.span))
    return covered


def narrowed(
    segment: Segment, tradable: Tradable, choice: str | None, alterations: Alterations
) -> Segment:
    """The segment under its instrument's label, if its rows would otherwise lose that.

    Values that do not fit it are rounded if that is the `choice`. Otherwise nothing changes, and
    the rows fail if they come to be added. This precedes matching, which goes by values.
    """
    family, workspace = segment.series.family, segment.rows.workspace
    if not family.labelled or not _loses_label(segment, tradable):
        return segment
    label = tradable()
    assert label is not None
    precision = precision_of(family, label)
    columns = (column for table in segment.rows for column in measures(untagged(table)))
    if choice != ROUND and any(
        len(off_step(it.values, getattr(precision, it.kind))) for it in columns
    ):
        return segment
    fitted, expected = Segment(segment.file, segment.series, workspace), deepcopy(segment.checksums)
    rows = map(untagged, segment.rows)
    for table in snapped(rows, precision, 0, expected, alterations, rounding=family.labelled):
        fitted.append(table, row_labels(family, table, label))
    expected.require_exactly(fitted.checksums)
    others = sum(np.count_nonzero(labels_in(table) != label) for table in segment.rows)
    alterations.note(Altered.RELABELLED, f"to the instrument's precision, {precision}", int(others))
    return fitted


def _loses_label(segment: Segment, tradable: Tradable) -> bool:
    ends = {int(end(labels_in(table))) for table in segment.rows for end in (np.min, np.max)}
    if len(ends) == 1:
        return False
    labelled = Spool(segment.rows.workspace, (timed_labels(t, labels_in(t)) for t in segment.rows))
    try:
        by_precision(segment.series.family, labelled.sorted(), Alterations(), tradable)
    except LabelLostError:
        return True
    return False
