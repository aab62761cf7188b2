import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.dataset.facts import NO_SCHEMA, describe
from drydock.catalog.formats import reader
from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.rules import RowError
from drydock.catalog.storage.local import LocalStore


def described(root, times, kind=TIMESTAMP, scan=False, **options):
    table = pa.table({"ts_init": pa.array(times, kind)})
    pq.write_table(table, root / "a.parquet", sorting_columns=[pq.SortingColumn(0)], **options)
    store = LocalStore(root)
    return describe(store, store.stat("a.parquet"), scan=scan)


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("group", [1, 3, 7, 50])
@pytest.mark.parametrize("batch", [2, 7, 100])
def test_spans_do_not_depend_on_statistics(tmp_path, monkeypatch, statistics, group, batch):
    monkeypatch.setattr(reader, "BATCH_ROWS", batch)
    times = np.random.default_rng(0).permutation(20).tolist()
    facts = described(tmp_path, times, row_group_size=group, write_statistics=statistics)
    parts = [times[start : start + group] for start in range(0, 20, group)]
    assert facts.group_spans == tuple((min(part), max(part)) for part in parts)
    assert (facts.rows, facts.span) == (20, (0, 19))


@pytest.mark.parametrize(("times", "ordered"), [([1, 2, 2, 3], True), ([1, 3, 2, 4], False)])
def test_a_scan_tests_the_declared_order(tmp_path, monkeypatch, times, ordered):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    assert described(tmp_path, times, scan=True).ordered is ordered


@pytest.mark.parametrize("bad", [None, -1])
def test_a_bad_time_is_named_by_its_row_in_the_file(tmp_path, monkeypatch, bad):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    with pytest.raises(RowError, match="ts_init, row 3"):
        described(tmp_path, [1, 2, 3, bad], write_statistics=False)


def test_other_formats_have_a_span_only_from_statistics(tmp_path):
    assert described(tmp_path, [4, 9], pa.uint64()).span == (4, 9)
    assert described(tmp_path, [4, 9], pa.uint64(), write_statistics=False).span is None
    assert described(tmp_path, ["4"], pa.string()).span is None


def test_a_zero_byte_file_has_no_schema(tmp_path):
    (tmp_path / "a.parquet").touch()
    store = LocalStore(tmp_path)
    facts = describe(store, store.stat("a.parquet"))
    assert (facts.schema, facts.rows, facts.span) == (NO_SCHEMA, 0, None)
