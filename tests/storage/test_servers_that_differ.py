"""Where a real service is known to differ from the emulators, a proxy gives its answer."""

import random
import socket

import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import AlreadyExistsError, MissingError, RefusedError, TransientError
from drydock.catalog.storage import buckets, retries
from drydock.catalog.storage.locations import open_store
from support.emulators import BUCKET
from support.servers import Place, Servers
from support.tables import START, quotes

pytestmark = pytest.mark.slow

LARGE = random.Random(0).randbytes(buckets.PART_BYTES + 1000)
NOT_IMPLEMENTED = (501, b"<Error><Code>NotImplemented</Code><Message>No</Message></Error>")


@pytest.fixture
def large(tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    return tmp_path / "large"


def test_a_server_with_no_conditional_writes_is_refused(servers, proxied):
    proxy, place = proxied(servers.place("s3"))
    proxy.rule = lambda request: NOT_IMPLEMENTED if "If-None-Match" in request.headers else None
    with pytest.raises(RefusedError, match="no create-only writes"):
        place.store().try_lock()


@pytest.mark.parametrize(
    ("express", "header"), [("true", "x-amz-checksum-crc32"), ("false", "Content-MD5")]
)
def test_each_s3_upload_carries_the_checksum_that_its_bucket_takes(
    servers, proxied, large, express, header
):
    proxy, place = proxied(servers.place("s3"))
    sums = []
    names = ("Content-MD5", "x-amz-checksum-crc32")
    proxy.rule = lambda r: (
        sums.append([name for name in names if name in r.headers]) if r.method == "PUT" else None
    )
    store = open_store(place.uri, {**place.options, "s3_express": express})
    store.create_all([("a", b"a"), ("large", large)])
    assert sums == [[header]] * 3
    assert place.snapshot() == {"a": b"a", "large": LARGE}


def test_a_conflict_on_completing_an_upload_begins_another(servers, proxied, large):
    proxy, place = proxied(servers.place("s3"))
    conflict = (409, b"<Error><Code>ConditionalRequestConflict</Code></Error>")
    proxy.fail_once(conflict, lambda r: r.method == "POST" and "uploadId" in r.target)
    place.store().create("a", large)
    completions = [target for method, target in proxy.requests if method == "POST"][1::2]
    assert len(set(completions)) == 2
    assert place.snapshot() == {"a": LARGE}


def test_an_s3_move_keeps_the_storage_class(servers):
    store = servers.place("s3").store()
    store._call("put_object", Key=store._key("a"), Body=b"a", StorageClass="STANDARD_IA")
    store.move_all([("a", "b")])
    assert store._call("head_object", Key=store._key("b"))["StorageClass"] == "STANDARD_IA"


def test_the_trash_is_filled_on_a_server_that_ignores_conditions_on_copies(servers, proxied):
    proxy, place = proxied(servers.place("s3"))
    store = place.store()
    store.create_all([("a", b"a"), ("b", b"b")])
    proxy.rule = lambda r: (
        r.headers.__delitem__("If-None-Match") if "x-amz-copy-source" in r.headers else None
    )
    store.move_all([("a", "_drydock/trash/a")])
    with pytest.raises(AlreadyExistsError):
        store.move_all([("b", "_drydock/trash/a")])
    assert "GET" not in dict(proxy.requests)
    assert place.snapshot(state=True) == {"_drydock/trash/a": b"a", "b": b"b"}


def test_a_record_moves_though_the_server_rejects_conditions_on_copies(servers, proxied):
    proxy, place = proxied(servers.place("s3"))
    proxy.rule = lambda r: NOT_IMPLEMENTED if "x-amz-copy-source" in r.headers else None
    place.store().create("_drydock/a.json", b"{}")
    place.store().move_all([("_drydock/a.json", "_drydock/b.json")])
    assert place.snapshot(state=True) == {"_drydock/b.json": b"{}"}


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_a_late_move_does_not_bring_back_a_deleted_record(servers, proxied, kind):
    direct = servers.place(kind)
    proxy, place = proxied(direct)
    direct.store().create("_drydock/a.json", b"{}")
    proxy.rule = lambda r: (
        direct.store().delete("_drydock/a.json") if r.method in ("PUT", "POST") else None
    )
    with pytest.raises(MissingError, match=r"a\.json"):
        place.store().move_all([("_drydock/a.json", "_drydock/b.json")])
    assert direct.snapshot(state=True) == {}


def test_a_versioned_bucket_is_not_said_to_be_freed_and_keeps_no_old_leases():
    with Servers() as servers:
        place = servers.place("s3")
        call = place.store()._call

        def vacuumed(name):
            catalog = Catalog((place / name).uri, place.options)
            catalog.write_quote_ticks(quotes([START]))
            catalog.delete_range("quotes", end=START + 1)
            forecast, report = catalog.vacuum(0, dry_run=True), catalog.vacuum(0)
            assert forecast.figures() == report.figures()
            return report.figures(), any("old versions" in it for it in report.notices)

        figures, warned = vacuumed("plain")
        assert figures["Bytes freed"] > 0 and not warned
        call("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})
        versioned, warned = vacuumed("kept")
        assert versioned["Bytes freed"] == 0 and warned
        assert versioned["Bytes left in old versions"] == figures["Bytes freed"]
        leases = call("list_object_versions", Prefix=f"{place.path}/kept/_drydock/lease/")
        assert (len(leases["Versions"]), leases.get("DeleteMarkers")) == (1, None)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        (b"{}", False),
        (b'{"softDeletePolicy": {"retentionDurationSeconds": "0"}}', False),
        (b'{"softDeletePolicy": {"retentionDurationSeconds": "604800"}}', True),
        (b'{"versioning": {"enabled": true}}', True),
    ],
)
def test_a_gcs_bucket_says_whether_it_keeps_what_is_deleted(servers, proxied, settings, kept):
    proxy, place = proxied(servers.place("gcs"))
    proxy.rule = lambda r: (200, settings) if r.target.endswith(f"/b/{BUCKET}") else None
    assert place.store().keeps_deleted("a") is kept


