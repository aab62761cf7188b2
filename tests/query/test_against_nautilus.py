"""Nautilus 2.x reads what each writer wrote, and its queries agree with ours."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog
from drydock.catalog.dataset.selection import families_in
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import Kind
from support import nautilus
from support.corpus import CORPUS
from support.tables import EURUSD, EURUSD_BARS, START, bars, put, quotes, rows_of, trades

CURRENT = Catalog(CORPUS / "current")
FAMILIES = families_in(CURRENT.store)
BUILT_IN = [family for family in FAMILIES if family.kind is not Kind.CUSTOM]


@pytest.fixture(scope="module", autouse=True)
def news_score_class():
    from nautilus_trader.model.custom import customdataclass

    @customdataclass
    class NewsScore:
        instrument_id: nautilus.model.InstrumentId
        label: str
        score: float
        count: int
        flag: bool

    nautilus.model.register_custom_data_class(NewsScore)


def their_table(root, family):
    catalog, selector = nautilus.open_catalog(root), nautilus.selector(family.directory)
    if family.kind is Kind.INSTRUMENT:  # Their Arrow form is for display.
        rows = [each.to_dict() for each in catalog.instruments(instrument_type=selector)]
        return pa.Table.from_pylist(rows).drop_columns("info")
    if family.kind is Kind.RECORD:
        data = catalog.query_record_arrow_bytes(selector, display=False)
    else:
        data = catalog.query_data_arrow_bytes(selector, display=False)
    return pa.ipc.open_stream(data).read_all()


@pytest.fixture(scope="module")
def rewritten(tmp_path_factory):
    root = tmp_path_factory.mktemp("rewritten")
    catalog = Catalog(root)
    catalog.write_instruments(CURRENT.query_instruments())
    for family in FAMILIES:
        if family.kind is not Kind.INSTRUMENT:
            catalog.write(family.directory, CURRENT.query(family.directory))
    return root


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_our_query_gives_nautiluss_rows_in_its_order(family):
    ours, theirs = CURRENT.query(family.directory), their_table(CORPUS / "current", family)
    stored = [name for name in ours.column_names if name != "identifier"]
    if family.kind is Kind.INSTRUMENT:
        stored = [name for name in stored if name not in ("info", "venue_name")]
    assert ours.num_rows
    assert rows_of(ours.select(stored)) == rows_of(theirs.select(stored))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_each_writer_writes_what_nautilus_did(rewritten, family):
    [ours], [theirs] = (
        list((root / family.path()).rglob("*.parquet")) for root in (rewritten, CORPUS / "current")
    )
    assert ours.parent.name == theirs.parent.name
    assert pq.read_schema(ours) == pq.read_schema(theirs)
    assert labels_of(pq.read_schema(ours)) == labels_of(pq.read_schema(theirs))
    original = their_table(CORPUS / "current", family)
    assert rows_of(their_table(rewritten, family)) == rows_of(original)
    if family in BUILT_IN:
        decoded = nautilus.read_rows(rewritten, family.directory)
        assert decoded and decoded == nautilus.read_rows(CORPUS / "current", family.directory)


def test_nautilus_decodes_custom_data_written_from_pandas(tmp_path):
    nautilus.model.register_custom_data_class(nautilus.persistence.RustTestCustomData)
    columns = {"instrument_id": EURUSD, "value": [1.5, 2.5], "flag": [True, False]}
    frame = pd.DataFrame(columns | {"ts_event": [1, 2], "ts_init": [1, 2]})
    Catalog(tmp_path).write_custom_data("RustTestCustomData", frame, EURUSD)
    selector = nautilus.selector("custom/RustTestCustomData")
    found = nautilus.open_catalog(tmp_path).query_custom_data(selector, [EURUSD])
    assert [(each.data.value, each.data_type.identifier) for each in found] == [
        (1.5, EURUSD),
        (2.5, EURUSD),
    ]


@pytest.mark.parametrize("compression", [0, 1, 2, 4, 5, 6])
def test_nautilus_reads_and_consolidates_floats_in_every_codec(tmp_path, compression):
    catalog = Catalog(tmp_path, compression=compression)
    for instant, price in ((1, 42000.57), (2, 0.1 + 0.2)):
        row = rows_of(trades([instant]))[0] | {"price": price}
        catalog.write_trade_ticks([row], EURUSD, price_precision=2, size_precision=0)
    nautilus.open_catalog(tmp_path).consolidate_catalog()
    assert [row["price"] for row in nautilus.read_rows(tmp_path, "trades")] == ["42000.57", "0.30"]


def test_tied_rows_of_several_instruments_come_in_nautiluss_order(tmp_path):
    catalog, random = Catalog(tmp_path, max_row_group_size=500), np.random.default_rng(1)
    for identifier in ("B.SIM", "A/B.SIM", "C.SIM"):
        for first in (START, START + 100):
            instants = np.sort(random.integers(first, first + 100, 1200)).tolist()
            catalog.write_quote_ticks(quotes(instants, identifier))
    chosen = {"start": START + 30, "end": START + 170}
    theirs = nautilus.open_catalog(tmp_path).query_quote_ticks(
        where_clause="bid_size > 2000", **chosen
    )
    ours = rows_of(catalog.query_quote_ticks(where="bid_size > 2000", **chosen))
    assert len(ours) > 1000
    assert [(r["identifier"], r["ts_init"], r["bid_price"]) for r in ours] == [
        (str(q.instrument_id), q.ts_init, q.bid_price.as_decimal()) for q in theirs
    ]


def test_a_backtest_data_config_is_a_selection(tmp_path):
    from nautilus_trader.config import BacktestDataConfig

    model = nautilus.model
    put(tmp_path, bars([START - 1, START, START + 1]))
    put(tmp_path, bars([START], "EUR/USD.SIM-5-MINUTE-LAST-EXTERNAL"))
    config = BacktestDataConfig(
        data_type=model.NautilusDataType.Bar,
        catalog_path=str(tmp_path),
        instrument_id=model.InstrumentId.from_str(EURUSD),
        bar_spec=model.BarSpecification(1, model.BarAggregation.MINUTE, model.PriceType.LAST),
        filter_expr="ts_init >= 1704067200000000000",
    )
    assert (
        Catalog(tmp_path).replay(config).read_all()["identifier"].to_pylist() == [EURUSD_BARS] * 2
    )


@pytest.mark.parametrize(
    "identifier", ["../../x.SIM", "*.SIM", "A[1].SIM", "<script>.SIM", "é'.SIM"]
)
def test_nautilus_finds_hostile_identifiers(tmp_path, identifier):
    Catalog(tmp_path).write_quote_ticks(quotes([1], identifier))
    Catalog(tmp_path).write_quote_ticks(quotes([2], "A1.SIM"))
    assert [row["ts_init"] for row in nautilus.read_rows(tmp_path, "quotes", identifier)] == [1]
