"""Google Cloud Storage."""

import base64
import hashlib
import json
import os
import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import google.auth
from fsspec.asyn import get_loop, sync
from gcsfs.core import GCSFileSystem
from gcsfs.retry import ChecksumError, HttpError
from google.auth import compute_engine
from google.auth.exceptions import TransportError
from google.oauth2 import credentials as user
from google.oauth2 import service_account
from yarl import URL

from drydock.catalog.errors import StorageError, explaining_storage
from drydock.catalog.home import expanded
from drydock.catalog.storage import buckets
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.buckets import STAMP, UNCACHED, FsspecStore, Head, Page
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.remote import range_header
from drydock.catalog.storage.retries import Diagnosis
from drydock.catalog.storage.secrets import remember_options
from drydock.catalog.storage.store import Entry
from drydock.catalog.storage.transport import diagnose_transport, session_arguments

_KEY_SOURCES = ("service_account_key", "service_account_path", "application_credentials", "token")
VOCABULARY = Vocabulary(
    keys=(*_KEY_SOURCES, "base_url", "skip_signature", "project", "requester_pays"),
    aliases={
        "service_account": "service_account_path",
        "anon": "skip_signature",
        "endpoint_url": "base_url",
    },
    prefixes=("google_",),
)
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_NOT_A_KEY = re.compile(r"anon|cloud|google_default|ya29\..+")


class _FileSystem(GCSFileSystem):  # type: ignore[misc]
    _request = GCSFileSystem._request.__wrapped__  # Without its own six attempts.

    def _format_path(self, path: str, args: tuple[str, ...]) -> URL:
        return URL(super()._format_path(path, args), encoded=True)  # Or aiohttp unquotes some.


