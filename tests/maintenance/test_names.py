import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import JobFailedError
from drydock.catalog.formats.intervals import Interval, file_name
from support import nautilus
from support.maintained import QUOTES, data, spans
from support.tables import hourly, put, put_bytes, quotes, trades


def test_names_follow_rows_and_the_lost_coverage_is_reported(root):
    put(root, quotes([2, 4]), (0, 12))
    put(root, quotes([10, 15]), name="part-0.parquet", write_statistics=False)
    put_bytes(root, f"{QUOTES}/{file_name(Interval(20, 29))}")
    before, contents = nautilus.read_rows(root, "quotes"), sorted(data(root).values())
    report = Catalog(root).reset_names()
    assert spans(root) == [(2, 4), (10, 15), (20, 29)]
    assert (nautilus.read_rows(root, "quotes"), sorted(data(root).values())) == (before, contents)
    assert report.directories[QUOTES].uncovered == [str(Interval(0, 1)), str(Interval(5, 9))]
    assert not Catalog(root).reset_names().directories


@pytest.mark.parametrize("obstacle", ["would overlap", "needs the name", "cut short"])
def test_a_directory_is_checked_before_anything_in_it_is_renamed(root, obstacle):
    put(root, quotes([1, 2]), (0, 3))
    put(root, quotes([10, 15]), (4, 19))
    if obstacle == "would overlap":
        put(root, quotes([15, 20]))
    elif obstacle == "needs the name":
        put(root, quotes([30, 31]), (10, 15))
    else:
        put_bytes(root, f"{QUOTES}/{file_name(Interval(40, 49))}", b"PAR1")
    hourly(root, trades)
    before = spans(root)
    with pytest.raises(JobFailedError, match=obstacle) as caught:
        Catalog(root).reset_names()
    assert spans(root) == before
    assert list(caught.value.report.directories) == ["data/trades/EURUSD.SIM"]
