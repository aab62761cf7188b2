"""Google Cloud Storage."""

import io
import json
import os
from pathlib import Path
from typing import Any

import google.auth
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.oauth2 import credentials as user
from google.oauth2 import service_account

from drydock.catalog.storage import buckets
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.buckets import STAMP, BucketStore, Page
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.retries import Failure
from drydock.catalog.storage.secrets import remember_options
from drydock.catalog.storage.sessions import configured, diagnose_connection
from drydock.catalog.storage.store import Entry

_KEY_SOURCES = ("service_account_key", "service_account_path", "application_credentials")
VOCABULARY = Vocabulary(
    keys=(*_KEY_SOURCES, "base_url", "skip_signature"),
    aliases={"service_account": "service_account_path"},
    prefixes=("google_",),
)
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


class GcsStore(BucketStore):
    def __init__(self, address: Address, options: Options) -> None:
        if not any(map(options.get, _KEY_SOURCES)):
            # GOOGLE_APPLICATION_CREDENTIALS is left to Google's own chain.
            options.inherit("service_account_key", "service_account_path")
        self._options = options
        self._bucket = address.host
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

    def _connect(self) -> Any:
        account = self._account
        if self._options.flag("skip_signature") or account.get("disable_oauth"):
            credentials = AnonymousCredentials()
        elif not account:
            credentials, _ = google.auth.default(_SCOPES)
        elif account.get("type") == "authorized_user":
            credentials = user.Credentials.from_authorized_user_info(account)
        else:
            credentials = service_account.Credentials.from_service_account_info(
                {"token_uri": "https://oauth2.googleapis.com/token", **account}, scopes=_SCOPES
            )
        client = Client(
            project=None,
            credentials=credentials,
            client_options={"api_endpoint": self._endpoint},
            _http=configured(AuthorizedSession(credentials), self._options),
        )
        # Only for tracing, the client would fetch the bucket's details on a thread of its own.
        client._bucket_metadata_cache = None
        return client.bucket(self._bucket)

    def _blob(self, key: str, stamp: str | None = None) -> Any:
        blob = self._client.blob(key)
        if stamp:
            blob.metadata = {STAMP: stamp}
        return blob

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        listing = self._client.list_blobs(
            prefix=prefix, delimiter=delimiter, page_token=token, retry=None
        )
        page = next(listing.pages)
        return Page([_entry(blob) for blob in page], list(page.prefixes), listing.next_page_token)

    def _head(self, key: str) -> tuple[Entry | None, str | None]:
        blob = self._blob(key)
        blob.reload(retry=None)
        return _entry(blob), (blob.metadata or {}).get(STAMP)

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        whole = not start and stop is None
        return bytes(
            self._blob(key).download_as_bytes(
                start=None if whole else start,
                end=None if stop is None else stop - 1,
                checksum="auto" if whole else None,
                single_shot_download=True,
                retry=None,
            )
        )

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        self._blob(key, stamp).upload_from_file(
            io.BytesIO(content),
            size=len(content),
            if_generation_match=0 if stamp else None,
            retry=None,
        )

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        def upload(key: str) -> None:
            blob = self._blob(key, stamp)
            blob.chunk_size = buckets.PART_BYTES
            # The client's own retries stay on here: they resume from the last part that arrived.
            with self._parts_in_memory:
                blob.upload_from_filename(str(file), if_generation_match=0)

        self._request(path, upload)

    def _copy(self, source: str, target: str, stamp: str) -> None:
        copy, token = self._blob(target, stamp), None
        while token := copy.rewrite(
            self._blob(source), token=token, if_generation_match=0, retry=None
        )[0]:
            pass

    def _delete(self, key: str) -> None:
        self._client.delete_blob(key, retry=None)

    def _diagnose(self, error: Exception) -> Failure:
        if isinstance(error, GoogleAPICallError):
            return Failure(f"{error.message} ({error.code})", error.code)
        if isinstance(error, (DataCorruption, RetryError, TransportError)):
            return Failure(str(error), transient=True)
        return diagnose_connection(error)


def _entry(blob: Any) -> Entry:
    return Entry(blob.name, blob.size, str(blob.generation), blob.updated.timestamp())


def _account(options: Options) -> dict[str, Any]:
    """The key that the options give, if any. Errors never quote it, or a path that may be it."""
    source = next(filter(options.get, _KEY_SOURCES), None)
    if source is None:
        return {}
    value = options.get(source) or ""
    try:
        inline = source == "service_account_key"
        account = json.loads(value if inline else Path(value).expanduser().read_bytes())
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
