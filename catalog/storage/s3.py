"""Amazon S3 and the servers that speak its protocol."""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.loaders import create_loader

from drydock.catalog.errors import StorageError
from drydock.catalog.storage.address import Address, server_name
from drydock.catalog.storage.buckets import STAMP, BucketStore, Page
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.remote import CONNECTIONS, range_header
from drydock.catalog.storage.retries import Failure
from drydock.catalog.storage.sessions import proxies_for
from drydock.catalog.storage.store import Entry

VOCABULARY = Vocabulary(
    keys=(
        *("access_key_id", "secret_access_key", "session_token", "skip_signature", "profile"),
        *("region", "default_region", "endpoint_url", "endpoint_url_s3", "request_payer"),
        *("virtual_hosted_style_request", "server_side_encryption", "sse_kms_key_id"),
        "sse_bucket_key_enabled",
    ),
    aliases={
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "endpoint": "endpoint_url",
    },
    prefixes=("aws_",),
)
# Parsing them is most of the cost of making a client.
_SERVICE_MODELS = create_loader()
_ENCRYPTIONS = {"sse:kms": "aws:kms", "sse:kms:dsse": "aws:kms:dsse"}
_TRANSIENT_CODES = {
    *("BadDigest", "ConditionalRequestConflict", "IncompleteBody", "InternalError"),
    *("OperationAborted", "RequestTimeout", "SlowDown"),
}
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class S3Store(BucketStore):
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
        self._session = botocore.session.Session(profile=options.get("profile"))
        self._session.register_component("data_loader", _SERVICE_MODELS)
        try:
            profile = self._session.get_scoped_config()
        except exceptions.BotoCoreError as error:
            raise options.refusal(f"{error}. Check the AWS profile and its files.") from None
        self._url = self._endpoint or profile.get("endpoint_url") or "https://s3.amazonaws.com"
        options.check_endpoint(self._url)
        super().__init__(address, ("s3", server_name(self._url, "amazonaws.com"), address.host))

        payer = "requester" if options.flag("request_payer") else None
        self._bucket = _given(Bucket=address.host, RequestPayer=payer)
        encryption = options.get("server_side_encryption") or ""
        self._encryption = _given(
            ServerSideEncryption=_ENCRYPTIONS.get(encryption, encryption),
            SSEKMSKeyId=options.get("sse_kms_key_id"),
            BucketKeyEnabled=options.flag("sse_bucket_key_enabled"),
        )

    def _connect(self) -> Any:
        options = self._options
        client = self._session.create_client(
            "s3",
            region_name=options.get("region") or options.get("default_region"),
            endpoint_url=self._endpoint,
            verify=None if options.verify_certificates else False,
            aws_access_key_id=options.get("access_key_id"),
            aws_secret_access_key=options.get("secret_access_key"),
            aws_session_token=options.get("session_token"),
            config=Config(
                signature_version=UNSIGNED if options.flag("skip_signature") else None,
                s3={"addressing_style": "virtual"} if self._virtual_hosted else None,
                connect_timeout=options.connect_timeout,
                read_timeout=options.timeout,
                proxies=proxies_for(self._url, options),
                max_pool_connections=CONNECTIONS,
                retries={"total_max_attempts": 1},
                # Uploads carry Content-MD5, which more servers understand than the newer sums.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            ),
        )
        options.check_endpoint(client.meta.endpoint_url)  # A profile's services can name one.
        return client

    def _call(self, operation: str, **parameters: Any) -> Any:
        return getattr(self._client, operation)(**self._bucket, **parameters)

    def _list(self, prefix: str, delimiter: str | None, token: str | None) -> Page:
        paging = _given(Delimiter=delimiter, ContinuationToken=token)
        reply = self._call("list_objects_v2", Prefix=prefix, **paging)
        return Page(
            [_entry(item["Key"], item["Size"], item) for item in reply.get("Contents", ())],
            [item["Prefix"] for item in reply.get("CommonPrefixes", ())],
            reply["NextContinuationToken"] if reply.get("IsTruncated") else None,
        )

    def _head(self, key: str) -> tuple[Entry | None, str | None]:
        reply = self._call("head_object", Key=key)
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        return _entry(key, reply["ContentLength"], reply), metadata.get(STAMP)

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        return bytes(self._call("get_object", Key=key, **range_header(start, stop))["Body"].read())

    def _put(self, key: str, content: bytes, stamp: str | None) -> None:
        creating = {"IfNoneMatch": "*", "Metadata": {STAMP: stamp}} if stamp else {}
        self._call("put_object", Key=key, **_body(content), **creating, **self._encryption)

    def _upload(self, path: str, file: Path, stamp: str) -> None:
        def call(operation: str, **parameters: Any) -> Any:
            return self._request(path, lambda key: self._call(operation, Key=key, **parameters))

        def send(key: str, number: int, part: bytes) -> dict[str, object]:
            sent = self._call(
                "upload_part", Key=key, UploadId=upload, PartNumber=number, **_body(part)
            )
            return {"PartNumber": number, "ETag": sent["ETag"]}

        begun = call("create_multipart_upload", Metadata={STAMP: stamp}, **self._encryption)
        upload = begun["UploadId"]
        try:
            parts = {"Parts": self._send_parts(path, file, send)}
            call(
                "complete_multipart_upload", UploadId=upload, MultipartUpload=parts, IfNoneMatch="*"
            )
        except BaseException:
            with suppress(StorageError):  # Unfinished parts are billed until they are dropped.
                call("abort_multipart_upload", UploadId=upload)
            raise

    def _copy(self, source: str, target: str, stamp: str) -> None:
        self._call(
            "copy_object",
            Key=target,
            CopySource={"Bucket": self._bucket["Bucket"], "Key": source},
            IfNoneMatch="*",
            Metadata={STAMP: stamp},
            MetadataDirective="REPLACE",
            **self._encryption,
        )

    def _delete(self, key: str) -> None:
        self._call("delete_object", Key=key)

    def _diagnose(self, error: Exception) -> Failure:
        if isinstance(error, exceptions.ClientError):
            detail = error.response.get("Error", {})
            return Failure(
                f"{detail.get('Message')} ({detail.get('Code')})",
                error.response.get("ResponseMetadata", {}).get("HTTPStatusCode"),
                transient=detail.get("Code") in _TRANSIENT_CODES,
            )
        return Failure(str(error), transient=isinstance(error, _BROKEN))


def _entry(key: str, size: int, reply: dict[str, Any]) -> Entry:
    return Entry(key, size, reply["ETag"].strip('"'), reply["LastModified"].timestamp())


def _body(content: bytes) -> dict[str, object]:
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": content, "ContentMD5": base64.b64encode(digest).decode()}


def _given(**parameters: object) -> dict[str, object]:
    return {name: value for name, value in parameters.items() if value}
