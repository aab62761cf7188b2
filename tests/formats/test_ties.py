"""The order of tied rows, held against plain lists."""

import random

import pyarrow as pa
import pytest

from drydock.catalog.errors import VerificationError
from drydock.catalog.formats import ties
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.spool import Workspace


def batches(rows, size=3):
    table = pa.table({"ts_init": [time for time, _ in rows], "value": [v for _, v in rows]})
    return [table.slice(start, size) for start in range(0, len(rows), size)]


def passes(sources, written, directory, **options):
    try:
        ties.require_tie_order(
            [*map(batches, sources)], [batches(written)], 24, Workspace(directory), **options
        )
    except VerificationError:
        return False
    return True


def by_time(rows):
    return sorted(rows, key=lambda row: row[0])


def random_rows(draw, count):
    return [(draw.randrange(3), draw.randrange(3)) for _ in range(count)]


def test_checksums_see_any_other_order_however_the_rows_are_batched():
    draw = random.Random(1)
    for _ in range(300):
        rows = by_time(random_rows(draw, 7))
        other = draw.choice([rows, by_time(draw.sample(rows, len(rows)))])
        ours, theirs = (Checksums.of(batches(it, draw.randint(1, 7))) for it in (rows, other))
        ours.require_in(theirs)
        assert ours.same_order(theirs) == (rows == other)


@pytest.mark.parametrize("at_once", [10, 100])
def test_exactly_the_subsequences_of_a_stable_sort_pass(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(ties, "ROWS_AT_ONCE", at_once)
    draw, verdicts = random.Random(2), set()
    for _ in range(200):
        sources = [random_rows(draw, draw.randint(1, 8)) for _ in range(draw.randint(1, 3))]
        merged = by_time(row for source in sources for row in source)
        written = [row for row in merged if draw.random() < 0.8]
        if draw.random() < 0.5:
            written = by_time(draw.sample(written, len(written)))
        rest = iter(merged)
        verdicts.add(right := all(row in rest for row in written))
        assert passes(sources, written, tmp_path) == right
    assert verdicts == {True, False} and not list(tmp_path.iterdir())


def test_a_copy_is_no_excuse_for_another_order(tmp_path):
    add, delete = (5, 1), (5, 2)
    sources = [[add, delete], [add, delete], [add]]
    assert passes(sources, [add, delete], tmp_path, copies=True)
    assert not passes(sources, [delete, add], tmp_path, copies=True)
