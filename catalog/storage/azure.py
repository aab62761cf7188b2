"""Azure Blob Storage, with or without a hierarchical namespace."""

import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from azure.core import MatchConditions, exceptions
from azure.core.credentials import AccessToken
from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import BlobPrefix, ContainerClient

from drydock.catalog.errors import TransientError
from drydock.catalog.storage import ranges
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.buckets import STAMP, BucketStore, Page
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.retries import Failure
from drydock.catalog.storage.sessions import configured, diagnose_connection
from drydock.catalog.storage.store import Entry

_CREDENTIALS = ("account_key", "sas_token", "bearer_token", "client_secret")
VOCABULARY = Vocabulary(
    keys=(
        *_CREDENTIALS,
        *("account_name", "endpoint", "client_id", "tenant_id", "authority_host"),
        *("federated_token_file", "use_azure_cli", "skip_signature"),
    ),
    aliases={
        "account": "account_name",
        "key": "account_key",
        "access_key": "account_key",
        "master_key": "account_key",
        "sas_key": "sas_token",
        "token": "bearer_token",
        "authority_id": "tenant_id",
    },
    prefixes=("azure_storage_", "azure_"),
)
_CONNECTION_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint",
}
_CREATE_ONLY = {"match_condition": MatchConditions.IfMissing}
_BROKEN = (
    exceptions.ServiceRequestError,
    exceptions.ServiceResponseError,
    exceptions.IncompleteReadError,
)
COPY_POLL_SECONDS = 0.5


class AzureStore(BucketStore):
    def __init__(self, address: Address, options: Options) -> None:
        self._options = options
        self._container = address.login or address.host
        domain = "core.windows.net"
        if address.login:  # container@account.dfs.core.windows.net
            account, _, host = address.host.lower().partition(".")
            domain = host.partition(".")[2] or domain
            options.fall_back({"account_name": account})
            if options.get("account_name") != account:
                raise options.refusal("account_name differs from the URI's account. Drop one.")
        _inherit(options)
        self._account = options.get("account_name")
        if not self._account:
            raise options.refusal(
                "no storage account is named. Set the option account_name, or write the URI as "
                "abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH."
            )
        self._endpoint = options.get("endpoint") or f"https://{self._account}.blob.{domain}"
        options.check_endpoint(self._endpoint)
        server = server_name(self._endpoint, "core.windows.net")
        super().__init__(address, ("azure", server, self._account, self._container))

    def _connect(self) -> Any:
        session = configured(requests.Session(), self._options)
        return ContainerClient(
            self._endpoint,
            self._container,
            credential=self._credential(),
            transport=RequestsTransport(session=session, session_owner=False),
            retry_total=0,
            max_single_get_size=ranges.BLOCK_BYTES,
            max_chunk_get_size=ranges.BLOCK_BYTES,
        )

    def _credential(self) -> Any:
        get = self._options.get
        if self._options.flag("skip_signature"):
            return None
        if key := get("account_key"):
            return {"account_name": self._account, "account_key": key}
        if sas := get("sas_token"):
            return urlsplit(sas).query or sas
        if token := get("bearer_token"):
            return _BearerToken(token)

        from azure import identity

        tenant, client, authority = get("tenant_id"), get("client_id"), get("authority_host")
        if secret := get("client_secret"):
            return identity.ClientSecretCredential(tenant, client, secret, authority=authority)
        if file := get("federated_token_file"):
            return identity.WorkloadIdentityCredential(
                tenant_id=tenant, client_id=client, token_file_path=file, authority=authority
            )
        if self._options.flag("use_azure_cli"):
            return identity.AzureCliCredential()
        chosen = {"managed_identity_client_id": client} if client else {}
        return identity.DefaultAzureCredential(authority=authority, **chosen)

    def _blob(self, key: str) -> Any:
        return self._client.get_blob_client(key)

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        listing = self._client.walk_blobs if delimiter else self._client.list_blobs
        pages = listing(name_starts_with=prefix or None, include=["metadata"]).by_page(token)
        items = list(next(pages))
        return Page(
            [e for item in items if not isinstance(item, BlobPrefix) and (e := _entry(item))],
            [item.name for item in items if isinstance(item, BlobPrefix)],
            pages.continuation_token,
        )

    def _head(self, key: str) -> tuple[Entry | None, str | None]:
        blob = self._blob(key).get_blob_properties()
        return _entry(blob), blob.metadata.get(STAMP)

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        offset = start if start or stop is not None else None
        length = None if stop is None else stop - start
        return bytes(self._blob(key).download_blob(offset, length).readall())

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        creating = {"metadata": {STAMP: stamp}, **_CREATE_ONLY} if stamp else {}
        self._blob(key).upload_blob(content, overwrite=True, validate_content=True, **creating)

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        def send(key: str, number: int, part: bytes) -> str:
            block = f"{stamp}{number:05}"
            self._blob(key).stage_block(block, part, validate_content=True)
            return block

        def commit(key: str) -> None:
            self._blob(key).commit_block_list(blocks, metadata={STAMP: stamp}, **_CREATE_ONLY)

        blocks = self._send_parts(path, file, send)
        self._request(path, commit)

    def _copy(self, source: str, target: str, stamp: str) -> None:
        self._blob(target).start_copy_from_url(
            self._blob(source).url, metadata={STAMP: stamp}, **_CREATE_ONLY
        )

    def _await_copy(self, path: str) -> None:
        def copy_status(key: str) -> str:
            return str(self._blob(key).get_blob_properties().copy.status)

        while (status := self._request(path, copy_status)) == "pending":
            time.sleep(COPY_POLL_SECONDS)
        if status != "success":
            self.delete(path)  # What a failed copy leaves would pass for an empty file.
            raise TransientError(f"{self.uri}/{path}: the server's copy {status}. Run again.")

    def _delete(self, key: str) -> None:
        self._blob(key).delete_blob()

    def _diagnose(self, error: Exception) -> Failure:
        if not isinstance(error, exceptions.AzureError):
            return diagnose_connection(error)
        status = getattr(error, "status_code", None)
        if getattr(error, "error_code", None) == "BlobAlreadyExists":
            status = 412
        cause = str(error.message).partition("\nRequestId")[0]
        inner = error.inner_exception
        cut_short = isinstance(inner, Exception) and diagnose_connection(inner).transient
        return Failure(cause, status, transient=cut_short or isinstance(error, _BROKEN))


class _BearerToken:
    def __init__(self, token: str) -> None:
        self._token = token

    def get_token(self, *scopes: str, **hints: object) -> AccessToken:
        return AccessToken(self._token, int(time.time()) + 3600)


def _entry(blob: Any) -> Entry | None:
    metadata = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    if not blob.size and "true" in (metadata.get("hdi_isfolder"), metadata.get("is_directory")):
        return None
    return Entry(blob.name, blob.size, blob.etag.strip('"'), blob.last_modified.timestamp())


def _inherit(options: Options) -> None:
    """Fill in from the environment, never mixing its account or credentials with those given."""
    if any(map(options.get, _CREDENTIALS)):
        options.inherit("account_name", "endpoint")
        return
    text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    fields = {name.lower(): value for name, _, value in (f.partition("=") for f in text.split(";"))}
    if (account := fields.get("accountname")) and options.get("account_name") in (None, account):
        if suffix := fields.get("endpointsuffix"):
            fields.setdefault("blobendpoint", f"https://{account}.blob.{suffix}")
        options.fall_back(
            {new: fields[old] for old, new in _CONNECTION_FIELDS.items() if old in fields}
        )
    options.inherit("account_name", "endpoint", "account_key", "sas_token")
