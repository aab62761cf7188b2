import logging
import traceback

import pytest

from drydock.catalog.errors import DrydockError
from drydock.catalog.storage import secrets
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.secrets import remember_options, scrub
from support.proxy import DROP
from support.servers import SECRET

HIDDEN = "hunter2/hunter2+x"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def everything_in(error):
    """What a debugger or an error tracker could show, suppressed context included."""
    if error is None:
        return ""
    chain = everything_in(error.__cause__) + everything_in(error.__context__)
    return "".join(traceback.format_exception_only(error)) + repr(vars(error)) + chain


@pytest.mark.parametrize(
    "text",
    [
        f"https://me:{HIDDEN}@host/a",
        f"s3://AKIA:{HIDDEN}@bucket/a",
        "https://hunter2@host/a",
        f"GET /a?sv=2024&sig={HIDDEN}&sp=r",
        f"/a?X-Amz-Signature={HIDDEN}&X-Amz-Security-Token={HIDDEN}",
        f"AccountName=a;AccountKey={HIDDEN};",
        f"--option secret_access_key={HIDDEN}",
        repr({"aws_secret_access_key": HIDDEN, "Authorization": f"Bearer {HIDDEN}".encode()}),
        f"-----BEGIN PRIVATE KEY-----\n{HIDDEN}\n-----END PRIVATE KEY-----",
    ],
)
def test_what_is_shaped_like_a_secret_is_masked(text):
    assert "hunter2" not in scrub(text)
    assert scrub(scrub(text)) == scrub(text)


@pytest.mark.parametrize(
    "text",
    [
        "abfs://box@acct.dfs.core.windows.net/data/quotes/TOKEN.SIM/a.parquet: Not Found (404).",
        "http://127.0.0.1:9000/data/bars/ES.GLBX-1-MINUTE-LAST-INTERNAL@1-SECOND-EXTERNAL",
        "Set the option secret_access_key, or allow_http=true.",
        "s3://minio/minio-data/latest",
        '{"endpoint":"http://127.0.0.1:9000","contact":"me@example.test"}',
    ],
)
def test_ordinary_messages_are_left_alone(text):
    remember_options({"secret": "minio", "key": "test", "region": "latest"})
    assert scrub(text) == text


def test_a_known_secret_is_masked_however_it_is_spelled(monkeypatch):
    remember_options({"azure_storage_key": HIDDEN, "secret": "tiny", "sas_token": "a=1&sig=s%2Fig"})
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-the-environment")
    text = f"x{HIDDEN}x hunter2%2Fhunter2%2Bx 'tiny' from-the-environment s/ig"
    assert scrub(text) == "x***x *** '***' *** ***"


@pytest.mark.parametrize(
    ("uri", "options"),
    [
        (f"s3://AKIA:{HIDDEN}@bucket/a", {}),
        (f"s3://AKIA:12/{HIDDEN}@bucket/a", {}),
        (f"https://me:{HIDDEN}@127.0.0.1/a", {}),
        (f"https://me:hunter2 {HIDDEN}@127.0.0.1/a", {}),
        ("http://me:hunter2@127.0.0.1/a", {}),
        (f"az://box/a?sv=2024&signed={HIDDEN}", {}),
        (f"ftp://me:{HIDDEN}@127.0.0.1/a", {}),
        ("local", {"secret": HIDDEN}),
        ("s3://bucket", {"secert": HIDDEN}),
        ("s3://bucket", {"endpoint": "http://me:hunter2@127.0.0.1"}),
        ("gs://bucket", {"service_account_key": f'{{"private_key": {HIDDEN}'}),
        ("gs://bucket", {"service_account_path": f'{{"private_key": "{HIDDEN}"}}'}),
    ],
)
def test_a_refusal_quotes_no_secret(uri, options):
    with pytest.raises(DrydockError) as raised:
        open_store(uri, options)
    assert "hunter2" not in everything_in(raised.value)


@pytest.mark.slow
def test_no_secret_reaches_errors_or_debug_logs(remote_place, proxied, caplog):
    proxy, place = proxied(remote_place)
    uri = place.uri.replace("//", f"//me:{SECRET}@") if place.kind == "webdav" else place.uri
    extra = {
        "s3": {"session_token": HIDDEN},
        "azure": {"account_key": None, "sas_token": "sv=2024&sig=hunter2%2Fhunter2"},
    }
    store = open_store(uri, place.options | extra.get(place.kind, {}))
    echo = f"<Error><Code>Denied</Code><Message>Bad {SECRET}</Message></Error>".encode()
    if place.kind == "azure":
        echo = echo.replace(SECRET.encode(), b"hunter2/hunter2")
    caplog.set_level(logging.DEBUG)
    shown = store.uri
    for answer in [(403, echo), DROP]:
        proxy.rule = lambda request, answer=answer: answer
        for call in (store.files, lambda: store.create("a", b"a"), lambda: store.read("a")):
            with pytest.raises(DrydockError) as raised:
                call()
            shown += everything_in(raised.value)
    assert "127.0.0.1" in caplog.text
    for secret in (SECRET.rstrip("="), "hunter2"):
        assert secret not in shown + caplog.text