class GcsStore(FsspecStore):
    def __init__(self, address: Address, options: Options) -> None:
        if not any(map(options.get, _KEY_SOURCES)):
            # GOOGLE_APPLICATION_CREDENTIALS is left to Google's own chain.
            options.inherit("service_account_key", "service_account_path")
        self._options = options
        self._account = _account(options)
        self._endpoint = (
            options.get("base_url")
            or self._account.get("gcs_base_url")
            or os.environ.get("STORAGE_EMULATOR_HOST")
            or "https://storage.googleapis.com"
        ).rstrip("/")
        options.check_endpoint(self._endpoint)
        server = server_name(self._endpoint, "googleapis.com")
        super().__init__(address, ("gcs", server, address.host))

    def keeps_deleted(self, path: str) -> bool:
        with suppress(StorageError):  # Reading a bucket's settings takes a permission of its own.
            bucket = self._request("", lambda _: self._call("GET", "b/{}"))
            grace = int(bucket.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0))
            return bool(grace or bucket.get("versioning", {}).get("enabled"))
        return False

    def _connect(self) -> Any:
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It would probe the metadata server.
        token = self._credentials()
        session = sync(get_loop(), session_arguments, self._endpoint, self._options)
        return _FileSystem(
            project=self._options.get("project") or "",
            requester_pays=self._options.flag("requester_pays"),
            token=token,
            endpoint_url=self._endpoint,
            session_kwargs={**session, "raise_for_status": _raise_for_status},
            **UNCACHED,
        )

    def _credentials(self) -> Any:
        """Never left to gcsfs, which goes on anonymously when it finds none."""
        account, token = self._account, self._options.get("token")
        if self._options.flag("skip_signature") or account.get("disable_oauth") or token == "anon":
            return "anon"
        if account.get("type") == "authorized_user":
            return user.Credentials.from_authorized_user_info(account)
        if account:
            return service_account.Credentials.from_service_account_info(
                {"token_uri": "https://oauth2.googleapis.com/token", **account}, scopes=_SCOPES
            )
        if token in (None, "google_default"):
            return google.auth.default(_SCOPES)[0]
        return compute_engine.Credentials() if token == "cloud" else user.Credentials(token)

    def _call(self, method: str, route: str, *names: str, **parameters: Any) -> Any:
        return self._fs.call(method, route, self._bucket, *names, json_out=True, **parameters)

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        page = self._call("GET", "b/{}/o", prefix=prefix, delimiter=delimiter, pageToken=token)
        files = [_entry(item) for item in page.get("items", ())]
        return Page(files, page.get("prefixes", []), page.get("nextPageToken"))

    def _head(self, key: str) -> Head:
        fields = "name,size,generation,updated,metadata,storageClass"
        item = self._call("GET", "b/{}/o/{}", key, fields=fields)
        return Head(_entry(item), (item.get("metadata") or {}).get(STAMP), item.get("storageClass"))

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        wanted = range_header(start, stop)
        headers, content = self._fs.call("GET", self._fs.url(self._name(key)), headers=wanted)
        # cat_file would not check it. It is the hash of the whole object, as it is stored.
        stated = re.search(r"md5=([^,\s]+)", ",".join(headers.getall("X-Goog-Hash", ())))
        as_stored = not wanted and headers.get("X-Goog-Stored-Content-Encoding") != "gzip"
        if stated and as_stored and stated[1] != _encoded(_md5(content)):
            raise ChecksumError("the download does not match its checksum")
        return bytes(content)

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        creating = {"mode": "create", "metadata": {STAMP: stamp}} if stamp else {}
        whole = {"chunksize": len(content) + 1, "consistency": "md5"}
        try:
            self._fs.pipe_file(self._name(key), content, **whole, **creating)
        except ChecksumError:
            # It bears this write's stamp, so the next attempt would take it for a success.
            self.delete(key.removeprefix(self._root))
            raise

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        def begin(key: str) -> str:
            described = {"name": key, "metadata": {STAMP: stamp}, "md5Hash": _encoded(digest)}
            route = f"{self._endpoint}/upload/storage/v1/b/{{}}/o"
            creating = {"uploadType": "resumable", "ifGenerationMatch": "0", "json": described}
            return str(self._fs.call("POST", route, self._bucket, **creating)[0]["Location"])

        def send(_: str, start: int) -> int:
            """Returns how many bytes the server now has, which may be fewer than were sent."""
            with explaining_storage(file):
                opened.seek(start)
                part = opened.read(buckets.PART_BYTES)
            span = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{size}"}
            headers, finished = self._fs.call("PUT", upload, headers=span, data=part)
            if "Range" not in headers and finished:
                return size
            if (held := int(headers.get("Range", "-0").rpartition("-")[2]) + 1) <= start + 1:
                raise aiohttp.ClientPayloadError("the server kept nothing of a part")
            return held

        with self._parts_in_memory, explaining_storage(file), file.open("rb") as opened:
            digest, size, sent = hashlib.file_digest(opened, _md5), opened.tell(), 0
            upload = self._request(path, begin)
            while sent < size:
                sent = self._request(path, partial(send, start=sent))

    def _copy(self, source: str, target: str, stamp: str, storage_class: str | None) -> None:
        described = {"metadata": {STAMP: stamp}, "storageClass": storage_class}
        route = ("b/{}/o/{}/rewriteTo/b/{}/o/{}", source, self._bucket, target)
        rewrite = partial(self._call, "POST", *route, json=described, ifGenerationMatch="0")
        reply = rewrite()
        while not reply["done"]:
            reply = rewrite(rewriteToken=reply["rewriteToken"])

    def _diagnose(self, error: Exception) -> Diagnosis:
        if isinstance(error, HttpError):
            return Diagnosis(error.message, error.code)
        if isinstance(error, (ChecksumError, TransportError)):
            return Diagnosis(str(error), transient=True)
        return diagnose_transport(error)


async def _raise_for_status(reply: aiohttp.ClientResponse) -> None:
    """gcsfs's own exceptions lose the status."""
    if not reply.ok:
        message = await reply.text(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(message)["error"]["message"]
        raise HttpError({"code": reply.status, "message": message or reply.reason})


_md5 = partial(hashlib.md5, usedforsecurity=False)


def _encoded(digest: Any) -> str:
    return base64.b64encode(digest.digest()).decode()


def _entry(item: dict[str, Any]) -> Entry:
    modified = datetime.fromisoformat(item["updated"]).timestamp()
    return Entry(item["name"], int(item["size"]), str(item["generation"]), modified)


def _account(options: Options) -> dict[str, Any]:
    """The key that the options give, if any. Errors never quote it, or a path that may be it."""
    source = next(filter(options.get, _KEY_SOURCES), None)
    value = options.get(source or "") or ""
    if source is None or (source == "token" and _NOT_A_KEY.fullmatch(value)):
        return {}
    try:
        inline = source == "service_account_key" or (source == "token" and value.startswith("{"))
        account = json.loads(value if inline else expanded(value).read_bytes())
    except OSError as error:
        problem = f"names a file that cannot be read ({error.strerror})"
    except ValueError:
        problem = "is not valid JSON"
    else:
        if isinstance(account, dict) and account:
            remember_options(account)
            return account
        problem = "holds no key"
    raise options.refusal(
        f"the option {source} {problem}. Give the key's JSON text as service_account_key, "
        "or its file as service_account_path."
    )
