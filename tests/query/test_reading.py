from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog import Catalog, DataSelection, DrydockError
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.columns import DECIMAL, TIMESTAMP, ts_init
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.journal.records import PENDING, Added, Commit
from drydock.catalog.query.shapes import with_floats
from drydock.catalog.storage.local import LocalStore
from support.corpus import CORPUS
from support.tables import (
    EURUSD,
    EURUSD_BARS,
    START,
    bars,
    hourly,
    put,
    put_bytes,
    quotes,
    rows_of,
    signals,
    trades,
)


class Watched(LocalStore):
    def __init__(self, root):
        super().__init__(root)
        self.touched, self.bytes = set(), 0

    def read(self, path, start=0, stop=None):
        content = super().read(path, start, stop)
        self.touched.add(path)
        self.bytes += len(content)
        return content

    def open(self, entry):
        self.touched.add(entry.path)
        self.bytes += entry.size
        return super().open(entry)


@pytest.fixture
def catalog(tmp_path):
    return Catalog(tmp_path)


def times(table):
    return ts_init(table).tolist()


FILES = st.lists(
    st.tuples(
        st.sampled_from(["A.SIM", "B.SIM", "C.SIM"]),
        st.lists(st.integers(0, 12), min_size=1, max_size=7),
        st.booleans(),
    ),
    min_size=1,
    max_size=6,
)


@given(FILES, st.integers(0, 5), st.integers(5, 12), st.integers(1, 6))
def test_a_query_is_a_stable_sort_of_its_files(tmp_path_factory, files, start, end, batch):
    root, written = tmp_path_factory.mktemp("catalog"), {}
    for number, (identifier, instants, statistics) in enumerate(files):
        table = quotes(instants, identifier, first=10 * number)
        name = file_name(Interval(min(instants), max(instants)), str(number))
        path = put(root, table, name=name, row_group_size=2, write_statistics=statistics)
        written[path] = [row | {"identifier": identifier} for row in rows_of(table)]
    rows = [row for path in sorted(written) for row in written[path]]
    wanted = sorted((r for r in rows if start <= r["ts_init"] <= end), key=lambda r: r["ts_init"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drydock.catalog.query.merge.BATCH_ROWS", batch)
        patch.setattr("drydock.catalog.formats.reader.BATCH_ROWS", batch)
        assert rows_of(Catalog(root).query("quotes", start=start, end=end)) == wanted


@pytest.mark.parametrize(
    "bounds",
    [
        {"start": START + HOUR, "end": START + 2 * HOUR - 1},
        {"where": f"ts_init >= {START + HOUR} AND {START + 2 * HOUR} > ts_init"},
        {"where": "ts_init BETWEEN '2024-01-01T01:00:00Z' AND '2024-01-01T01:59:59Z'"},
    ],
)
def test_one_hour_of_one_instrument_touches_one_file(tmp_path, bounds):
    paths = hourly(tmp_path, hours=4)
    hourly(tmp_path, hours=4, identifier="B.SIM")
    store = Watched(tmp_path)
    assert Catalog(store).query_quote_ticks([EURUSD], **bounds).num_rows == 4
    assert store.touched == {paths[1]}


def test_row_groups_outside_the_bounds_are_not_fetched(tmp_path):
    instants = np.arange(400_000)
    values = np.random.default_rng(0).random(len(instants))
    table = pa.table({"value": values, "ts_init": pa.array(instants, TIMESTAMP)})
    path = put(tmp_path, table, directory="data/custom/Signal", row_group_size=10_000)
    store = Watched(tmp_path)
    found = Catalog(store).query_custom_data("Signal", start=205_000, end=215_000)
    assert found["value"].to_pylist() == values[205_000:215_001].tolist()
    assert store.bytes < store.stat(path).size / 10
    assert Catalog(store).query("custom/Signal")["value"].to_pylist() == values.tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("ts_event <= ts_init", [0, 1]),
        (f"ts_init >= {START + 1}", [1, 2]),
        (f"{START + 1} < TS_INIT", [2]),
        (f'"ts_init" in ({START}, {START + 2})', [0, 2]),
        (f"ts_init not between {START} and {START + 1}", [2]),
        (f"ts_init = {START} or ts_init = {START + 2}", [0, 2]),
        (f"not ts_init > {START}", [0]),
        ("ts_init > '2024-01-01T00:00:00.000000001Z'", [2]),
        (f"ts_init > {START} and date_part('year', ts_event) = 2024", [1, 2]),
        ("ts_init - ts_event > 3 and ts_init >= '2024-01-01'", [0]),
        ("ts_init % 2 = 1", [1]),
        (f"ts_init > {START}.5", [1, 2]),
        ("ts_init > null", []),
        ("ts_init < now() and ts_init >= ts_event + interval '0 seconds'", [0, 1]),
        pytest.param(" and ".join(["size > 1"] * 249), [1, 2], id="long"),
        pytest.param("size" + " + 0" * 490 + " > 1", [1, 2], id="deep"),
        ("price = 0.3", [0]),
        ("price * 3 = 0.9", [0]),
        ("price * size > 1000000000", [2]),
        ("size / price > 1000", [1]),
        ("aggressor_side = 'SELL'", [1]),
        ("trade_id = 'ts_init > 5'", [2]),
        ("identifier = 'EUR/USD.SIM' and size < 2", [0]),
        (f"ts_init > {START + 5} and ts_init < {START}", []),
    ],
)
def test_where(catalog, tmp_path, where, rows):
    table = trades(
        [START, START + 1, START + 2],
        ts_event=[START - 5, START + 1, START + 9],
        price=["0.3", "1.1", "65000"],
        size=[1, 5000, 20000],
        trade_id=["a", "b", "ts_init > 5"],
    )
    put(tmp_path, table)
    assert times(catalog.query("trades", where=where)) == [START + row for row in rows]


