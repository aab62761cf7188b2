import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog.formats.checksums import Checksums, row_hashes
from support.corpus import TEST_DATA
from support.tables import trades

texts = st.one_of(st.text(max_size=20), st.integers(0, 9).map(lambda n: "x" * 300 + str(n)))
small = st.integers(-3, 3)
VALUES = {
    pa.string(): texts,
    pa.int8(): small,
    pa.bool_(): st.booleans(),
    pa.float32(): st.sampled_from([0.5, 1.0, float("inf")]),
    pa.decimal128(38, 0): st.sampled_from([0, 1, -1, 2**64, 2**64 + 1]),
    pa.list_(pa.string()): st.lists(texts, max_size=3),
    pa.list_(pa.string(), 2): st.lists(texts, min_size=2, max_size=2),
    pa.struct({"a": pa.int8(), "b": pa.int8()}): st.fixed_dictionaries({"a": small, "b": small}),
    pa.map_(pa.string(), pa.int8()): st.lists(st.tuples(texts, small), max_size=2),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@given(data=st.data())
def test_a_hash_follows_its_value_wherever_that_sits(kind, data):
    values = data.draw(st.lists(st.none() | VALUES[kind], min_size=1, max_size=6))
    array = pa.array(values, kind)
    hashes = row_hashes(array).tolist()
    assert hashes == [row_hashes(array[row : row + 1])[0] for row in range(len(values))]
    whole, by_row = Checksums(), Checksums()
    times = pa.array(range(len(values)), pa.int64())
    whole.add({"ts_init": times, "column": array})
    by_row.add({"ts_init": times, "column": pa.array(hashes, pa.uint64())})
    assert whole.sums == by_row.sums
    assert len(set(hashes)) == len(set(map(repr, array.to_pylist())))


@given(st.lists(st.none() | texts, max_size=6))
def test_text_hashes_alike_in_every_layout(values):
    text = pa.array(values, pa.string())
    layouts = [
        text.dictionary_encode(),
        text.cast(pa.binary()),
        text.cast(pa.large_string()),
        pa.ExtensionArray.from_storage(pa.json_(), text),
    ]
    assert all(row_hashes(layout).tolist() == row_hashes(text).tolist() for layout in layouts)


@pytest.mark.parametrize(
    ("directory", "total"),
    [
        ("trades", 2197723752463785356),
        ("order_book_deltas", 8148654227207860964),
        ("order_book_depths", 7577695682011167819),
        ("option_greeks", 11993231913065070987),
        ("instrument_status", 15872184994738426489),
        ("order_initialized", 8452153841807680293),
    ],
)
def test_the_totals_that_manifests_store_do_not_change(directory, total):
    (path,) = (TEST_DATA / "current/data" / directory).glob("*/*.parquet")
    assert Checksums.of([pq.ParquetFile(path).read()]).total == total


def test_totals_add_up_between_timestamps_and_tell_the_order_of_ties():
    rows = trades([5, 5, 5, 6, 7, 7])
    whole = Checksums.of([rows[:2], rows[2:]]).total
    assert whole == 14174222405596980699
    assert whole == (Checksums.of([rows[:3]]).total + Checksums.of([rows[3:]]).total) % 2**64
    assert whole != Checksums.of([rows.take([0, 2, 1, 3, 4, 5])]).total
