"""Remote stores on a bad network, and before servers that break the rules."""

import random
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest
import requests

from drydock.catalog.errors import (
    AlreadyExistsError,
    RefusedError,
    StorageError,
    TransientError,
)
from drydock.catalog.storage import buckets, ranges, retries
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.sessions import configured
from support.emulators import BUCKET
from support.proxy import BUSY, DROP, FAULTS, LOSE_REPLY
from support.servers import ACCOUNT, SECRET

pytestmark = pytest.mark.slow

LARGE = random.Random(0).randbytes(buckets.PART_BYTES + 1000)


@pytest.fixture
def large(tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    return tmp_path / "large"


def nth_request(proxy, n):
    first = len(proxy.requests)
    return lambda _: len(proxy.requests) - first > n


def ignore_conditions(request):
    for header in ("If-None-Match", "Overwrite"):
        del request.headers[header]
    request.target = request.target.replace("ifGenerationMatch", "ignored")


def with_sas(place):
    """Azure options whose signature covers no header, so that a proxy may drop one."""
    from azure.storage.blob import generate_container_sas

    expiry = datetime.now(UTC) + timedelta(days=1)
    sas = generate_container_sas(ACCOUNT, BUCKET, SECRET, permission="racwdl", expiry=expiry)
    return {**place.options, "account_key": None, "sas_token": f"?{sas}"}


def plant_folder(place, path):
    """As an Azure account with a hierarchical namespace shows one."""
    from azure.storage.blob import ContainerClient

    key = {"account_name": ACCOUNT, "account_key": SECRET}
    container = ContainerClient(place.options["endpoint"], BUCKET, key)
    container.upload_blob(f"{place.path}/{path}", b"", metadata={"hdi_isfolder": "true"})


@pytest.mark.parametrize("fault", FAULTS, ids=["busy", "drop", "lose reply", "cut reply"])
def test_every_request_may_fail_once(remote_place, proxied, fault):
    proxy, place = proxied(remote_place)
    failed = set()

    def fail_first_attempts(request):
        if (identity := (request.method, request.target)) in failed:
            failed.remove(identity)
            return None
        failed.add(identity)
        return fault

    proxy.rule = fail_first_attempts
    store = place.store()
    store.create("d/a", b"first")
    with pytest.raises(AlreadyExistsError):
        store.create("d/a", b"first")
    store.replace("d/b", b"second")
    store.copy("d/a", "e/a")
    store.move_all([("d/b", "e/b")])
    store.delete("d/a")
    assert [store.read(file.path) for file in store.files()] == [b"first", b"second"]
    assert store.read("e/b", 1, 5) == b"econ"
    assert remote_place.snapshot(state=True) == {"e/a": b"first", "e/b": b"second"}
    assert len(proxy.injected) >= 10


def test_a_large_upload_survives_the_loss_of_its_last_replies(remote_place, proxied, large):
    proxy, place = proxied(remote_place)
    store = place.store()
    store.create("clean", large)
    for n in range(len(proxy.requests))[-2:]:
        proxy.fail_once(LOSE_REPLY, nth_request(proxy, n))
        store.create(str(n), large)
        assert remote_place.store().read(str(n)) == LARGE
    assert len(proxy.injected) == 2


def test_a_rival_that_wins_during_a_retry_is_not_mistaken_for_us(remote_place, proxied):
    proxy, place = proxied(remote_place)

    def rival_writes_first(request):
        if request.method in ("PUT", "POST"):
            remote_place.store().create("a", b"same")
            return True
        return False

    proxy.fail_once(DROP, rival_writes_first)
    with pytest.raises(AlreadyExistsError):
        place.store().create("a", b"same")


def test_a_rival_that_wins_during_a_large_upload_keeps_its_file(remote_place, proxied, large):
    proxy, place = proxied(remote_place)

    rivals, one_at_a_time = [remote_place.store()], threading.Lock()

    def rival_writes_first(request):
        with one_at_a_time:
            if rivals and len(request.body) >= 1000:
                rivals.pop().create("a", b"rival")

    proxy.rule = rival_writes_first
    with pytest.raises(AlreadyExistsError):
        place.store().create("a", large)
    assert remote_place.snapshot() == {"a": b"rival"}


def test_an_outage_ends_in_a_transient_error_and_a_refusal_is_not_retried(remote_place, proxied):
    proxy, place = proxied(remote_place)
    for answer, kind, attempts in [
        (BUSY, TransientError, len(retries.PAUSES) + 1),
        ((403, b""), StorageError, 1),
    ]:
        proxy.requests.clear()
        proxy.rule = lambda request, answer=answer: answer
        with pytest.raises(StorageError, match=f"{place.uri}/a") as raised:
            place.store().read("a")
        assert (type(raised.value), len(proxy.requests)) == (kind, attempts)


def test_a_silent_server_times_out(remote_place, proxied):
    _, place = proxied(remote_place, delay=5)
    with pytest.raises(TransientError, match=r"(?i)time"):
        open_store(place.uri, {**place.options, "timeout": "20ms"}).read("a")


def test_a_slow_upload_is_not_held_to_the_connect_timeout():
    class SlowReader(BaseHTTPRequestHandler):
        def do_PUT(self):
            for _ in range(30):
                self.rfile.read(1 << 20)
                time.sleep(0.1)
            self.send_response_only(201)
            self.end_headers()

    options = Options("", {"allow_http": "true", "connect_timeout": "2s"}, Vocabulary())
    with HTTPServer(("127.0.0.1", 0), SlowReader) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert configured(requests.Session(), options).put(url, bytes(30 << 20)).status_code == 201


def test_a_server_that_ignores_create_only_is_refused(remote_place, proxied):
    proxy, place = proxied(remote_place)
    proxy.rule = ignore_conditions
    store = open_store(place.uri, with_sas(place) if place.kind == "azure" else place.options)
    with pytest.raises(RefusedError, match="create-only"):
        store.try_lock()
    assert remote_place.snapshot(state=True) == {}


def test_a_server_that_ignores_create_only_on_copies_is_not_asked_to_copy(servers, proxied, large):
    proxy, place = proxied(servers.place("s3"))
    proxy.rule = lambda r: ignore_conditions(r) if "x-amz-copy-source" in r.headers else None
    store = place.store()
    store.create_all([("a", b"a"), ("b", b"b"), ("large", large)])
    with pytest.raises(AlreadyExistsError):
        store.copy("a", "b")
    store.move_all([("a", "c"), ("large", "d")])
    assert place.snapshot(state=True) == {"b": b"b", "c": b"a", "d": LARGE}


def test_moving_a_file_does_not_download_it(remote_place, proxied):
    proxy, place = proxied(remote_place)
    remote_place.store().create("a", b"payload")
    bodies = []
    proxy.rule = lambda request: bodies.append(request.body)
    place.store().move_all([("a", "b")])
    assert remote_place.snapshot() == {"b": b"payload"}
    assert not any(b"payload" in body for body in bodies)


def test_a_small_file_takes_one_request_to_read_and_to_write(remote_place, proxied):
    proxy, place = proxied(remote_place)
    store = place.store()
    store.create_all([(f"d/{n}", b"small") for n in range(10)])
    assert len(proxy.requests) == 10 or (place.kind == "webdav" and len(proxy.requests) < 30)
    entries = store.files()
    proxy.requests.clear()
    assert [store.open(entry).read() for entry in entries] == [b"small"] * 10
    assert len(proxy.requests) == 10


def test_a_file_replaced_between_two_ranges_is_not_spliced(remote_place, monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 1000)
    store = remote_place.store()
    store.create("a", b"1" * 3000)
    file = store.open(store.stat("a"))
    assert file.read(1500) == b"1" * 1500
    store.replace("a", b"2" * 3001)
    with pytest.raises(StorageError, match="changed while"):
        pq.ParquetFile(file)


def test_a_server_that_ignores_ranges_still_gives_the_right_bytes(servers, proxied):
    proxy, place = proxied(servers.place("webdav"))
    place.store().create("a", LARGE)
    proxy.rule = lambda request: request.headers.__delitem__("Range")
    for start, stop in [(5, 9), (3_000_000, 5_000_001), (len(LARGE) - 8, None)]:
        assert place.store().read("a", start, stop) == LARGE[start:stop]


def test_a_web_page_is_not_an_empty_catalog(servers, proxied):
    proxy, place = proxied(servers.place("webdav"))
    proxy.rule = lambda request: (200, b"<html>Please log in</html>")
    with pytest.raises(StorageError, match="does not speak WebDAV"):
        place.store().files()


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_a_missing_bucket_is_not_an_empty_catalog(servers, kind):
    place = servers.place(kind)
    with pytest.raises(StorageError, match="bucket or container does not exist"):
        open_store(place.uri.replace(BUCKET, "absent"), place.options).files()


@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_folder_placeholders_are_not_files(servers, kind):
    place = servers.place(kind)
    store = place.store()
    for name in ("", "data/", "data", "other_$folder$", "data/empty.parquet"):
        store._put(store._root + name, b"", None)
    if kind == "azure":
        plant_folder(place, "bare")
        assert store.stat("bare") is None
    assert [file.path for file in store.files()] == ["data/empty.parquet"]


@pytest.mark.parametrize(
    ("kind", "parameter"), [("s3", "max-keys"), ("gcs", "maxResults"), ("azure", "maxresults")]
)
def test_listings_are_followed_to_the_last_page(servers, proxied, kind, parameter):
    proxy, place = proxied(servers.place(kind))
    store = open_store(place.uri, with_sas(place) if kind == "azure" else place.options)
    paths = [f"{n}/file" for n in range(7)]
    store.create_all([(path, b"x") for path in paths])
    proxy.requests.clear()
    proxy.rule = lambda request: setattr(request, "target", f"{request.target}&{parameter}=2")
    assert [file.path for file in store.files()] == paths
    assert len(proxy.requests) == 4
    assert store.directories() == list("0123456")


def test_a_sas_token_serves_every_operation(servers, large):
    place = servers.place("azure")
    store = open_store(place.uri, with_sas(place))
    store.create_all([("a", b"a"), ("large", large)])
    store.move_all([("a", "b")])
    assert place.snapshot() == {"b": b"a", "large": LARGE}


def test_proxy_url_carries_the_requests(remote_place, proxied):
    proxy, via = proxied(remote_place)
    proxy.rule = lambda r: setattr(r, "target", r.target.removeprefix(remote_place.endpoint))
    options = {**remote_place.options, "proxy_url": via.endpoint}
    assert open_store(remote_place.uri, options).files() == []
    assert len(proxy.requests) == 1
    open_store(remote_place.uri, {**options, "proxy_excludes": "127.0.0.1"}).files()
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("path", ["../sibling/a", "d/../../a", "/a", "d//a"])
def test_a_path_cannot_leave_the_catalog(remote_place, path):
    with pytest.raises(StorageError, match="dot segment"):
        (remote_place / "inner").store().create(path, b"x")
    assert remote_place.snapshot() == {}
