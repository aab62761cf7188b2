"""Which Azure account to use, and how to sign in to it."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from azure.core.credentials import AccessToken

from drydock.catalog.storage.options import Options

CREDENTIALS = ("account_key", "sas_token", "bearer_token", "client_secret")
IDENTITIES = ("msi_endpoint", "object_id", "msi_resource_id")
_CONNECTION_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint",
}


def inherit(options: Options) -> None:
    """Fill in from the environment, never mixing its account or credentials with those given."""
    if text := options.get("connection_string"):
        if not _take_connection_string(text, options):
            raise options.refusal(
                "connection_string names no account, or another than the URI or account_name. "
                "Copy it again from the account's access keys."
            )
    elif any(map(options.get, (*CREDENTIALS, *IDENTITIES))):
        options.inherit("account_name", "endpoint")
    else:
        if (
            "accountname="
            in (text := os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")).lower()
        ):
            _take_connection_string(text, options)
        options.inherit("account_name", "endpoint", "account_key", "sas_token")


def _take_connection_string(text: str, options: Options) -> bool:
    pairs = (field.strip().partition("=") for field in text.split(";"))
    fields = {name.lower(): value for name, _, value in pairs}
    host = urlsplit(fields.get("blobendpoint", "")).hostname or ""
    # One that holds a SAS names its account only in the endpoint.
    named = host.partition(".")[0] if ".blob." in host else host and options.get("account_name")
    account = fields.setdefault("accountname", named or "")
    if not account or options.get("account_name") not in (None, account):
        return False
    if suffix := fields.get("endpointsuffix"):
        fields.setdefault("blobendpoint", f"https://{account}.blob.{suffix}")
    options.fall_back(
        {new: fields[old] for old, new in _CONNECTION_FIELDS.items() if old in fields}
    )
    return True


def credential(options: Options) -> Any:
    get = options.get
    if options.flag("skip_signature"):
        return None
    if key := get("account_key"):
        return {"account_name": get("account_name"), "account_key": key}
    if sas := get("sas_token"):
        return urlsplit(sas).query or sas
    if token := get("bearer_token"):
        return _Tokens(lambda *_, **__: AccessToken(token, int(time.time()) + 3600))
    return _Tokens(_token_source(options))


def _token_source(options: Options) -> Any:
    from azure import identity

    get = options.get
    tenant, client, authority = get("tenant_id"), get("client_id"), get("authority_host")
    if secret := get("client_secret"):
        return identity.ClientSecretCredential(
            tenant, client, secret, authority=authority
        ).get_token
    if file := get("federated_token_file"):
        return identity.WorkloadIdentityCredential(
            tenant_id=tenant, client_id=client, token_file_path=file, authority=authority
        ).get_token
    if options.flag("use_azure_cli"):
        return identity.AzureCliCredential().get_token
    names = {
        "object_id": get("object_id"),
        "resource_id": get("msi_resource_id"),
        "client_id": client,
    }
    chosen = next(({name: value} for name, value in names.items() if value), {})
    if get("msi_endpoint"):
        return partial(_managed_token, options, chosen)
    if any(map(get, IDENTITIES)):
        return identity.ManagedIdentityCredential(identity_config=chosen).get_token
    managed = {"managed_identity_client_id": client} if client else {}
    return identity.DefaultAzureCredential(authority=authority, **managed).get_token


def _managed_token(options: Options, chosen: dict[str, str], *_: str, **__: object) -> AccessToken:
    """azure-identity takes such an endpoint only from the environment."""
    query = {name.replace("resource_id", "msi_res_id"): value for name, value in chosen.items()}
    query |= {"api-version": "2019-08-01", "resource": "https://storage.azure.com"}
    headers = {"Metadata": "true"}
    if secret := os.environ.get("IDENTITY_HEADER"):
        headers["X-Identity-Header"] = secret
    with requests.Session() as session:
        session.trust_env = False  # It is on this machine's own link, and never behind a proxy.
        reply = session.get(
            options.get("msi_endpoint") or "",
            params=query,
            headers=headers,
            timeout=(options.connect_timeout, options.timeout),
        )
    reply.raise_for_status()
    granted = reply.json()
    return AccessToken(granted["access_token"], int(granted["expires_on"]))


class _Tokens:
    """Signing in blocks, so it is kept off the loop that carries every request."""

    def __init__(self, fetch: Callable[..., AccessToken]) -> None:
        self._fetch = fetch

    async def get_token(self, *scopes: str, **hints: object) -> AccessToken:
        return await asyncio.to_thread(self._fetch, *scopes, **hints)
