"""Order books that cannot be built as they were."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.books import SNAPSHOT
from drydock.catalog.formats.columns import true_rows, whole, words
from drydock.catalog.quality.tally import Batch, Floats, RowCounts, as_floats


def judge_deltas(tally: RowCounts, batch: Batch) -> None:
    actions = whole(batch.table["action"])
    clears = true_rows(pc.equal(actions.dictionary, "CLEAR").take(actions.indices))
    flags = whole(batch.table["flags"]).fill_null(0).to_numpy()
    opening = clears | (flags & SNAPSHOT != 0)
    if not tally.carry.get("opened"):
        tally.mark("no snapshot", batch, ~np.logical_or.accumulate(opening))
        tally.carry["opened"] = bool(opening.any())
    _sequences(tally, batch, opening)


def judge_depths(tally: RowCounts, batch: Batch) -> None:
    bids, asks = (_best(whole(batch.table[side])) for side in ("bids", "asks"))
    tally.mark("crossed depth", batch, bids > asks)
    _sequences(tally, batch, np.zeros(len(bids), bool))


def _best(levels: pa.Array) -> Floats:
    """NaN for a side that is empty."""
    offsets, best = levels.offsets.to_numpy(), np.full(len(levels), np.nan)
    filled = offsets[1:] > offsets[:-1]
    best[filled] = as_floats(levels.values.field("price").take(offsets[:-1][filled]))
    return best


def _sequences(tally: RowCounts, batch: Batch, opening: np.ndarray) -> None:
    """A snapshot may begin the numbers again, and 0 stands for no number."""
    numbers = words(whole(batch.table["sequence"]))
    rows = np.flatnonzero((numbers != 0) | opening)
    numbers = np.append(np.uint64(tally.carry.get("sequence", 0)), numbers[rows])
    back = np.zeros(len(opening), bool)
    back[rows[numbers[1:] < numbers[:-1]]] = True
    tally.mark("sequence goes back", batch, back & ~opening)
    tally.carry["sequence"] = int(numbers[-1])
