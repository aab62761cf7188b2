"""Amazon S3 and the servers that speak its protocol."""

import base64
import copy
import hashlib
import re
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aiobotocore import credentials
from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import AioSession
from botocore import exceptions
from botocore.loaders import create_loader
from s3fs import S3FileSystem

from drydock.catalog.errors import StorageError, TransientError
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.buckets import STAMP, UNCACHED, FsspecStore, Head, LiteralNames, Page
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.remote import CONNECTIONS
from drydock.catalog.storage.retries import Diagnosis
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.sessions import proxies_for
from drydock.catalog.storage.store import STATE, Entry
from drydock.catalog.storage.transport import MovingBody, diagnose_transport

_WEB_IDENTITY = ("web_identity_token_file", "role_arn", "role_session_name")
_CONTAINER = ("container_credentials_relative_uri", "container_credentials_full_uri")
VOCABULARY = Vocabulary(
    keys=(
        *("access_key_id", "secret_access_key", "session_token", "skip_signature", "profile"),
        *("region", "default_region", "endpoint_url", "endpoint_url_s3", "request_payer"),
        *("virtual_hosted_style_request", "server_side_encryption", "sse_kms_key_id"),
        *("sse_bucket_key_enabled", "s3_express", "endpoint_url_sts", "metadata_endpoint"),
        *(*_WEB_IDENTITY, *_CONTAINER, "container_authorization_token_file"),
        *("verify", "addressing_style"),
    ),
    aliases={
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "endpoint": "endpoint_url",
        "username": "access_key_id",
        "password": "secret_access_key",
        "anon": "skip_signature",
        "region_name": "region",
        "requester_pays": "request_payer",
        "ServerSideEncryption": "server_side_encryption",
        "SSEKMSKeyId": "sse_kms_key_id",
    },
    prefixes=("aws_",),
    groups=("client_kwargs", "config_kwargs", "s3", "s3_additional_kwargs"),
)
# Parsing them is most of the cost of making a client.
_SERVICE_MODELS = create_loader()
_LEASE_FILE = re.compile(rf"{STATE}/(?:shards/[^/]+/)?lease/[^/]+")
_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")
_TRANSIENT_CODES = {
    *("BadDigest", "ConditionalRequestConflict", "IncompleteBody", "InternalError"),
    *("OperationAborted", "RequestTimeout", "SlowDown", "XAmzContentSHA256Mismatch"),
}
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class _FileSystem(LiteralNames, S3FileSystem):  # type: ignore[misc]
    retries = 1


class _HttpSession(AIOHTTPSession):  # type: ignore[misc]
    async def send(self, request: Any) -> Any:
        request.headers.pop("Expect", None)  # aiohttp would wait for the go-ahead without limit.
        if hasattr(body := request.body, "getvalue"):
            request = copy.copy(request)
            request.body = MovingBody(body.getvalue(), self._timeout.sock_connect)
        return await super().send(request)


class _ConflictError(TransientError):
    """Another request touched the key as its upload was completed. The parts are then void."""


