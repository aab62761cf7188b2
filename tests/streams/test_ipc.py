"""The fast reader gives what Arrow's own gives."""

from decimal import Decimal

import pyarrow as pa
import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import DECIMAL, ENUM
from drydock.catalog.jobs.promote.ipc import stream as module
from drydock.catalog.jobs.promote.ipc.stream import IpcStream
from support.corpus import CORPUS
from support.staging import as_staged, stream_bytes
from support.tables import depths, minutes, trades

LEVEL = pa.struct([("price", DECIMAL), ("note", pa.string())])
PRICES = st.integers(-(10**6), 10**6).map(lambda n: Decimal(n).scaleb(-3))
TEXT = st.text(max_size=9)
COLUMNS = {
    "flag": (pa.bool_(), st.booleans()),
    "small": (pa.uint8(), st.integers(0, 255)),
    # Its bytes can read as the start of a message.
    "wide": (pa.int64(), st.sampled_from([-1, 0xFFFFFFFF, 0x88_FFFFFFFF, 7])),
    "price": (DECIMAL, PRICES),
    "raw": (pa.binary(16), st.binary(min_size=16, max_size=16)),
    "text": (pa.string(), TEXT),
    "side": (ENUM, st.sampled_from(["BUY", "SELL", ""])),
    "name": (pa.dictionary(pa.int32(), pa.string()), TEXT),
    "levels": (
        pa.list_(LEVEL),
        st.lists(st.fixed_dictionaries({"price": PRICES, "note": st.none() | TEXT}), max_size=3),
    ),
    "nothing": (pa.null(), st.none()),
}
SCHEMA = pa.schema((name, kind) for name, (kind, _) in COLUMNS.items())
ROWS = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()})


def read(content):
    stream = IpcStream(pa.BufferReader(content), len(content))
    return [row for table in stream.tables() for row in plain(table)], stream


def plain(table):
    columns = [c.cast("int64") if pa.types.is_timestamp(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names).to_pylist()


def whole_batches(content):
    rows, file, end = [], pa.BufferReader(content), 0
    try:
        for batch in pa.ipc.open_stream(file):
            rows, end = rows + plain(batch), file.tell()
    except (pa.ArrowInvalid, OSError):
        pass
    return rows, end


@given(
    st.lists(st.lists(ROWS, max_size=10), min_size=1, max_size=5), st.sampled_from([2048, 1 << 20])
)
def test_any_batches_are_read_without_arrows_reader(batches, window):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA) as writer:
        for rows in batches:
            writer.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMA))
    content = sink.getvalue().to_pybytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "WINDOW_BYTES", window)
        patch.delattr(IpcStream, "_by_library")
        rows, stream = read(content)
    assert rows == [row for batch in batches for row in batch]
    assert (stream.unread_bytes, stream.digest) == (0, blake3(content).hexdigest())


def test_every_staged_file_of_the_corpus():
    paths = list((CORPUS / "streams").rglob("*.feather*"))
    assert len(paths) > 100
    for path in paths:
        assert read(path.read_bytes())[0] == whole_batches(path.read_bytes())[0], path


def test_a_file_cut_anywhere_gives_its_whole_batches():
    content = stream_bytes([as_staged(trades(minutes(3)))], 1)
    for size in [*range(0, len(content), 37), len(content) - 8, len(content) - 3]:
        rows, stream = read(content[:size])
        wanted, end = whole_batches(content[:size])
        assert (rows, stream.whole_bytes) == (wanted, end)
        assert stream.whole_digest == blake3(content[:end]).hexdigest()
        assert not end or stream.unread_bytes == size - end


def test_a_value_that_is_itself_a_stream_is_only_a_value():
    inner = stream_bytes([pa.table({"blob": [b"inner"]})])
    table = pa.table({"blob": [inner, inner[-200:], b"last"]})
    assert read(stream_bytes([table], 1))[0] == table.to_pylist()


def test_a_batch_larger_than_the_window(monkeypatch):
    monkeypatch.setattr(module, "WINDOW_BYTES", 2048)
    table = depths(minutes(300))
    assert read(stream_bytes([table], 200))[0] == plain(table)


@pytest.mark.parametrize("unusual", ["compressed", "delta", "large text", "nested dictionary"])
def test_what_nautilus_does_not_write_is_left_to_arrow(unusual, monkeypatch):
    monkeypatch.setattr(module, "WINDOW_BYTES", 1024)
    kind = {"large text": pa.large_string(), "nested dictionary": pa.list_(ENUM)}.get(unusual, ENUM)
    values = [["a"]] * 20 + [["a", "b"]] * 20
    if unusual == "nested dictionary":
        values = [[value] for value in values]
    tables = [pa.table({"value": pa.array(value, kind)}) for value in values]
    options = {"compressed": {"compression": "zstd"}, "delta": {"emit_dictionary_deltas": True}}
    content = stream_bytes(tables, **options.get(unusual, {}))
    assert read(content)[0] == [row for table in tables for row in table.to_pylist()]


def test_damage_anywhere_is_explained_or_counted():
    content = stream_bytes([as_staged(trades(minutes(2)))], 1)
    explained = 0
    for position in range(0, len(content), 13):
        damaged = bytearray(content)
        damaged[position] ^= 0x81
        try:
            stream = IpcStream(pa.BufferReader(bytes(damaged)), len(damaged))
            assert sum(map(len, stream.tables())) == 2 or stream.unread_bytes, position
        except DataError:
            explained += 1
    assert explained
