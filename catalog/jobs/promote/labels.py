"""Precision, which a stream states row by row and a catalog file by file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from drydock.catalog.engine.merge import MAX_LABEL_CHANGES, priceless_rows
from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Family, Precision
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs.promote.segments import LABEL, Labels, labels_in
from drydock.catalog.legacy.alterations import Alterations, Altered

ANY = -1
"""The label of a CLEAR or an empty book, which belongs with its neighbours."""

SIZES = 32

Tradable = Callable[[], int | None]
"""Finds the label that rows must not lose, which is their instrument's."""


class LabelLostError(DataError):
    """Rows of their instrument's precision would have to take a wider one."""


class _Stretch(NamedTuple):
    label: int
    first: int
    last: int


def label_of(precision: Precision) -> int:
    return (precision.price or 0) * SIZES + (precision.size or 0)


def precision_of(family: Family, label: int) -> Precision:
    digits = dict(zip(Precision._fields, divmod(max(label, 0), SIZES), strict=True))
    return Precision(**{kind: digits[kind] for kind in family.labelled})


def row_labels(family: Family, table: pa.Table, stated: Labels | int) -> Labels:
    labels = np.array(np.broadcast_to(stated, table.num_rows), np.int16)
    if family.labelled and not labels.all() and (blank := priceless_rows(table)) is not None:
        labels[blank.to_numpy() & (labels == 0)] = ANY
    return labels


def timed_labels(table: pa.Table, labels: Labels) -> pa.Table:
    return pa.table({"ts_init": table["ts_init"], LABEL: labels})


def keeps_changing(labelled: Spool) -> bool:
    return _stretches(labelled) is None


def by_precision(
    family: Family, labelled: Spool, alterations: Alterations, tradable: Tradable
) -> list[tuple[Interval, Precision]]:
    """Cut time into spans of one precision, given sorted `timed_labels`.

    A file never ends inside a timestamp, so rows that share one take the widest of their labels.
    So do all the rows if the label changes so often that each would be nearly a file of its own.
    """
    stretches = _stretches(labelled)
    if stretches is None:
        starts = {0: _widest(label for t in labelled for label in np.unique(labels_in(t)).tolist())}
    else:
        starts = _starts(stretches) or {0: 0}
    times = [next(same) for _, same in groupby(sorted(starts), starts.get)]
    cuts = [0, *times[1:], LAST_INSTANT + 1]
    spans = []
    for index, time in enumerate(times):
        span, chosen = Interval(cuts[index], cuts[index + 1] - 1), starts[time]
        spans.append((span, precision_of(family, chosen)))
        for table in labelled.between(span):
            labels = np.maximum(labels_in(table), 0)
            changed = np.unique(labels[labels != chosen], return_counts=True)
            if (
                len(changed[0])
                and (kept := tradable()) not in (None, chosen)
                and (labels_in(table) == kept).any()
            ):
                raise LabelLostError(
                    f"rows of precision {spans[-1][1]} are mixed with rows of their instrument's, "
                    f"{precision_of(family, kept or 0)}, which a backtest would then skip too. "
                    "Choose --off-step round, if both kinds are in one staged file, or --off-step "
                    "relabel to keep all under the wider label."
                )
            for label, count in zip(*changed, strict=True):
                detail = f"precision {precision_of(family, int(label))} to {spans[-1][1]}"
                alterations.note(Altered.RELABELLED, detail, int(count))
    return spans


def _starts(stretches: list[_Stretch]) -> dict[int, int]:
    """The label in force from each instant."""
    starts: dict[int, int] = {}
    for label, first, last in stretches:
        starts[first] = _widest([label, starts.get(first, 0)])
        if last > first:
            starts[first + 1] = starts[last] = label
    return starts


def _stretches(labelled: Spool) -> list[_Stretch] | None:
    """Each run of rows with one label, or None if there are too many."""
    found: list[_Stretch] = []
    for stretch in (stretch for table in labelled for stretch in _stretches_in(table)):
        if found and found[-1].label == stretch.label:
            found[-1] = found[-1]._replace(last=stretch.last)
        elif len(found) > MAX_LABEL_CHANGES:
            return None
        else:
            found.append(stretch)
    return found


def _stretches_in(table: pa.Table) -> Iterator[_Stretch]:
    stated = labels_in(table) != ANY
    labels, times = labels_in(table)[stated], ts_init(table)[stated]
    edges = np.flatnonzero(np.diff(labels, prepend=ANY, append=ANY))
    for first, stop in pairwise(edges):
        yield _Stretch(int(labels[first]), int(times[first]), int(times[stop - 1]))


def _widest(labels: Iterable[int]) -> int:
    prices, sizes = zip(*(divmod(max(label, 0), SIZES) for label in labels), strict=True)
    return int(max(prices) * SIZES + max(sizes))
