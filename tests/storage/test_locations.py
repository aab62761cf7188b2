"""URIs and options. Opening a store sends no request, so most of these need no server."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.locations import open_store
from support.servers import ACCOUNT, REMOTE_KINDS, SECRET, Place

HTTP = {"allow_http": "true"}
ABFS = "abfs://box@acct.dfs.core.windows.net"


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No cloud settings are inherited, and only loopback can be looked up."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


def test_local_spellings_agree(tmp_path):
    root = tmp_path / "a b%20é"
    uri = root.as_uri()
    for spelling in (str(root), uri, uri.replace("//", "//localhost", 1), uri.replace("//", "", 1)):
        assert open_store(spelling).location == open_store(root).location
    assert not root.exists()


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("", "is empty"),
        ("ftp://host/a", "not a kind of store"),
        (Path("s3://bucket/a"), "pass it as a str"),
        ("s3://", "no valid bucket"),
        ("https://host:port/a", "no valid bucket"),
        ("https://host:99999/a", "not a valid URL"),
        ("az://box/a", "account_name"),
        ("http://127.0.0.1/a", "allow_http"),
    ],
)
def test_a_bad_location_is_refused(location, message):
    with pytest.raises(RefusedError, match=message):
        open_store(location)


@pytest.mark.skipif(os.name == "nt", reason="these are valid there")
@pytest.mark.parametrize("location", [r"C:\data", "c:/data", "file:///C:/data", "file://host/a"])
def test_a_windows_location_never_becomes_a_relative_folder(location):
    with pytest.raises(RefusedError, match=r"Windows drive|names a host"):
        open_store(location)


@pytest.mark.parametrize("base", [*(f"a{c}b" for c in " é~%#?^|*[\\"), "a//b", "a/../b"])
def test_a_base_path_that_nautilus_refuses_is_refused_by_name(base):
    with pytest.raises(RefusedError, match=re.escape(f"s3://bucket/{base} has a base path")):
        open_store(f"s3://bucket/{base}")


def test_the_same_base_paths_open_as_in_nautilus():
    catalog = pytest.importorskip("nautilus_trader.persistence").ParquetDataCatalog
    options = Place("s3", "", port=1).options

    def opens(opener, uri):
        try:
            opener(uri)
        except (RefusedError, OSError, RuntimeError, ValueError):
            return False
        return True

    for uri in (f"s3://bucket/a{chr(code)}b" for code in range(32, 128)):
        theirs = opens(lambda uri: catalog(uri, storage_options=options), uri)
        assert opens(lambda uri: open_store(uri, options), uri) == theirs, uri


@pytest.mark.parametrize("kind", ["local", *REMOTE_KINDS])
def test_an_unknown_key_is_refused_by_name(kind):
    place = Place(kind, "a", port=1)
    with pytest.raises(RefusedError, match="'regoin'"):
        open_store(place.uri, {**place.options, "regoin": "x"})


@pytest.mark.parametrize("kind", REMOTE_KINDS)
def test_plain_http_needs_allow_http(kind):
    place = Place(kind, "a", port=1)
    with pytest.raises(RefusedError, match="allow_http=true"):
        open_store(place.uri, {**place.options, "allow_http": "false"})


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("s3://b", {"timeout": "30"}, "as in 30s"),
        ("s3://b", {"connect_timeout": "0s"}, "as in 30s"),
        ("s3://b", {"allow_http": "maybe"}, "true or false"),
        ("s3://b", {"region": "a", "aws_region": "b"}, "sets region again"),
        ("s3://b", {"key": "only-the-id"}, "together"),
        ("s3://b", {"endpoint": "127.0.0.1:1"}, "not a URL"),
        ("s3://b", {"account_key": SECRET}, "unknown storage option"),
        ("gs://b", {"service_account_path": "absent.json"}, "cannot be read"),
        ("gs://b", {"service_account_key": "absent.json"}, "not valid JSON"),
        (ABFS, {"account_name": "other"}, "differs"),
    ],
)
def test_a_bad_option_is_refused(uri, options, message):
    with pytest.raises(RefusedError, match=message):
        open_store(uri, options)


@pytest.mark.parametrize(("text", "seconds"), [("250ms", 0.25), ("1m 30s", 90), ("2 min", 120)])
def test_durations(text, seconds):
    assert open_store("s3://b", {"aws_timeout": text})._options.timeout == seconds


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        (("s3://b/a/", {}), ("S3://b/a/new", {"endpoint": "https://s3.eu-west-1.amazonaws.com"})),
        (
            ("s3://b", {"endpoint": "http://localhost:9000/", **HTTP}),
            ("s3://b/new", {"aws_endpoint_url": "http://127.0.0.1:9000", **HTTP}),
        ),
        (
            ("s3://b", {"endpoint": "https://s3.example"}),
            ("s3://b/a", {"endpoint": "https://b.s3.example", "virtual_hosted_style_request": "1"}),
        ),
        (("gs://b/a", {}), ("gcs://b/a/new", {})),
        (("az://box/a", {"azure_storage_account_name": "acct"}), (f"{ABFS}/a/new", {})),
        (("abfs://box/a", {"account_name": "acct"}), (f"{ABFS}/a".replace("dfs", "blob"), {})),
        (("https://Dav.example:443/a", {}), ("http://me:password@dav.example/a/new", HTTP)),
    ],
)
def test_overlap_is_seen_through_spellings(parent, child):
    assert open_store(*parent).overlaps(open_store(*child))
    assert open_store(*child).overlaps(open_store(*parent))


def test_different_places_neither_overlap_nor_share_scratch(drydock_home):
    stores = [
        *map(open_store, ["s3://b/a", "s3://b/ab", "s3://c/a", "gs://b/a", f"{ABFS}/a"]),
        open_store("s3://b/a", {"endpoint": "https://s3.example"}),
        open_store("az://box/a", {"account_name": "other"}),
    ]
    assert not any(a.overlaps(b) for a in stores for b in stores if a is not b)
    assert len({store.scratch().relative_to(drydock_home) for store in stores}) == len(stores)


def test_another_services_variables_are_not_taken(monkeypatch):
    before = open_store(ABFS).location
    monkeypatch.setenv("AZURE_ENDPOINT", "https://models.example")
    assert open_store(ABFS).location == before


def test_a_local_catalog_imports_no_cloud_client():
    program = """