class S3Store(FsspecStore):
    def __init__(self, address: Address, options: Options) -> None:
        if not options.get("endpoint_url"):
            options.inherit("endpoint_url", "endpoint_url_s3")
        options.inherit("region")
        if bool(options.get("access_key_id")) != bool(options.get("secret_access_key")):
            raise options.refusal("give access_key_id and secret_access_key together, or neither.")
        self._options = options
        self._endpoint = options.get("endpoint_url_s3") or options.get("endpoint_url")
        self._virtual_hosted = options.flag("virtual_hosted_style_request")
        if self._endpoint and self._virtual_hosted:
            # Nautilus wants the bucket in such an endpoint, where botocore adds it.
            self._endpoint = self._endpoint.replace(f"://{address.host}.", "://", 1)
        self._session = _session(options)
        try:
            profile = self._session.get_scoped_config()
        except exceptions.BotoCoreError as error:
            raise options.refusal(f"{error}. Check the AWS profile and its files.") from None
        self._url = self._endpoint or profile.get("endpoint_url") or "https://s3.amazonaws.com"
        options.check_endpoint(self._url)
        super().__init__(address, ("s3", server_name(self._url, "amazonaws.com"), address.host))

        self._express = options.flag("s3_express") or address.host.endswith("--x-s3")
        self._versioned = False
        encryption = options.get("server_side_encryption")
        if encryption not in (None, *_ENCRYPTIONS):
            raise options.refusal(
                f"the option server_side_encryption is {encryption!r}. "
                f"Use one of: {', '.join(_ENCRYPTIONS)}."
            )
        self._encryption = _given(
            ServerSideEncryption=encryption,
            SSEKMSKeyId=options.get("sse_kms_key_id"),
            BucketKeyEnabled=options.flag("sse_bucket_key_enabled"),
        )

    def _connect(self) -> Any:
        options, get = self._options, self._options.get
        verify = {"true": None, "false": False}.get((get("verify") or "").lower(), get("verify"))
        fs = _FileSystem(
            session=self._session,
            anon=options.flag("skip_signature"),
            key=get("access_key_id"),
            secret=get("secret_access_key"),
            token=get("session_token"),
            endpoint_url=self._endpoint,
            requester_pays=options.flag("request_payer"),
            s3_additional_kwargs=self._encryption,
            max_concurrency=1,  # Otherwise each read begins by asking for the size.
            client_kwargs={
                "region_name": _region(options),
                "verify": options.verify_certificates and verify,
            },
            config_kwargs={
                "s3": _given(
                    addressing_style="virtual" if self._virtual_hosted else get("addressing_style")
                ),
                "connect_timeout": options.connect_timeout,
                "read_timeout": options.timeout,
                "proxies": proxies_for(self._url, options),
                "max_pool_connections": CONNECTIONS,
                "http_session_cls": _HttpSession,
                "retries": {"total_max_attempts": 1},
                # Uploads carry Content-MD5, which more servers understand than the newer sums.
                "request_checksum_calculation": "when_required",
                "response_checksum_validation": "when_required",
            },
            **UNCACHED,
        )
        options.check_endpoint(fs.connect().meta.endpoint_url)  # A profile's services can name one.
        return fs

    def keeps_deleted(self, path: str) -> bool:
        return self._versioned or super().keeps_deleted(path)

    def _call(self, operation: str, **parameters: Any) -> Any:
        return self._fs.call_s3(operation, Bucket=self._bucket, **parameters)

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        paging = _given(Delimiter=delimiter, ContinuationToken=token)
        reply = self._call("list_objects_v2", Prefix=prefix, **paging)
        return Page(
            [_entry(item["Key"], item["Size"], item) for item in reply.get("Contents", ())],
            [item["Prefix"] for item in reply.get("CommonPrefixes", ())],
            reply["NextContinuationToken"] if reply.get("IsTruncated") else None,
        )

    def _head(self, key: str) -> Head:
        reply = self._call("head_object", Key=key)
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        entry = _entry(key, reply["ContentLength"], reply)
        return Head(entry, metadata.get(STAMP), reply.get("StorageClass"), _version_id(reply))

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        creating = {"mode": "create", "Metadata": {STAMP: stamp}} if stamp else {}
        whole = {"chunksize": len(content) + 1, **self._checksum(content)}
        reply = self._fs.pipe_file(self._name(key), content, **whole, **creating)
        self._versioned = bool(_version_id(reply))

    def _checksum(self, content: bytes) -> dict[str, str]:
        if self._express:  # Directory buckets reject Content-MD5.
            return {"ChecksumCRC32": base64.b64encode(zlib.crc32(content).to_bytes(4)).decode()}
        digest = hashlib.md5(content, usedforsecurity=False).digest()
        return {"ContentMD5": base64.b64encode(digest).decode()}

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        for _ in range(2):
            with suppress(_ConflictError):
                return self._upload_once(path, file, stamp)
        return self._upload_once(path, file, stamp)

    def _upload_once(self, path: str, file: Path, stamp: str) -> None:
        def call(operation: str, **parameters: Any) -> Any:
            return self._request(path, lambda key: self._call(operation, Key=key, **parameters))

        def send(key: str, number: int, content: bytes) -> dict[str, object]:
            part = {"PartNumber": number, **self._checksum(content)}
            sent = self._call("upload_part", Key=key, UploadId=upload, Body=content, **part)
            part.pop("ContentMD5", None)
            return {**part, "ETag": sent["ETag"]}

        def complete(key: str) -> None:
            whole = {"UploadId": upload, "MultipartUpload": {"Parts": parts}, "IfNoneMatch": "*"}
            try:
                self._call("complete_multipart_upload", Key=key, **whole)
            except OSError as error:
                if (failure := self._diagnose(error)).status != 409:
                    raise
            else:
                return
            raise _ConflictError(f"{self.uri}/{path}: {scrub(failure.cause)}. Run again.")

        summed = _given(ChecksumAlgorithm=self._express and "CRC32")
        upload = call("create_multipart_upload", Metadata={STAMP: stamp}, **summed)["UploadId"]
        try:
            parts = self._send_parts(path, file, send)
            self._request(path, complete)
        except BaseException:
            with suppress(StorageError):  # Unfinished parts are billed until they are dropped.
                call("abort_multipart_upload", UploadId=upload)
            raise

    def _copy(self, source: str, target: str, stamp: str, storage_class: str | None) -> None:
        self._call(
            "copy_object",
            Key=target,
            CopySource={"Bucket": self._bucket, "Key": source},
            IfNoneMatch="*",
            Metadata={STAMP: stamp},
            MetadataDirective="REPLACE",
            **_given(StorageClass=storage_class),
        )

    def _delete(self, key: str) -> None:
        if self._versioned and _LEASE_FILE.fullmatch(key.removeprefix(self._root)):
            # Each run would leave markers, which slow every later listing of the lease.
            with suppress(PermissionError):
                if version_id := self._head(key).version_id:
                    self._call("delete_object", Key=key, VersionId=version_id)
                    return
        super()._delete(key)

    def _diagnose(self, error: Exception) -> Diagnosis:
        if isinstance(reply := error.__cause__, exceptions.ClientError):  # s3fs's OSError.
            detail = reply.response.get("Error", {})
            return Diagnosis(
                f"{detail.get('Message')} ({detail.get('Code')})",
                reply.response.get("ResponseMetadata", {}).get("HTTPStatusCode"),
                transient=detail.get("Code") in _TRANSIENT_CODES,
            )
        if isinstance(error, exceptions.BotoCoreError):
            return Diagnosis(str(error), transient=isinstance(error, _BROKEN))
        return diagnose_transport(error)


