"""What operating systems and tools leave in a catalog."""

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import JobFailedError
from drydock.catalog.formats.litter import left_by
from support import nautilus
from support.tables import START, put, put_bytes, quotes

HOME = "data/quotes/EURUSD.SIM"
READ_BY_NAUTILUS = ["._x.parquet", "@eaDir/x.parquet", ".ipynb_checkpoints/x-checkpoint.parquet"]


@pytest.fixture
def catalog(tmp_path):
    for n in range(3):
        put(tmp_path, quotes([START + n]))
    return Catalog(tmp_path)


@pytest.mark.parametrize("name", [*READ_BY_NAUTILUS, ".DS_Store"])
def test_every_command_passes_it_over_and_lists_it(catalog, tmp_path, name):
    put_bytes(tmp_path, f"{HOME}/{name}", b"junk")
    reports = [catalog.inspect(), catalog.consolidate(), catalog.repair(), catalog.reset_names()]
    for report in reports:
        (notice,) = (it for it in report.notices if "passed over" in it)
        assert name.rpartition("/")[2] in notice
        assert ("Nautilus" in notice) == (name in READ_BY_NAUTILUS)
    catalog.write("quotes", quotes([START + 9]))
    assert catalog.query("quotes").num_rows == 4
    assert (tmp_path / HOME / name).read_bytes() == b"junk"

    (tmp_path / HOME / name).unlink()
    assert not [it for it in catalog.inspect().notices if "passed over" in it]


def test_check_fails_only_where_nautilus_does(catalog, tmp_path):
    put_bytes(tmp_path, f"{HOME}/.DS_Store", b"junk")
    assert any(".DS_Store" in notice for notice in catalog.check().notices)
    assert len(nautilus.read_objects(tmp_path, "quotes")) == 3

    put_bytes(tmp_path, f"{HOME}/._x.parquet", b"junk")
    with pytest.raises(Exception, match="Parquet error"):
        nautilus.read_objects(tmp_path, "quotes")
    with pytest.raises(JobFailedError, match=r"\._x.parquet: macOS left it"):
        catalog.check()


@pytest.mark.parametrize("directory", ["_GSPC.INDEX", ".SPX.X", "._A.X", "~$A.X", "A.git"])
def test_no_identifier_is_taken_for_it(directory):
    assert left_by(f"data/quotes/{directory}/part-0.parquet") is None
