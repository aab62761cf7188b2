"""The cache of remote files, and fetching through it."""

import subprocess
import sys
import time

import pytest

from drydock.catalog import Catalog, bundles
from drydock.catalog.bundles import BundleMetadata
from drydock.catalog.cache import blocks
from drydock.catalog.cache.reports import cache_statistics, clean_cache
from drydock.catalog.cache.store import CachedStore
from drydock.catalog.errors import ConflictError, DataError, RefusedError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import LocalStore
from support.bundles import SOURCES, XNYS_CLOSES
from support.corpus import snapshot
from support.tables import START, hourly, put, put_bytes, quotes, rows_of, stored

DYING_READER = """
import os
from drydock.catalog.cache.blocks import Reader
reader = Reader()
reader.pin("a" * 32), reader.save("a" * 32, b"rows")
os._exit(0)
"""


class Counting(LocalStore):
    def __init__(self, root):
        super().__init__(root)
        self.sizes = []

    @property
    def downloaded(self):
        return sum(self.sizes)

    def read(self, path, start=0, stop=None):
        content = super().read(path, start, stop)
        time.sleep(0.005)  # Long enough for other threads to ask for the same block.
        self.sizes.append(len(content))
        return content


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Four files of 1,000 bytes, and room for three."""
    monkeypatch.setenv("DRYDOCK_CACHE_SIZE", "3kB")
    for name in "abcd":
        put_bytes(tmp_path, f"data/quotes/{name}", name.encode() * 1000)
    return Counting(tmp_path)


def using(remote, names):
    store = CachedStore(remote)
    store.files()
    for name in names:
        assert (
            store.read(f"data/quotes/{name}") == (remote.root / "data/quotes" / name).read_bytes()
        )
    return store


def cached():
    return "".join(entry["bundle_path"][-1] for entry in BundleMetadata.get_cache_entries())


def test_the_least_recently_used_goes_first(remote, drydock_home):
    for name in "abcad":
        using(remote, name).close()

    assert (cached(), remote.downloaded) == ("cad", 4000)
    assert len(list((drydock_home / "cache/blocks").iterdir())) == 3
    days = cache_statistics().days
    assert [sum(day[key] for day in days) for key in ("hit_count", "miss_count")] == [1, 4]
    assert days[-1]["total_size_mb"] == 3000 / 2**20
    assert days[-1]["avg_fetch_latency_ms"] > 0


def test_nothing_in_use_is_evicted(remote):
    using(remote, "abc").close()
    reader = using(remote, "a")

    using(remote, "d").close()
    assert cached() == "acd"
    assert (clean_cache().entries_removed, cached()) == (2, "a")
    reader.close()
    assert (clean_cache(dry_run=True).bytes_left, cached()) == (0, "a")
    assert (clean_cache().bytes_removed, cached()) == (1000, "")


def test_a_query_larger_than_the_cache_stays_within_it(remote):
    using(remote, "abcd").close()

    assert cached() == "abc"


def test_what_a_killed_reader_held_is_freed(remote, drydock_home):
    using(remote, "a").close()
    subprocess.run([sys.executable, "-c", DYING_READER], check=True)

    clean_cache()

    assert snapshot(drydock_home / "cache") == {}
    assert blocks.pinned() == set()


def test_a_rewritten_file_and_a_damaged_block_are_misses(remote, drydock_home):
    using(remote, "a").close()
    (block,) = (drydock_home / "cache/blocks").iterdir()
    block.write_bytes(b"x" + block.read_bytes()[1:])
    using(remote, "a").close()
    put_bytes(remote.root, "data/quotes/a", b"z" * 1000)
    using(remote, "a").close()

    assert remote.downloaded == 3000


def test_a_file_that_changes_after_the_listing_is_not_cached(remote):
    store = using(remote, "")
    put_bytes(remote.root, "data/quotes/a", b"z" * 1001)

    with pytest.raises(ConflictError):
        store.read("data/quotes/a")
    store.close()
    assert cached() == ""


def test_only_the_blocks_that_are_read_are_downloaded(tmp_path):
    content = bytes(range(251)) * 40_000
    put_bytes(tmp_path, "data/quotes/large", content)
    store = using(remote := Counting(tmp_path), "")

    assert store.read("data/quotes/large", len(content) - 10) == content[-10:]
    assert remote.downloaded == len(content) - 2 * 2**22
    assert store.read("data/quotes/large", 2**22 - 5, 2**22 + 5) == content[2**22 - 5 :][:10]
    assert store.open(*store.files()).read() == content
    assert remote.downloaded == len(content)
    store.close()


def test_threads_that_want_one_block_download_it_once(remote):
    store = using(remote, "")

    list(ordered_map(store.read, ["data/quotes/a"] * 16, workers=16))

    store.close()
    assert remote.downloaded == 1000


def test_a_broken_database_does_not_fail_a_query(remote, drydock_home, caplog):
    (drydock_home / "bundles.db").write_bytes(b"not a database" * 100)

    using(remote, "ab").close()

    assert "without the cache" in caplog.text
    assert not (drydock_home / "cache").exists()


@pytest.mark.slow
def test_a_repeated_query_downloads_nothing_and_is_never_stale(remote_place, proxied, tmp_path):
    hourly(remote_place.store())
    hourly(tmp_path)
    proxy, place = proxied(remote_place)
    catalog = Catalog(place.uri, place.options)

    def query():
        proxy.requests.clear()
        rows = rows_of(catalog.query("quotes").drop_columns("identifier"))
        gets = [target for method, target in proxy.requests if method == "GET"]
        return rows, [
            it for it in gets if ".parquet" in it and ("?" not in it or "alt=media" in it)
        ]

    rows, downloads = query()
    assert (rows, len(downloads)) == (stored(tmp_path), 3)
    assert query() == (rows, [])
    catalog.consolidate(period="1d")
    assert query()[0] == rows
    catalog.delete_range("quotes", "EUR/USD.SIM", start=START + HOUR, end=START + 2 * HOUR - 1)
    assert query()[0] == rows[:4] + rows[8:]


@pytest.mark.slow
def test_a_remote_bundle_is_imported_and_fetched_for_a_backtest(servers, tmp_path, drydock_home):
    from support.backtest import backtest

    place = servers.place("s3")
    bundles.ingest("daily", SOURCES / "bcolz_daily", place.uri, storage_options=place.options)
    selection = {"identifiers": "ALFA.XNYS", "start": "2025-11-26", "options": place.options}

    bundles.fetch(place.uri, tmp_path / "dry", **selection, dry_run=True)
    assert not (tmp_path / "dry").exists() and not (drydock_home / "cache").exists()
    first = bundles.fetch(place.uri, tmp_path / "first", **selection)
    second = bundles.fetch(place.uri, tmp_path / "second", **selection)

    assert (second.downloaded_bytes, second.cached_bytes) == (0, first.downloaded_bytes)
    seen, _ = backtest(tmp_path / "second", "ALFA.XNYS", "ALFA.XNYS-1-DAY-LAST-EXTERNAL")
    assert [time for time, _ in seen["bars"]] == XNYS_CLOSES[2:]
    assert place.options["secret_access_key"].encode() not in b"".join(
        snapshot(drydock_home).values()
    )
    bundles.remove("daily")
    assert snapshot(drydock_home / "cache") == {}


def test_fetching_again_never_doubles_a_row(tmp_path):
    source, local = tmp_path / "source", tmp_path / "local"
    hourly(source)
    hourly(source, identifier="GBP/USD.SIM")
    rows = stored(source, "data/quotes/EURUSD.SIM")

    def fetch(**bounds):
        return bundles.fetch(source, local, "quotes", "EUR/USD.SIM", **bounds)

    assert "no instrument" in fetch(start=START + 1, end=START + 2 * HOUR).notices[0]
    assert stored(local) == rows[1:9]
    assert Catalog(local).missing_intervals("quotes", "EUR/USD.SIM", START, START + HOUR) == [
        (START, START)
    ]
    Catalog(source).consolidate(period="1d")
    assert (fetch().files_removed, stored(local)) == (3, rows)
    assert fetch().files_added == 0
    (path,) = (source / "data/quotes/EURUSD.SIM").iterdir()
    Catalog(source).vacuum(0)
    put(source, quotes([START + 5]), name=path.name)
    with pytest.raises(DataError, match="checksum has changed"):
        fetch()
    Catalog(source).repair(accept=True)
    assert (fetch().files_added, fetch().files_added) == (1, 0)
    assert stored(local) == rows_of(quotes([START + 5]))


def test_fetch_replaces_only_its_own_files(tmp_path):
    for name in ("source", "mine"):
        hourly(tmp_path / name)
    before = snapshot(tmp_path)

    with pytest.raises(RefusedError, match="did not come from drydock fetch"):
        bundles.fetch(tmp_path / "source", tmp_path / "mine")
    with pytest.raises(RefusedError, match="outside the source"):
        bundles.fetch(tmp_path / "source", tmp_path / "source/copy")
    assert snapshot(tmp_path) == before
