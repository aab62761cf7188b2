"""Azure Blob Storage, with or without a hierarchical namespace."""

import time
import weakref
from asyncio import run_coroutine_threadsafe
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions, exceptions
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob.aio import BlobPrefix, BlobServiceClient
from fsspec.asyn import get_loop, sync

from drydock.catalog.errors import MissingError, StorageError, TransientError
from drydock.catalog.storage import ranges
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.azure_login import CREDENTIALS, IDENTITIES, credential, inherit
from drydock.catalog.storage.buckets import (
    LARGEST_COPY_BYTES,
    STAMP,
    UNCACHED,
    FsspecStore,
    Head,
    LiteralNames,
    Page,
)
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.retries import Diagnosis
from drydock.catalog.storage.store import Entry
from drydock.catalog.storage.transport import diagnose_transport, session_arguments

VOCABULARY = Vocabulary(
    keys=(
        *(*CREDENTIALS, *IDENTITIES, "connection_string", "account_host", "use_fabric_endpoint"),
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
        "identity_endpoint": "msi_endpoint",
        "anon": "skip_signature",
    },
    prefixes=("azure_storage_", "azure_"),
)
_CREATE_ONLY = {"match_condition": MatchConditions.IfMissing}
_BROKEN = (
    exceptions.ServiceRequestError,
    exceptions.ServiceResponseError,
    exceptions.IncompleteReadError,
)
COPY_POLL_SECONDS = 0.5
LONGEST_COPY_SECONDS = 900


class _FileSystem(LiteralNames, AzureBlobFileSystem):  # type: ignore[misc]
    """Given its client: adlfs's own takes no endpoint or proxy, and prefers the environment."""

    def __init__(self, client: Any, **settings: object) -> None:
        self.service_client = client
        # With any connection string, it looks for no credentials.
        super().__init__(connection_string="unused", max_concurrency=1, **settings)

    def do_connect(self) -> None:
        pass