def _session(options: Options) -> Any:
    """With the source of credentials that the options name, or else botocore's whole chain."""
    session, get = AioSession(profile=options.get("profile")), options.get
    session.register_component("data_loader", _SERVICE_MODELS)
    if endpoint := get("metadata_endpoint"):
        session.set_config_variable("ec2_metadata_service_endpoint", endpoint)
    if get("access_key_id"):
        return session
    if any(map(get, _WEB_IDENTITY)):
        options.inherit(*_WEB_IDENTITY, "endpoint_url_sts")
        if not (get("role_arn") and get("web_identity_token_file")):
            raise options.refusal("give role_arn and web_identity_token_file together, or neither.")
        if sts := get("endpoint_url_sts"):
            options.check_endpoint(sts)
        role = _given(**{name: get(name) for name in _WEB_IDENTITY})
        provider = credentials.AioAssumeRoleWithWebIdentityProvider(
            load_config=lambda: {"profiles": {"given": role}},
            client_creator=partial(
                session.create_client, region_name=_region(options), endpoint_url=sts
            ),
            profile_name="given",
            disable_env_vars=True,
        )
    elif any(map(get, _CONTAINER)):
        names = (*_CONTAINER, "container_authorization_token_file")
        options.inherit(names[-1])
        variables = _given(**{f"AWS_{name.upper()}": get(name) for name in names})
        provider = credentials.AioContainerProvider(variables)
    else:
        return session
    session.register_component("credential_provider", credentials.AioCredentialResolver([provider]))
    return session


def _region(options: Options) -> str | None:
    return options.get("region") or options.get("default_region")


def _version_id(reply: dict[str, Any]) -> str | None:
    return None if reply.get("VersionId") == "null" else reply.get("VersionId")


def _entry(key: str, size: int, reply: dict[str, Any]) -> Entry:
    return Entry(key, size, reply["ETag"].strip('"'), reply["LastModified"].timestamp())


def _given(**parameters: object) -> dict[str, object]:
    return {name: value for name, value in parameters.items() if value}
