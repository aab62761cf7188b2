"""Merging the rows of one directory's files into ordered drafts with disjoint names."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.instants import LAST_INSTANT, format_instant
from drydock.catalog.formats.intervals import Interval, hull, overlapping
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft

MAX_LABEL_CHANGES = 100
PRECISION_KEYS = {b"price_precision", b"size_precision"}

Combine = Callable[[Sequence[Draft]], Spool]


def interleave(drafts: Sequence[Draft]) -> Spool:
    """Every row, in order. On one timestamp, an earlier draft's rows come first."""
    return Spool.joined([draft.rows for draft in drafts]).sorted()


def merge(drafts: Sequence[Draft], combine: Combine = interleave) -> list[Draft]:
    """The same rows and coverage, in drafts whose names do not overlap, by time.

    Drafts whose rows overlap become one, through `combine`, in the order given. Where only names
    overlap they are trimmed. Different precisions stay in different drafts, cut between
    timestamps; a `DataError` says if that cannot be done. Different identifiers are never mixed,
    so theirs are the only names that may still overlap.
    """
    place = {id(draft): index for index, draft in enumerate(drafts)}
    merged: list[Draft] = []
    for cluster in overlapping(sorted(drafts, key=_coverage), _coverage):
        for lane in lanes(cluster, span_of):
            merged += _disjoint(lane, combine, lambda draft: place[id(draft)])
    return sorted(merged, key=_coverage)


def lanes(drafts: Sequence[Draft], extent: Callable[[Draft], Interval]) -> list[list[Draft]]:
    """The drafts as one sequence, or one for each identifier if two of those overlap."""
    filled = sorted((draft for draft in drafts if draft.rows.rows), key=extent)
    groups = (group for group in overlapping(filled, extent) if len(group) > 1)
    if all(len(set(map(identity, group))) == 1 for group in groups):
        return [list(drafts)]
    by_identity = defaultdict(list)
    for draft in drafts:
        by_identity[identity(draft) if draft.rows.rows else None].append(draft)
    return list(by_identity.values())


def identity(draft: Draft) -> str:
    """Whose rows they are. Custom data says so in a column, which Nautilus reads once a batch."""
    labels = labels_of(draft.schema)
    if "data_type" in draft.schema.names and draft.rows.rows:
        stated = next(iter(draft.rows))["data_type"][0].as_py()
        with suppress(TypeError, ValueError):
            stated = json.dumps(json.loads(stated), sort_keys=True)
        return f"{labels.get('instrument_id', '')}{stated}"
    return labels.get("bar_type") or labels.get("instrument_id", "")


def host(first: Draft, second: Draft) -> Draft | None:
    """The one whose schema suits a file of the rows of both, if there can be such a file."""
    if not (first.rows.rows and second.rows.rows):
        return second if second.rows.rows or not first.schema.names else first
    if not first.schema.equals(second.schema) or identity(first) != identity(second):
        return None
    ours, theirs = first.schema.metadata or {}, second.schema.metadata or {}
    differing = {key for key, _ in ours.items() ^ theirs.items()}
    if differing <= PRECISION_KEYS:
        if priceless(first):
            return second
        if not differing or priceless(second):
            return first
    return None


def span_of(draft: Draft) -> Interval:
    """From the first row to the last, or the coverage if there are none."""
    return draft.rows.span or draft.coverage


def priceless(draft: Draft) -> bool:
    """Nautilus labels a file of CLEARs or of empty books 0/0. It belongs with its neighbours."""
    if Precision.of(draft.schema) != (0, 0) or not {"order_id", "bids"} & {*draft.schema.names}:
        return False
    tests = map(priceless_rows, draft.rows)
    return all(test is not None and pc.all(test).as_py() for test in tests)


def priceless_rows(table: pa.Table) -> pa.ChunkedArray | None:
    """Which rows are a CLEAR or an empty book. None for types that have neither."""
    if {"action", "order_id"} <= set(table.column_names):
        return pc.equal(table["action"].cast(pa.string()), "CLEAR")
    if {"bids", "asks"} <= set(table.column_names):
        levels = pc.add(pc.list_value_length(table["bids"]), pc.list_value_length(table["asks"]))
        return pc.equal(levels, 0)
    return None


def _coverage(draft: Draft) -> Interval:
    return draft.coverage


def _disjoint(
    drafts: Sequence[Draft], combine: Combine, place: Callable[[Draft], int]
) -> Iterable[Draft]:
    for cluster in overlapping(drafts, _coverage):
        covered = hull(map(_coverage, cluster))
        filled = sorted((draft for draft in cluster if draft.rows.rows), key=span_of)
        runs = [
            run
            for group in overlapping(filled, span_of)
            for run in _untangled(_by_label(sorted(group, key=place), combine))
        ] or [max(cluster, key=lambda draft: len(draft.schema))]
        start = covered.start
        for run, following in zip(runs, [*runs[1:], None], strict=True):
            end = min(run.coverage.end, span_of(following).start - 1) if following else covered.end
            yield replace(run, coverage=Interval(start, end))
            start = end + 1


def _by_label(drafts: Sequence[Draft], combine: Combine) -> list[Draft]:
    """One draft for each set of labels among drafts whose rows overlap."""
    if len(drafts) == 1:
        return list(drafts)
    groups: list[list[int]] = []
    for index in sorted(range(len(drafts)), key=lambda index: priceless(drafts[index])):
        draft = drafts[index]
        homes = [group for group in groups if host(drafts[group[0]], draft)]
        if len(homes) > 1:  # Rows without prices go with the rows that they lie among.
            meets = span_of(draft).intersects
            homes.sort(key=lambda group: not any(meets(span_of(drafts[i])) for i in group))
        if homes:
            homes[0].append(index)
        else:
            groups.append([index])
    combined = []
    for group in groups:
        members = [drafts[index] for index in sorted(group)]
        rows = combine(members) if len(members) > 1 else members[0].rows
        combined.append(
            replace(drafts[group[0]], rows=rows, coverage=hull(map(_coverage, members)))
        )
    return combined


def _untangled(drafts: list[Draft]) -> list[Draft]:
    """Drafts that cannot share a file, cut wherever the rows pass from one to another."""
    runs: list[Draft] = []
    allowed = len(drafts) + MAX_LABEL_CHANGES
    while len(drafts) > 1:
        first, second, *others = sorted(drafts, key=span_of)
        turn = span_of(second).start
        if turn == span_of(first).start or len(runs) == allowed:
            raise DataError(
                f"rows {_unlike(first, second)} are mixed at {format_instant(turn)}, so they can "
                "neither share a file nor be cut apart. Move the unwanted file out of the catalog."
            )
        runs.append(replace(first, rows=first.rows.between(Interval(0, turn - 1))))
        rest = first.rows.between(Interval(turn, LAST_INSTANT))
        drafts = [second, *others, *([replace(first, rows=rest)] if rest.rows else [])]
    return runs + drafts


def _unlike(first: Draft, second: Draft) -> str:
    ours, theirs = Precision.of(first.schema), Precision.of(second.schema)
    return f"of precision {ours} and {theirs}" if ours != theirs else "of different schemas"