import sys
from drydock.catalog.storage.locations import open_store
open_store(".")
assert not {"azure.core", "botocore", "google.auth", "requests"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "prefix"), [("s3", "aws_"), ("gcs", "google_"), ("azure", "azure_storage_")]
)
def test_prefixed_keys_and_their_variables_work(servers, monkeypatch, kind, prefix):
    place = servers.place(kind)
    prefixed = {prefix + key: value for key, value in place.options.items()}
    open_store(place.uri, prefixed).create("a", b"a")
    for key, value in prefixed.items():
        monkeypatch.setenv(key.upper(), value)
    assert open_store(place.uri).read("a") == b"a"


@pytest.mark.slow
def test_s3_signs_with_legacy_keys_or_a_profile(servers, proxied, tmp_path, monkeypatch):
    proxy, place = proxied(servers.place("s3"))
    signers = []
    proxy.rule = lambda request: signers.append(request.headers["Authorization"])
    config = tmp_path / "config"
    config.write_text(
        f"[profile research]\nendpoint_url={place.endpoint}\n"
        f"aws_access_key_id=profile-id\naws_secret_access_key={SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    legacy = {"key": "legacy-id", "secret": SECRET, "endpoint": place.endpoint}
    open_store(place.uri, legacy | HTTP).files()
    open_store(place.uri, {"profile": "research"} | HTTP).files()
    assert [re.search("Credential=(.*?)/", s)[1] for s in signers] == ["legacy-id", "profile-id"]
    with pytest.raises(RefusedError, match="allow_http"):
        open_store(place.uri, {"profile": "research"})
    with pytest.raises(RefusedError, match=r"\(absent\) could not be found"):
        open_store(place.uri, {"profile": "absent"})
    assert open_store(place.uri, {"profile": "research"} | HTTP).overlaps(place.store())


@pytest.mark.slow
def test_s3_encryption_is_asked_for_on_every_write(servers, proxied):
    proxy, place = proxied(servers.place("s3"))
    asked = set()
    header = "x-amz-server-side-encryption"
    proxy.rule = lambda r: asked.add(r.headers[header]) if r.method == "PUT" else None
    store = open_store(place.uri, {**place.options, "aws_server_side_encryption": "aws:kms"})
    store.create("a", b"a")
    store.copy("a", "b")
    assert asked == {"aws:kms"}


@pytest.mark.slow
def test_a_connection_string_serves_only_its_own_account(servers, monkeypatch):
    place = servers.place("azure")
    place.store().create("a", b"a")
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName={ACCOUNT};AccountKey={SECRET};BlobEndpoint={place.endpoint}/{ACCOUNT};",
    )
    assert open_store(place.uri, HTTP).read("a") == b"a"
    assert not open_store(place.uri, {"account_name": "other"}).overlaps(place.store())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["service_account_path", "GOOGLE_APPLICATION_CREDENTIALS"])
def test_a_service_account_signs_in(servers, proxied, tmp_path, monkeypatch, source):
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    proxy, place = proxied(servers.place("gcs"))
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )
    key = {"type": "service_account", "private_key": pem.decode(), "project_id": "dummy"}
    key.update(client_email="dummy@example.test", token_uri=f"{place.endpoint}/token")
    (tmp_path / "key.json").write_text(json.dumps(key))
    bearers = []
    token = (200, b'{"access_token": "granted", "expires_in": 3600}')
    proxy.rule = lambda r: (
        token if r.target == "/token" else bearers.append(r.headers["Authorization"])
    )
    options = {"base_url": place.endpoint, **HTTP}
    if source.isupper():
        monkeypatch.setenv(source, str(tmp_path / "key.json"))
    else:
        options[source] = str(tmp_path / "key.json")
    assert open_store(place.uri, options).files() == []
    assert bearers == ["Bearer granted"]


@pytest.mark.slow
def test_webdav_signs_in_with_the_uris_login_or_netrc(servers, proxied, tmp_path, monkeypatch):
    proxy, place = proxied(servers.place("webdav"))
    logins = []
    proxy.rule = lambda request: logins.append(request.headers["Authorization"])
    store = open_store(place.uri.replace("//", "//me:open%40sesame@"), HTTP)
    store.files()
    store.open_sibling(f"{place.uri}-staging").files()
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password open@sesame")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    place.store().files()
    assert (store.uri, logins) == (place.uri, ["Basic bWU6b3BlbkBzZXNhbWU="] * 3)
