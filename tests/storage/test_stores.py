"""The `Store` interface, held to the same behaviour on every store."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.errors import AlreadyExistsError, MissingError, StorageError

AWKWARD_NAMES = ["a[1]", "a1", "a*", "a b", "a+b", "%3F%23", "%C3%A9", "é", "<script>&'"]


def test_opening_and_reading_create_nothing(place):
    store = place.store()
    assert store.files() == store.directories() == store.files("data") == []
    assert store.stat("data/a") is None
    with pytest.raises(MissingError, match="data/a"):
        store.read("data/a")
    store.delete("data/a")
    assert place.snapshot(state=True) == {}


def test_files_are_listed_and_read_back(place):
    store = place.store()
    store.create_all([("d/x/b", b"0123456789"), ("d/x/a", b""), ("d/xy/c", b"c"), ("top", b"t")])
    assert [(file.path, file.size) for file in store.files("d/x")] == [("d/x/a", 0), ("d/x/b", 10)]
    assert [file.path for file in store.files()] == ["d/x/a", "d/x/b", "d/xy/c", "top"]
    assert store.files() == [store.stat(file.path) for file in store.files()]
    assert (store.directories(), store.directories("d")) == (["d"], ["x", "xy"])
    assert store.stat("d/x") is None
    assert store.files("top") == []
    for start, stop in [(0, None), (3, None), (2, 5), (8, 50), (4, 4), (10, None), (20, 30)]:
        assert store.read("d/x/b", start, stop) == b"0123456789"[start:stop]
        assert store.read("d/x/a", start, stop) == b""


def test_a_catalog_does_not_see_one_whose_name_it_begins(place):
    (place / "new2").store().create("a", b"a")
    assert (place / "new").store().files() == []


def test_names_are_literal(place):
    store = place.store()
    store.create_all([(f"{name}/{name}", name.encode()) for name in AWKWARD_NAMES])
    assert store.directories() == sorted(AWKWARD_NAMES)
    assert [file.path for file in store.files("a*")] == ["a*/a*"]
    store.move_all([(f"{name}/{name}", f"moved/{name}") for name in AWKWARD_NAMES])
    store.delete("moved/a[1]")
    store.delete("moved/a*")
    kept = set(AWKWARD_NAMES) - {"a[1]", "a*"}
    assert place.snapshot() == {f"moved/{name}": name.encode() for name in kept}


@pytest.mark.parametrize("name", ["a?b", "a#b", "a;b"])
def test_url_punctuation_never_cuts_a_name_short(place, name):
    if place.kind == "webdav":
        with pytest.raises(StorageError, match="misread"):
            place.store().create(name, b"x")
        assert place.snapshot() == {}
    else:
        place.store().create(name, b"x")
        assert place.snapshot() == {name: b"x"}


@pytest.mark.parametrize("second", [b"second", b"first", b""])
def test_create_never_replaces(place, second):
    store = place.store()
    store.create("a", b"first")
    with pytest.raises(AlreadyExistsError):
        store.create("a", second)
    assert place.snapshot() == {"a": b"first"}


def test_copy_and_move_never_replace(place):
    store = place.store()
    store.create_all([("a", b"a"), ("b", b"b"), ("empty", b"")])
    with pytest.raises(AlreadyExistsError):
        store.copy("a", "b")
    with pytest.raises(AlreadyExistsError):
        store.move_all([("a", "b")])
    with pytest.raises(MissingError):
        store.move_all([("gone", "c")])
    store.copy("a", "x/y/a")
    store.move_all([("b", "x/z/b"), ("empty", "x/empty")])
    assert place.snapshot() == {"a": b"a", "x/y/a": b"a", "x/z/b": b"b", "x/empty": b""}


def test_another_clients_change_is_seen_at_once(place):
    store = place.store()
    store.create_all([("a", b"short"), ("b", b"b")])
    before = store.files()
    place.store().replace("a", b"a good deal longer")
    place.store().delete("b")
    assert store.files() == [store.stat("a")] != before[:1]
    assert store.open(store.stat("a")).read() == b"a good deal longer"


def test_prune_keeps_files(place):
    store = place.store()
    store.create_all([("_drydock/t/1/x/a", b"a"), ("_drydock/t/2/x/b", b"b")])
    store.delete("_drydock/t/1/x/a")
    store.prune("_drydock/t")
    assert store.directories("_drydock/t") == ["2"]
    assert store.read("_drydock/t/2/x/b") == b"b"


def test_a_large_file_goes_up_in_parts_and_comes_back_in_ranges(place, tmp_path):
    table = pa.table({"noise": [random.Random(n).randbytes(1 << 20) for n in range(9)]})
    file = tmp_path / "large.parquet"
    pq.write_table(table, file, row_group_size=2)
    store = place.store()
    store.create("large", file)
    with pytest.raises(AlreadyExistsError):
        store.create("large", file)
    store.move_all([("large", "moved/large")])
    (entry,) = store.files()
    assert entry.size == file.stat().st_size
    assert pq.read_table(store.open(entry)) == table


@pytest.mark.parametrize("same_bytes", [False, True])
def test_of_racing_writers_exactly_one_wins(place, same_bytes):
    stores = [place.store() for _ in range(3)]
    start = threading.Barrier(len(stores))

    def write(store, path, content):
        start.wait()
        try:
            store.create(path, content)
        except AlreadyExistsError:
            return None
        return content

    contents = [b"same" if same_bytes else bytes([n]) for n in range(len(stores))]
    with ThreadPoolExecutor(len(stores)) as pool:
        for path in "abcde":
            won = filter(None, pool.map(write, stores, [path] * len(stores), contents))
            assert list(won) == [stores[0].read(path)]


def test_the_lock_has_one_holder(place):
    lock = place.store().try_lock()
    lock.confirm()
    assert place.store().try_lock() is None
    lock.release()
    place.store().try_lock().release()
    assert place.snapshot() == {}
