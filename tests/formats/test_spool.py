import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog.formats import spool
from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.spool import Spool, Workspace


def tables(parts):
    first = 0
    for times in parts:
        rows = pa.array(range(first, first + len(times)), pa.int64())
        yield pa.table({"ts_init": pa.array(times, TIMESTAMP), "row": rows})
        first += len(times)


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=5), st.sampled_from([0, 200, 10**6])
)
def test_sorting_is_stable_in_memory_and_on_disk(tmp_path_factory, parts, budget):
    workspace = Workspace(tmp_path_factory.getbasetemp() / "spool", budget)
    times = [time for part in parts for time in part]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "SORT_BYTES", 100)
        ordered = Spool(workspace, tables(parts)).sorted()
    found = [row for table in ordered for row in table["row"].to_pylist()]
    assert found == sorted(range(len(times)), key=times.__getitem__)


def test_rows_past_the_budget_go_to_disk_until_the_spool_is_dropped(tmp_path):
    workspace = Workspace(tmp_path, budget=40)
    rows = Spool(workspace, tables([[1, 2], [3, 4], [5, 6]]))
    assert len(list(tmp_path.iterdir())) == 2
    del rows
    kept = Spool(workspace, tables([[1, 2]]))
    assert kept.rows == 2 and not list(tmp_path.iterdir())
