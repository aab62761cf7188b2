"""Numbers in the wrong unit, and lists that came out empty, change nothing."""

from datetime import timedelta

import pandas as pd
import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.bundles.fetching import fetch
from drydock.catalog.dataset.selection import EMPTY_LIST
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import DAY, HOUR, SECOND, parse_duration, parse_instant
from support.corpus import snapshot
from support.staging import stage
from support.tables import trades

START = 1_704_067_200 * SECOND
Y2000, Y2100 = 946_684_800, 4_102_444_800


def trade(ts_init, **more):
    row = {"price": "1.25", "size": 1, "aggressor_side": "BUY", "trade_id": "1"}
    return row | {"ts_event": ts_init, "ts_init": ts_init} | more


@pytest.fixture
def catalog(tmp_path):
    catalog = Catalog(tmp_path / "catalog")
    for start in (START, START + HOUR):
        catalog.write("trades", [trade(start)], "A.SIM", start=start, end=start + HOUR - 1)
    return catalog


@pytest.mark.parametrize("number", [7, "7", 86400.0, DAY, True, timedelta(-1)])
def test_a_duration_needs_its_unit(catalog, number):
    for job in (
        lambda: catalog.vacuum(number),
        lambda: catalog.consolidate(period=number),
        lambda: catalog.consolidate(max_gap=number),
    ):
        with pytest.raises(RefusedError, match="not a duration"):
            job()


def test_zero_and_timedeltas_are_durations(catalog):
    given = [0, "0", timedelta(0), timedelta(days=9999, microseconds=1), pd.Timedelta(1001, "ns")]
    assert list(map(parse_duration, given)) == [0, 0, 0, 9999 * DAY + 1000, 1001]
    assert catalog.consolidate(period=timedelta(hours=2)).files_added == 1
    assert catalog.vacuum(timedelta(days=7)).files_kept == 2
    assert catalog.vacuum(0).files_freed == 2


@pytest.mark.parametrize(
    ("unit", "scale"), [("seconds", 1), ("milliseconds", 10**3), ("microseconds", 10**6)]
)
def test_this_century_in_a_coarser_unit_is_refused(catalog, tmp_path, unit, scale):
    before = snapshot(tmp_path)
    for number, day in ((Y2000 * scale, "2000-01-01"), (Y2100 * scale - 1, "2099-12-31")):
        cause = f"as {unit} on {day}"
        for bound in ({"start": number}, {"end": str(number)}):
            for job in (catalog.query, catalog.delete_range, catalog.consolidate, catalog.check):
                with pytest.raises(RefusedError, match=cause):
                    job("trades", **bound)
        with pytest.raises(RefusedError, match=f"ts_event, row 1.*{cause}"):
            catalog.write("trades", [trade(START), trade(START, ts_event=number)], "B.SIM")
        with pytest.raises(RefusedError, match=f"ts_init, row 0.*{cause}"):
            catalog.write("trades", [trade(number, ts_event=START)], "B.SIM")
    assert snapshot(tmp_path) == before
    outside = [Y2000 * scale - 1, Y2100 * scale]
    assert list(map(parse_instant, outside)) == outside
    assert catalog.write("trades", list(map(trade, outside)), "B.SIM").rows == 2


def test_1970_is_taken_as_text_and_its_files_are_maintained(tmp_path):
    catalog, times = Catalog(tmp_path), ["1970-01-01T00:00:01Z", "1970-01-01T00:00:02Z"]
    for time in times:
        catalog.write("trades", [trade(time)], "A.SIM")
    assert catalog.consolidate().files_retired == 2
    assert catalog.query("trades", where=f"ts_init > {SECOND}").num_rows == 1
    assert catalog.delete_range("trades", start=times[1]).rows_removed == 1
    assert catalog.check().rows == 1


@pytest.mark.parametrize("choice", ["types", "identifiers"])
@pytest.mark.parametrize("empty", [list, tuple, lambda: iter([])])
def test_an_empty_list_selects_nothing(catalog, tmp_path, choice, empty):
    stage(tmp_path / "staging", trades([START]))
    (tmp_path / "catalog/data/trades/A.SIM/x.parquet.tmp").touch()
    before = snapshot(tmp_path)
    for job in (
        catalog.delete_range,
        catalog.consolidate,
        catalog.repair,
        catalog.reset_names,
        catalog.check,
        lambda **none: catalog.delete_range(start=START, **none),
        lambda **none: promote(tmp_path / "staging", catalog.store, remove_staged=True, **none),
    ):
        assert job(**{choice: empty()}).notices == [EMPTY_LIST]
    assert catalog.inspect(**{choice: empty()}).series == []
    with pytest.raises(RefusedError, match="An empty list"):
        fetch(catalog.store, tmp_path / "copy", **{choice: empty()})
    assert snapshot(tmp_path) == before
    assert catalog.query("trades", empty()).num_rows == 0
    assert catalog.query("trades").num_rows == 2
