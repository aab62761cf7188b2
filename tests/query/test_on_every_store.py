import numpy as np
import pyarrow as pa
import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import JobFailedError
from drydock.catalog.jobs.inspect.page import render_page
from support.servers import SECRET
from support.tables import EURUSD, put, quotes, rows_of

HOSTILE = ["../../up.SIM", "*.SIM", "A[1].SIM", "<script>.SIM", "x' OR '1'='1.SIM", "é %20#?.SIM"]


@pytest.fixture
def catalog(place):
    return Catalog(place.uri, place.options, max_row_group_size=20_000)


def test_write_query_extend_inspect_and_check(catalog):
    for instants in ([10, 11, 11], [20, 21]):
        catalog.write_quote_ticks(quotes(instants))
    with pytest.raises(OSError, match="overlaps"):
        catalog.write_quote_ticks(quotes([11, 12]))
    found = catalog.query_quote_ticks(EURUSD, end=20, where="ts_init > 10")
    wanted = rows_of(quotes([10, 11, 11]))[1:] + rows_of(quotes([20]))
    assert rows_of(found.drop_columns("identifier")) == wanted
    catalog.extend_coverage("quotes", EURUSD, 12, 15)
    assert catalog.missing_intervals("quotes", EURUSD, 10, 21) == [(16, 19)]
    assert catalog.check().rows == 5

    put(catalog.store, quotes([21, 30]))
    assert catalog.inspect().series[0].overlaps == [(21, 21)]
    with pytest.raises(JobFailedError, match="drydock repair") as failure:
        catalog.check()
    assert SECRET not in f"{failure.value.report} {catalog} {render_page(catalog.inspect())}"


def test_part_of_a_large_file(catalog):
    instants = np.arange(200_000)
    values = np.random.default_rng(0).random(len(instants))
    catalog.write(
        "custom/Noise", pa.table({"x": values, "ts_event": instants, "ts_init": instants})
    )
    found = catalog.query("custom/Noise", start=99_999, end=100_001)
    assert found["x"].to_pylist() == values[99_999:100_002].tolist()


def test_hostile_identifiers_stay_text(catalog):
    identifiers = [*HOSTILE, "A1.SIM"]
    for identifier in identifiers:
        catalog.write_quote_ticks(quotes([1], identifier))
    paths = [entry.path.split("/") for entry in catalog.store.files("data")]
    assert [(len(path), path[1]) for path in paths] == [(4, "quotes")] * len(identifiers)
    for identifier in HOSTILE:
        found = catalog.query("quotes", identifier, where="bid_size > 0")
        assert found["identifier"].to_pylist() == [identifier]
    assert {series.identifier for series in catalog.inspect().series} == set(identifiers)