class AzureStore(FsspecStore):
    def __init__(self, address: Address, options: Options) -> None:
        self._options = options
        domain = "fabric.microsoft.com" if options.flag("use_fabric_endpoint") else None
        if address.login:  # container@account.dfs.core.windows.net
            account, _, host = address.host.lower().partition(".")
            domain = host.partition(".")[2] or domain
            options.fall_back({"account_name": account})
            if options.get("account_name") != account:
                raise options.refusal("account_name differs from the URI's account. Drop one.")
        inherit(options)
        if not (name := options.get("account_name")):
            raise options.refusal(
                "no storage account is named. Set the option account_name, or write the URI as "
                "abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH."
            )
        host = options.get("account_host") or f"{name}.blob.{domain or 'core.windows.net'}"
        self._endpoint = options.get("endpoint") or f"https://{host}"
        options.check_endpoint(self._endpoint)
        server = server_name(self._endpoint, "core.windows.net")
        super().__init__(address, ("azure", server, name, address.login or address.host))

    def prune(self, directory: str) -> None:
        """With a hierarchical namespace, a folder outlives its files."""
        pages = list(self._pages(directory, delimiter=None))
        used = {f"{file.directory}/" for page in pages for file in page.files}
        marks = {mark for page in pages for mark in page.prefixes}
        with suppress(MissingError):
            if self._request(directory, self._head).entry is None:
                marks.add(self._key(directory))
        for mark in sorted(marks, reverse=True):
            if not any(folder.startswith(f"{mark.rstrip('/')}/") for folder in used):
                with suppress(StorageError):  # The server refuses if a file has just arrived.
                    self._request(directory, lambda _: self._delete(mark))  # noqa: B023

    def _connect(self) -> Any:
        async def open_session() -> aiohttp.ClientSession:
            arguments = await session_arguments(self._endpoint, options)
            return aiohttp.ClientSession(auto_decompress=False, **arguments)

        options, loop = self._options, get_loop()
        session = sync(loop, open_session)
        # adlfs keeps each file system alive until the process ends.
        closing = weakref.finalize(self, lambda: run_coroutine_threadsafe(session.close(), loop))
        closing.atexit = False
        client = BlobServiceClient(
            self._endpoint,
            credential=credential(options),
            transport=AioHttpTransport(
                session=session,
                connection_timeout=options.connect_timeout,
                read_timeout=options.timeout,
            ),
            retry_total=0,
            max_single_get_size=ranges.BLOCK_BYTES,
            max_chunk_get_size=ranges.BLOCK_BYTES,
            max_single_put_size=LARGEST_COPY_BYTES,
        )
        return _FileSystem(client, **UNCACHED)

    def _call(self, operation: str, key: str, *arguments: Any, **named: Any) -> Any:
        return sync(self._fs.loop, getattr(self._blob(key), operation), *arguments, **named)

    def _blob(self, key: str) -> Any:
        return self._fs.service_client.get_blob_client(self._bucket, key)

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        async def first_page() -> list[Any]:
            return [item async for item in await anext(pages)]

        container = self._fs.service_client.get_container_client(self._bucket)
        listing = container.walk_blobs if delimiter else container.list_blobs
        pages = listing(name_starts_with=prefix or None, include=["metadata"]).by_page(token)
        items = sync(self._fs.loop, first_page)
        blobs = [item for item in items if not isinstance(item, BlobPrefix)]
        # A flat listing has no prefixes, and gives the folders' own blobs in their place.
        folders = (
            it for it in items if (isinstance(it, BlobPrefix) if delimiter else not _entry(it))
        )
        files = [entry for blob in blobs if (entry := _entry(blob))]
        return Page(files, [folder.name for folder in folders], pages.continuation_token)

    def _head(self, key: str) -> Head:
        blob = self._call("get_blob_properties", key)
        return Head(_entry(blob), blob.metadata.get(STAMP), version_id=blob.version_id)

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        # adlfs takes no metadata, but passes headers on.
        creating = {"mode": "create", "headers": {f"x-ms-meta-{STAMP}": stamp}} if stamp else {}
        self._fs.pipe_file(self._name(key), content, validate_content=True, **creating)

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        def send(key: str, number: int, part: bytes) -> str:
            block = f"{stamp}{number:05}"
            self._call("stage_block", key, block, part, validate_content=True)
            return block

        def commit(key: str) -> None:
            self._call("commit_block_list", key, blocks, metadata={STAMP: stamp}, **_CREATE_ONLY)

        blocks = self._send_parts(path, file, send)
        self._request(path, commit)

    def _copy(self, source: str, target: str, stamp: str, storage_class: str | None) -> None:
        url = self._blob(source).url
        self._call("start_copy_from_url", target, url, metadata={STAMP: stamp}, **_CREATE_ONLY)

    def _await_copy(self, path: str) -> None:
        deadline = time.monotonic() + LONGEST_COPY_SECONDS
        properties = partial(self._call, "get_blob_properties")
        while (copy := self._request(path, properties).copy).status == "pending":
            if time.monotonic() > deadline:
                with suppress(StorageError):
                    self._request(path, lambda key: self._call("abort_copy", key, copy.id))
                break
            time.sleep(COPY_POLL_SECONDS)
        if copy.status != "success":
            self.delete(path)  # What a failed copy leaves would pass for an empty file.
            raise TransientError(
                f"{self.uri}/{path}: the server did not finish its copy ({copy.status}). Run again."
            )

    def _diagnose(self, error: Exception) -> Diagnosis:
        reply = error.__cause__ or error.__context__
        if isinstance(error, OSError) and isinstance(reply, exceptions.AzureError):  # adlfs's.
            error = reply
        if isinstance(error, FileExistsError):
            return Diagnosis(str(error), 412)
        if not isinstance(error, exceptions.AzureError):
            return diagnose_transport(error)
        status = getattr(error, "status_code", None)
        if getattr(error, "error_code", None) == "BlobAlreadyExists":
            status = 412
        cause = str(error.message).partition("\nRequestId")[0] or type(error).__name__
        inner = error.inner_exception
        cut_short = isinstance(inner, Exception) and diagnose_transport(inner).transient
        return Diagnosis(cause, status, transient=cut_short or isinstance(error, _BROKEN))


def _entry(blob: Any) -> Entry | None:
    metadata = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    if not blob.size and "true" in (metadata.get("hdi_isfolder"), metadata.get("is_directory")):
        return None
    return Entry(blob.name, blob.size, blob.etag.strip('"'), blob.last_modified.timestamp())
