"""Nautilus's objects as data and as selectors. What it reads back must equal what was given."""

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import FAMILIES, Kind
from support import nautilus
from support.corpus import CORPUS
from support.tables import EURUSD, START

model = nautilus.model
CURRENT = CORPUS / "current"
MARKET = [family.directory for family in FAMILIES.values() if family.kind is Kind.MARKET_DATA]
ID, QUOTES = model.InstrumentId.from_str(EURUSD), model.NautilusDataType.QuoteTick


def quote(price="1.10001", time=START, instrument=ID):
    prices, sizes = [model.Price.from_str(price)] * 2, [model.Quantity.from_int(5)] * 2
    return model.QuoteTick(instrument, *prices, *sizes, time, time)


@pytest.mark.parametrize("data_type", MARKET)
def test_market_data_comes_back_equal(tmp_path, data_type):
    objects = nautilus.read_objects(CURRENT, data_type)

    assert Catalog(tmp_path).write(nautilus.selector(data_type), objects).rows == len(objects)

    assert nautilus.read_rows(tmp_path, data_type) == nautilus.read_rows(CURRENT, data_type)


def test_instruments_of_every_class_come_back_equal(tmp_path):
    given = nautilus.open_catalog(CURRENT).instruments()

    Catalog(tmp_path).write_instruments(given[::-1])

    def by_id(instruments):
        return {(str(it.id), it.ts_init): it.to_dict() for it in instruments}

    assert by_id(nautilus.open_catalog(tmp_path).instruments()) == by_id(given)


def test_batches_of_deltas_are_written_as_their_deltas(tmp_path):
    deltas = nautilus.read_objects(CURRENT, "order_book_deltas")
    batches = [model.OrderBookDeltas(it[0].instrument_id, it) for it in (deltas[:1], deltas[1:])]

    Catalog(tmp_path).write_order_book_deltas(batches)

    assert nautilus.read_objects(tmp_path, "order_book_deltas") == deltas


def test_a_fresh_clear_does_not_set_the_precision(tmp_path):
    deltas = nautilus.read_objects(CURRENT, "order_book_deltas")
    add = next(it for it in deltas if it.action == model.BookAction.ADD)
    clear = model.OrderBookDelta.clear(add.instrument_id, 0, add.ts_init, add.ts_init)

    Catalog(tmp_path).write_order_book_deltas([clear, add])

    found = nautilus.read_objects(tmp_path, "order_book_deltas")
    assert nautilus.plain(found[1].order) == nautilus.plain(add.order)
    assert found[0].action == clear.action


def test_custom_data_keeps_its_data_type(tmp_path):
    kind = nautilus.persistence.RustTestCustomData
    model.register_custom_data_class(kind)
    data_type = model.DataType(kind.__name__, {"source": "test"}, EURUSD)
    bare = [kind(ID, 1.5 + n, True, START + n, START + n) for n in range(2)]
    catalog, wrapped = Catalog(tmp_path), [model.CustomData(data_type, it) for it in bare]

    other = model.CustomData(model.DataType(kind.__name__, {"source": "test"}, "B.SIM"), bare[1])
    with pytest.raises(RefusedError, match="several data types"):
        catalog.write_custom_data([wrapped[0], other])
    catalog.write_custom_data(wrapped)
    catalog.write_custom_data(bare, identifier="B.SIM")

    selector = model.NautilusDataType.Custom(kind.__name__)
    found = nautilus.open_catalog(tmp_path).query_custom_data(selector, [EURUSD])
    assert [it.to_json_bytes() for it in found] == [it.to_json_bytes() for it in wrapped]
    assert catalog.query(selector, "B.SIM")["value"].to_pylist() == [1.5, 2.5]
    assert [len(catalog.query_custom_data(it)) for it in (selector, data_type)] == [4, 4]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (quote("1.1", START + 1), "one precision"),
        (quote(instrument=model.InstrumentId.from_str("B.SIM")), "one identifier"),
        (quote(time=START - 1), "ts_init order"),
        ({"bid_price": 1}, "holds a dict"),
    ],
)
def test_objects_that_do_not_belong_together_are_refused(tmp_path, second, cause):
    catalog = Catalog(tmp_path / "new")

    with pytest.raises(RefusedError, match=cause):
        catalog.write_quote_ticks([quote(), second])
    with pytest.raises(RefusedError, match="holds a QuoteTick"):
        catalog.write_trade_ticks([quote()])

    assert not (tmp_path / "new").exists()


def test_types_and_ids_select(tmp_path):
    catalog = Catalog(tmp_path)
    catalog.write(QUOTES, [quote()], ID, start=START, end=START + 4)
    catalog.extend_coverage(QUOTES, ID, START + 5, START + 9)

    assert len(catalog.query(QUOTES, ID)) == len(catalog.stream(QUOTES, [ID]).read_all()) == 1
    assert catalog.intervals(QUOTES, ID) == [(START, START + 9)]
    assert catalog.missing_intervals(QUOTES, ID, START, START + 10) == [(START + 10, START + 10)]
    assert catalog.first_timestamp(QUOTES, ID) == catalog.last_timestamp(QUOTES, ID) == START
    for job in (catalog.inspect, catalog.check, catalog.consolidate, catalog.repair):
        assert not job(QUOTES, ID).failures
    catalog.delete_range(QUOTES, ID)
    assert not len(catalog.query(QUOTES))
    assert len(Catalog(CURRENT).query(model.NautilusInstrumentType.Equity)) == 2
    assert len(Catalog(CURRENT).query(model.NautilusRecordType.OrderFilled))