def test_an_upload_that_reaches_gcs_damaged_is_sent_again(servers, proxied):
    proxy, place = proxied(servers.place("gcs"))
    damage = [b"paYload"]

    def flip(request):
        if b"payload" in request.body and damage:
            request.body = request.body.replace(b"payload", damage.pop())

    proxy.rule = flip
    place.store().create("a", b"payload")
    assert not damage and place.snapshot() == {"a": b"payload"}


def test_empty_azure_folders_are_pruned(servers):
    place = servers.place("azure")
    store = place.store()
    store.create_all([("s/used/x/file", b"a"), ("s/used/empty-file", b"")])
    for folder in ("s", "s/used", "s/used/x", "s/use", "s/idle/", "s/idle/lease", "t", "ts"):
        store._call("upload_blob", store._root + folder, b"", metadata={"hdi_isfolder": "true"})
    store.prune("s")
    store.prune("t")
    (page,) = store._pages("", delimiter=None)
    assert [it.removeprefix(store._root) for it in page.prefixes] == [
        "s",
        "s/used",
        "s/used/x",
        "ts",
    ]
    assert store.directories("s") == ["used"]
    assert place.snapshot() == {"s/used/x/file": b"a", "s/used/empty-file": b""}


def test_an_azure_copy_that_never_ends_is_given_up(servers, monkeypatch):
    place = servers.place("azure")
    store = place.store()
    store.create("a", b"a")
    store.copy("a", "b")
    call = store._call

    def still_copying(operation, key, *arguments, **named):
        reply = call(operation, key, *arguments, **named)
        if operation == "get_blob_properties":
            reply.copy.status = "pending"
        return reply

    monkeypatch.setattr(store, "_call", still_copying)
    monkeypatch.setattr("drydock.catalog.storage.azure.LONGEST_COPY_SECONDS", 0.01)
    with pytest.raises(TransientError, match="did not finish"):
        store.move_all([("a", "c")])
    assert place.snapshot() == {"a": b"a", "b": b"a"}


@pytest.mark.parametrize("refusal", [None, (403, b"")])
def test_a_webdav_server_that_nautilus_cannot_list_is_reported(servers, proxied, refusal):
    proxy, place = proxied(servers.place("webdav"))
    proxy.rule = lambda request: refusal if request.headers["Depth"] == "infinity" else None
    report = Catalog(place.uri, place.options).write_quote_ticks(quotes([START]))
    assert sum("Depth: infinity" in notice for notice in report.notices) == bool(refusal)


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_an_upload_that_stalls_times_out(kind, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", ())
    with socket.create_server(("127.0.0.1", 0)) as never_reading:
        place = Place(kind, "a", never_reading.getsockname()[1])
        store = open_store(
            place.uri, {**place.options, "connect_timeout": "200ms", "timeout": "1h"}
        )
        with pytest.raises(TransientError, match=r"(?i)time"):
            store.create("a", bytes(32 << 20))


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_a_version_in_a_name_is_only_a_name(servers, kind):
    place = servers.place(kind)
    names = ["a?versionId=1", "a?versionid=1", "a#1", "a?generation=1"]
    place.store().create_all([(name, name.encode()) for name in names])
    place.store().delete(names.pop(0))
    assert place.snapshot() == {name: name.encode() for name in names}