@pytest.mark.parametrize(
    "where",
    [
        "nonsense > 1",
        "bid_price",
        "true; drop table rows",
        "true) or (false",
        "bid_price in (select 1 from 'other.csv')",
        " or ".join(["bid_size = 1"] * 5000),
    ],
    ids=lambda where: where[:20],
)
def test_a_bad_filter_is_refused_even_when_no_row_is_in_bounds(catalog, tmp_path, where):
    hourly(tmp_path)
    with pytest.raises(RefusedError, match="filter"):
        catalog.query("quotes", end=1, where=where)


@given(st.lists(st.tuples(st.integers(-(10**13), 10**13), st.integers(0, 16)), max_size=3))
def test_floats_are_the_nearest_to_their_decimals(values):
    decimals = [Decimal(steps).scaleb(-places) for steps, places in values]
    table = pa.table({"price": pa.array(decimals, DECIMAL)})
    assert with_floats(table)["price"].to_pylist() == list(map(float, decimals))


def test_a_stream_has_batches_of_the_catalogs_size(tmp_path):
    hourly(tmp_path)
    catalog = Catalog(tmp_path, batch_size=3)
    batches = list(catalog.stream("quotes"))
    assert max(map(len, batches)) == 3
    assert pa.Table.from_batches(batches) == catalog.query("quotes")


def test_explicit_files(catalog, tmp_path):
    paths = hourly(tmp_path)
    assert catalog.query("quotes", files=[paths[0], tmp_path / paths[2]]).num_rows == 8
    assert catalog.query("quotes", files=[]).num_rows == 0
    with pytest.raises(RefusedError, match="not one of the quotes files"):
        catalog.query("quotes", files=["../secret.parquet"])


def test_nothing_found_is_an_empty_table_with_its_columns(catalog, tmp_path):
    hourly(tmp_path)
    for table in (catalog.query("quotes", "B.SIM"), catalog.query("quotes", end=1)):
        assert (table.num_rows, table.column_names) == (0, catalog.query("quotes").column_names)
    assert catalog.query_instruments().num_rows == catalog.query("custom/X").num_rows == 0


def test_an_instrument_id_stands_for_its_bar_types(catalog, tmp_path):
    five = "EUR/USD.SIM-5-MINUTE-BID-INTERNAL"
    for bar_type in (EURUSD_BARS, five, "EUR/USD.SIM-X.SIM-1-DAY-LAST-EXTERNAL"):
        put(tmp_path, bars([START], bar_type))
    assert catalog.query_bars(EURUSD)["identifier"].to_pylist() == [EURUSD_BARS, five]
    assert catalog.query_bars(five)["identifier"].to_pylist() == [five]


def test_tolerated_layouts_are_read_by_name(catalog, tmp_path):
    table = trades([1, 2])
    odd = table.set_column(2, "aggressor_side", table["aggressor_side"].cast(pa.large_string()))
    put(tmp_path, odd.select([1, 0, 2, 3, 4, 5]))
    put_bytes(tmp_path, f"data/trades/EURUSD.SIM/{file_name(Interval(3, 4))}")
    put(tmp_path, table[:0], (5, 6))
    assert rows_of(catalog.query("trades").drop_columns("identifier")) == rows_of(table)


