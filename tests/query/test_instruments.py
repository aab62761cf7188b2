import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.formats.families import FAMILIES, Precision
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.storage.local import LocalStore

EQUITY = FAMILIES["Equity"]


def definition(time, places):
    row = dict.fromkeys(EQUITY.columns.names) | {
        **dict.fromkeys(["id", "raw_symbol"], "A.X"),
        **dict.fromkeys(["price_increment", "margin_init", "margin_maint"], "1"),
        **dict.fromkeys(["ts_event", "ts_init"], time),
        "currency": "USD",
        "price_precision": places,
    }
    return pa.Table.from_pylist([row], EQUITY.schema("A.X"))


@pytest.fixture
def store(tmp_path):
    (directory := tmp_path / EQUITY.path("A.X")).mkdir(parents=True)
    for time, places in (1, 2), (5, 3):
        pq.write_table(definition(time, places), directory / file_name(Interval(time, time)))
    (directory / file_name(Interval(9, 9))).write_bytes(b"not Parquet")
    return LocalStore(tmp_path)


@pytest.mark.parametrize("opened", [Instruments, Instruments.all_in])
def test_the_latest_readable_definition_counts(store, opened):
    instruments = opened(store)
    assert instruments.get("A.X") == (EQUITY, 5, Precision(3, 0), "USD")
    assert instruments.precision_of("B.X") == instruments.precision_of("..") == Precision()


def test_what_was_learnt_comes_before_the_catalog(store):
    instruments = Instruments(store)
    instruments.learn(EQUITY, [definition(0, 4)])
    assert instruments.precision_of("A.X") == Precision(4, 0)
