"""Looking at a local catalog after maintenance, without the code that maintains it."""

from itertools import pairwise
from pathlib import Path

import pytest

from drydock.catalog.formats.intervals import coverage_of
from support.corpus import snapshot
from support.faults import without_flushing
from support.tables import rows_of

QUOTES = "data/quotes/EURUSD.SIM"


def spans(root, directory=QUOTES):
    """The intervals in a directory's names, in order."""
    return sorted(tuple(coverage_of(path.name)) for path in Path(root, directory).glob("*.parquet"))


def disjoint(intervals):
    return all(earlier[1] < later[0] for earlier, later in pairwise(sorted(intervals)))


def data(root):
    return snapshot(Path(root, "data"))


def in_order(*tables):
    """The rows of the tables by `ts_init`, with an earlier table's ties first."""
    rows = [row for table in tables for row in rows_of(table)]
    return sorted(rows, key=lambda row: row["ts_init"])


@pytest.fixture
def root(tmp_path):
    with without_flushing():
        yield tmp_path / "catalog"
