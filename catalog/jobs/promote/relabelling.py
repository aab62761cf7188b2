"""The precision of staged rows that share a timestamp with rows of the catalog."""

from __future__ import annotations

from drydock.catalog.dataset.facts import NO_SCHEMA
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import (
    by_precision,
    keeps_changing,
    label_of,
    row_labels,
    timed_labels,
)
from drydock.catalog.legacy.alterations import Alterations


def one_precision_per_tie(
    family: Family, drafts: list[Draft], alterations: Alterations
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
    for span, precision in by_precision(family, labelled, alterations):
        if (part := rows.between(span)).span:
            schema = family.schema(identifier, precision)
            covered.append(Draft(path, schema, part, part.span))
    return covered
