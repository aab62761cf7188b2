"""fsspec's spellings, and credentials that are looked up. Every issuer is a mock on loopback."""

import ipaddress
import json
import logging
import os
import re
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.secrets import scrub
from support.legacy import legacy_days
from support.servers import ACCOUNT, SECRET

HTTP = {"allow_http": "true"}
ISSUED = {
    "AccessKeyId": "issued-id",
    "SecretAccessKey": "issued-hunter2",
    "Expiration": "2099-01-01T00:00:00Z",
}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))


@pytest.fixture
def with_tls(tmp_path):
    """`with_tls(proxy)` makes it speak HTTPS, and returns the file of its certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(host, critical=False).sign(key, hashes.SHA256())
    pem, file = formats.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, formats.PrivateFormat.PKCS8, formats.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)

    def secure(proxy):
        def accept():
            connection, address = proxy.socket.accept()
            return context.wrap_socket(connection, server_side=True), address

        proxy.get_request = accept
        return str(file)

    return secure


def over_https(place):
    return {key: it.replace("http:", "https:") for key, it in place.options.items()}


def recording(proxy, answers=lambda request: None):
    """The Authorization header of each request that `answers` leaves to the server."""
    seen = []
    proxy.rule = lambda r: answers(r) or seen.append(r.headers["Authorization"])
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_s3fs_options_are_taken(servers, proxied, spell):
    proxy, place = proxied(servers.place("s3"))
    signers = recording(proxy)
    client = {"endpoint_url": place.endpoint, "region_name": "eu-west-1"}
    keys = {"aws_access_key_id": "nested-id", "aws_secret_access_key": "nested-hunter2"}
    config = spell({"read_timeout": 7, "s3": {"addressing_style": "path"}})
    options = {"client_kwargs": spell(client | keys), "config_kwargs": config, **HTTP}
    store = open_store(place.uri, options)
    store.files()
    open_store(place.uri, {**options, "anon": True}).files()
    assert re.search(r"=nested-id/\d+/eu-west-1/", signers[0]) and signers[1] is None
    assert store.overlaps(place.store()) and store._options.timeout == 7
    assert scrub("nested-hunter2") == "***"


@pytest.mark.slow
def test_gcsfs_tokens_are_taken_and_no_token_is_not_anonymous(servers, proxied, tmp_path):
    proxy, place = proxied(servers.place("gcs"))
    bearers = recording(proxy)
    key = json.loads(place.options["service_account_key"])
    (tmp_path / "key.json").write_text(json.dumps(key))
    options = {"endpoint_url": place.endpoint, "project": "research", **HTTP}
    for token in ("anon", key, str(tmp_path / "key.json"), "ya29.dummy"):
        assert open_store(place.uri, {**options, "token": token}).files() == []
    with pytest.raises(StorageError, match="credentials"):
        open_store(place.uri, options).files()
    assert bearers == [None, None, None, "Bearer ya29.dummy"]


@pytest.mark.slow
def test_given_azure_credentials_outrank_the_environments(servers, monkeypatch):
    place = servers.place("azure")
    other = "AccountName=other;AccountKey=b3RoZXI=;BlobEndpoint=http://127.0.0.1:1/other"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", other)
    monkeypatch.setenv("AZURE_STORAGE_CLIENT_ID", "other")
    place.store().create("a", b"a")
    text = f"AccountName={ACCOUNT};AccountKey={SECRET};BlobEndpoint={place.endpoint}/{ACCOUNT};"
    assert open_store(place.uri, {"connection_string": text, **HTTP}).read("a") == b"a"


def test_azure_spellings_agree():
    sas = "BlobEndpoint=https://acct.blob.core.windows.net/;SharedAccessSignature=sig=dummy"
    stores = [
        open_store("az://box@acct.dfs.core.windows.net/a"),
        open_store("az://box/a", {"connection_string": sas}),
        open_store("az://box/a", {"account_name": "acct", "use_fabric_endpoint": "false"}),
    ]
    assert len({store.location for store in stores}) == 1
    fabric = open_store("az://box/a", {"account_name": "onelake", "use_fabric_endpoint": "true"})
    assert fabric.location == open_store("abfs://box@onelake.dfs.fabric.microsoft.com/a").location


@pytest.mark.parametrize(
    ("uri", "options", "message"),
    [
        ("s3://b", {"server_side_encryption": "sse:kms"}, "aws:kms"),
        ("s3://b", {"role_arn": "dummy"}, "together"),
        ("s3://b", {"client_kwargs": "region_name=x"}, "JSON object"),
        ("s3://b", {"client_kwargs": {"regoin": "x"}}, "'regoin'"),
        ("s3://b", {"client_kwargs": {"endpoint_url": "http://127.0.0.1:1"}}, "allow_http"),
        ("gs://b", {"token": "mistyped.json"}, "cannot be read"),
        ("gs://b", {"token": object()}, "Give text"),
        ("az://b", {"connection_string": "AccountName=a", "account_name": "b"}, "another"),
    ],
)
def test_a_bad_option_is_refused(uri, options, message):
    with pytest.raises(RefusedError, match=message):
        open_store(uri, options)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["web identity", "container"])
def test_s3_signs_with_issued_credentials(servers, proxied, tmp_path, caplog, source):
    proxy, place = proxied(servers.place("s3"))
    (tmp_path / "token").write_text("proof-hunter2")
    token, issuer = str(tmp_path / "token"), f"{place.endpoint}/issue"

    def issue(request):
        if not request.target.startswith("/issue"):
            return None
        if request.headers["Authorization"] == "proof-hunter2":
            return 200, json.dumps({**ISSUED, "Token": "session-hunter2"}).encode()
        if parse_qs(request.body.decode()).get("WebIdentityToken") != ["proof-hunter2"]:
            return 403, b""
        fields = {**ISSUED, "SessionToken": "session-hunter2"}
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "Response"):
            xml = f"<{name}>{xml}</{name}>"
        return 200, xml.encode()

    signers = recording(proxy, issue)
    role = "arn:aws:iam::123456789012:role/dummy"
    options = (
        {"role_arn": role, "web_identity_token_file": token, "endpoint_url_sts": issuer}
        if source == "web identity"
        else {"container_credentials_full_uri": issuer, "container_authorization_token_file": token}
    )
    caplog.set_level(logging.DEBUG)
    options |= {"endpoint_url": place.endpoint, "region": "us-east-1", **HTTP}
    assert open_store(place.uri, options).files() == []
    assert len(signers) == 1 and "Credential=issued-id/" in signers[0]
    assert "hunter2" not in caplog.text


@pytest.mark.slow
def test_azure_signs_in_as_a_managed_identity(servers, proxied, with_tls):
    issuer, issuing = proxied(servers.place("azure"))
    issuer.rule = lambda r: (200, b'{"access_token": "granted", "expires_on": "4000000000"}')
    proxy, place = proxied(servers.place("azure"))
    with_tls(proxy)
    bearers = []
    proxy.rule = lambda r: bearers.append(r.headers["Authorization"]) or (404, b"")
    options = {**over_https(place), "account_key": None, "allow_invalid_certificates": "true"}
    store = open_store(place.uri, {**options, "msi_endpoint": issuing.endpoint, "object_id": "me"})
    assert store.stat("a") is store.stat("b") is None
    assert bearers == ["Bearer granted"] * 2
    ((_, asked),) = issuer.requests
    assert parse_qs(urlsplit(asked).query)["object_id"] == ["me"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_certificates_are_checked(servers, proxied, with_tls, monkeypatch, kind):
    proxy, place = proxied(servers.place(kind))
    authority, options = with_tls(proxy), over_https(place)
    with pytest.raises(StorageError, match=r"(?i)certificate"):
        open_store(place.uri, options).files()
    open_store(place.uri, {**options, "allow_invalid_certificates": "true"}).create("a", b"a")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
    assert open_store(place.uri, options).read("a") == b"a"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_the_environments_proxy_carries_the_requests(servers, proxied, monkeypatch, kind):
    place = servers.place(kind)
    proxy, via = proxied(place)
    proxy.rule = lambda r: setattr(r, "target", r.target.removeprefix(place.endpoint))
    monkeypatch.setenv("http_proxy", via.endpoint)
    for bypassed in ("example.test", "127.0.0.1"):
        monkeypatch.setenv("no_proxy", bypassed)
        assert place.store().files() == []
        assert len(proxy.requests) == 1


def test_a_local_job_imports_no_cloud_package(tmp_path):
    legacy_days(tmp_path / "old")
    program = """
import sys
from drydock.catalog import Catalog, migrate
migrate("old", "new")
Catalog("new").consolidate()
Catalog("new").check()
cloud = {"adlfs", "aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google.auth", "s3fs"}
assert not cloud & set(sys.modules), cloud & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
