"""Object-store emulators on loopback, and fixtures that give a fresh catalog location on each.

`place` runs a test on every store and `remote_place` on all but local disk; `servers.place("s3")`
gives one kind. Tests that use a server are slow. `.ci/install-servers` installs the programs.
"""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import STATE
from support.emulators import BUCKET, LOOPBACK
from support.proxy import Proxy

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED = Path(os.environ.get("DRYDOCK_TEST_SERVERS") or CACHE / "drydock-test-servers")
REMOTE_KINDS = ("s3", "gcs", "azure", "webdav")
ACCOUNT = "account"
SECRET = base64.b64encode(b"planted-dummy-secret-0123456789").decode()
"""The credential in every place's options. It must never be shown or stored."""


@dataclass(frozen=True)
class Place:
    """Where a catalog can go. Nothing is there at first."""

    kind: str
    path: str
    port: int = 0

    @property
    def endpoint(self):
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def uri(self):
        root = {
            "local": "",
            "s3": f"s3://{BUCKET}/",
            "gcs": f"gs://{BUCKET}/",
            "azure": f"az://{BUCKET}/",
            "webdav": f"{self.endpoint}/",
        }
        return root[self.kind] + self.path

    @property
    def options(self):
        """As Nautilus takes them."""
        google_key = {"private_key": SECRET, "private_key_id": "", "client_email": ""}
        google_key.update(gcs_base_url=self.endpoint, disable_oauth=True)
        options = {
            "s3": {
                "endpoint_url": self.endpoint,
                "region": "us-east-1",
                "access_key_id": "dummy-key-id",
                "secret_access_key": SECRET,
            },
            "gcs": {"service_account_key": json.dumps(google_key)},
            "azure": {
                "endpoint": f"{self.endpoint}/{ACCOUNT}",
                "account_name": ACCOUNT,
                "account_key": SECRET,
            },
            "webdav": {},
        }
        return {} if self.kind == "local" else {**options[self.kind], "allow_http": "true"}

    def __truediv__(self, name):
        return replace(self, path=f"{self.path}/{name}")

    def flags(self, flag="--option"):
        """The options, as command-line arguments."""
        return [word for key, value in self.options.items() for word in (flag, f"{key}={value}")]

    def store(self):
        return open_store(self.uri, self.options)

    def upload(self, folder):
        """Copy a local folder here."""
        files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
        named = [(path.relative_to(folder).as_posix(), path.read_bytes()) for path in files]
        self.store().create_all(named)
        return self

    def snapshot(self, state=False):
        """Every file's bytes, by path. Drydock's own are left out unless `state` is set."""
        store = self.store()
        paths = (file.path for file in store.files())
        return {path: store.read(path) for path in paths if state or not path.startswith(STATE)}

    def for_nautilus(self):
        """This place, or for GCS a local copy: Nautilus needs an API that the emulator lacks."""
        if self.kind != "gcs":
            return self
        copy = Place("local", tempfile.mkdtemp(dir=os.environ["DRYDOCK_HOME"]))
        copy.store().create_all(list(self.snapshot().items()))
        return copy


class Servers(ExitStack):
    """Starts each server when it is first needed, and stops them all on exit."""

    def __init__(self):
        super().__init__()
        self._ports = {}

    def place(self, kind):
        if kind == "local":
            return Place(kind, str(self._folder() / "catalog"))
        if kind not in self._ports:
            self._ports[kind] = self._start_azurite() if kind == "azure" else self._start(kind)
        return Place(kind, f"catalogs/{secrets.token_hex(4)}", self._ports[kind])

    def _folder(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="drydock-store-")))

    def _start(self, kind):
        python = Path(sys.executable) if kind == "webdav" else INSTALLED / "bin/python"
        _require(kind, find_spec("wsgidav") if kind == "webdav" else python.exists())
        script = Path(__file__).with_name("emulators.py")
        return self._run([python, "-P", script, kind], r"^(\d+)$")

    def _start_azurite(self):
        from azure.storage.blob import ContainerClient

        program = INSTALLED / "node_modules/.bin/azurite-blob"
        _require("azure", program.exists())
        flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
        port = self._run(
            [program, "--blobHost", LOOPBACK, "--blobPort", "0", *flags.split()],
            r"listens on http://[\d.]+:(\d+)",
            AZURITE_ACCOUNTS=f"{ACCOUNT}:{SECRET}",
        )
        key = {"account_name": ACCOUNT, "account_key": SECRET}
        ContainerClient(f"http://{LOOPBACK}:{port}/{ACCOUNT}", BUCKET, key).create_container()
        return port

    def _run(self, command, announcement, **variables):
        process = subprocess.Popen(
            command,
            cwd=self._folder(),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        for line in process.stdout:
            if port := re.search(announcement, line):
                # A full pipe would stall the server.
                threading.Thread(target=process.stdout.read, daemon=True).start()
                return int(port[1])
        raise RuntimeError(f"{command} ended before it listened")


def _require(kind, present):
    if not present:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no {kind} server: install the test extra and run .ci/install-servers")


REMOTE = [pytest.param(kind, marks=pytest.mark.slow) for kind in REMOTE_KINDS]


@pytest.fixture(scope="session")
def servers():
    with Servers() as started:
        yield started


@pytest.fixture(params=["local", *REMOTE])
def place(request, servers):
    return servers.place(request.param)


@pytest.fixture(params=REMOTE)
def remote_place(request, servers):
    return servers.place(request.param)


@pytest.fixture
def proxied(monkeypatch):
    """`proxy, same_place = proxied(place)`. Retries in this process then hardly pause."""
    monkeypatch.setattr("drydock.catalog.storage.retries.PAUSES", (0.005,) * 7)
    with ExitStack() as stack:

        def through_proxy(place, delay=0.0):
            proxy = stack.enter_context(Proxy(place.port, delay))
            return proxy, replace(place, port=proxy.server_port)

        yield through_proxy