@pytest.mark.parametrize("group", ["1.231.0-cython", "1.231.0-pyo3"])
def test_a_legacy_catalog_names_migrate(group):
    catalog = Catalog(next((CORPUS / "legacy" / group).glob("quotes*")))
    for read in (catalog.query, catalog.stream, catalog.last_timestamp):
        with pytest.raises(DrydockError, match="drydock migrate"):
            read("quotes")


def test_a_damaged_file_is_named(catalog, tmp_path):
    path = hourly(tmp_path)[1]
    put_bytes(tmp_path, path, b"torn")
    with pytest.raises(DrydockError, match=path):
        catalog.query("quotes", EURUSD)


def test_a_commit_under_way_doubles_no_row(catalog, tmp_path):
    hourly(tmp_path)
    before, sources = catalog.query("quotes"), catalog.store.files("data")
    merged = put(tmp_path, before.drop_columns("identifier"))
    commit = Commit("run", "1-a", "consolidate", (Added(merged, 0, "", 0),), tuple(sources), {})
    put_bytes(tmp_path, commit.record(PENDING), commit.to_bytes())
    assert catalog.query("quotes") == before


def test_a_stream_goes_on_when_its_files_are_replaced(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr("drydock.catalog.query.merge.BATCH_ROWS", 1)
    paths = hourly(tmp_path, hours=24)
    before = catalog.query("quotes")
    stream = catalog.stream("quotes")
    first = stream.read_next_batch()
    put(tmp_path, before.drop_columns("identifier"))
    for path in paths:
        (tmp_path / path).unlink()
    assert rows_of(pa.Table.from_batches([first, *stream])) == rows_of(before)


def test_replay_merges_selections_by_ts_init(catalog, tmp_path):
    put(tmp_path, quotes([1, 3, 5]))
    put(tmp_path, quotes([2, 3], "B.SIM"))
    put(tmp_path, trades([3, 4, 9], size=[7, 1, 7]))
    put(tmp_path, bars([0, 6]))
    put(tmp_path, bars([2], "EUR/USD.SIM-1-MINUTE-LAST-INTERNAL"))
    merged = catalog.replay(
        DataSelection("trades", EURUSD, filter_expr="size > 5", end_time=8),
        DataSelection("QuoteTick", instrument_ids=[EURUSD, "B.SIM"], start_time=2),
        DataSelection("bars", EURUSD, bar_spec="1-MINUTE-LAST"),
    ).read_all()
    assert [(r["ts_init"], r["type_name"], r["identifier"]) for r in rows_of(merged)] == [
        (0, "Bar", EURUSD_BARS),
        (2, "QuoteTick", "B.SIM"),
        (3, "TradeTick", EURUSD),
        (3, "QuoteTick", "B.SIM"),
        (3, "QuoteTick", EURUSD),
        (5, "QuoteTick", EURUSD),
        (6, "Bar", EURUSD_BARS),
    ]
    for selection in (DataSelection("quotes"), DataSelection("quotes", "C.SIM")):
        with pytest.raises(RefusedError):
            catalog.replay(selection)


def test_coverage_and_first_and_last_rows(catalog, tmp_path):
    assert Catalog(tmp_path / "new").missing_intervals("quotes", EURUSD, 1, 9) == [(1, 9)]
    put(tmp_path, signals([12, 15]), (10, 19))
    put(tmp_path, signals([33]), (30, 39))
    put(tmp_path, signals([22], "EURUSD.SIM"))
    ours = ("custom/Signal", EURUSD)
    assert catalog.intervals(*ours) == [(10, 19), (30, 39)]
    assert catalog.missing_intervals(*ours, 0, 35) == [(0, 9), (20, 29)]
    assert (catalog.first_timestamp(*ours), catalog.last_timestamp(*ours)) == (12, 33)
    assert catalog.last_timestamp("quotes", EURUSD) is None


@pytest.mark.parametrize("window", ["OVER ()", "IGNORE NULLS OVER ()", "/* rows */ OVER ()"])
def test_a_window_function_is_refused_however_it_is_spelled(tmp_path, window):
    put(tmp_path, quotes([START, START + 1]))
    with pytest.raises(RefusedError, match="a window function"):
        Catalog(tmp_path).query("quotes", where=f"bid_price = lag(bid_price) {window}")
