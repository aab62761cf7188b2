"""Holding aiohttp, which carries the three clouds, to the client options."""

import asyncio
import os
import ssl
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from requests import utils

from drydock.catalog.storage.options import Options
from drydock.catalog.storage.remote import CONNECTIONS
from drydock.catalog.storage.retries import Diagnosis
from drydock.catalog.storage.sessions import proxies_for

STEP_BYTES = 64 << 10


class MovingBody(aiohttp.BytesPayload):
    """aiohttp's own timeouts begin once a body is sent, so a stalled upload would never end."""

    def __init__(self, content: bytes, patience: float) -> None:
        super().__init__(content)
        self._content, self._patience = memoryview(content), patience

    async def write_with_length(self, writer: AbstractStreamWriter, length: int | None) -> None:
        for start in range(0, len(self._content), STEP_BYTES):
            async with asyncio.timeout(self._patience):
                await writer.write(self._content[start : start + STEP_BYTES])


async def session_arguments(url: str, options: Options) -> dict[str, Any]:
    """For a `ClientSession`. Its own `trust_env` would also send logins from ~/.netrc."""

    async def guard(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
        options.check_endpoint(str(request.url.origin()))  # A redirect can lead to plain HTTP.
        if isinstance(body := request.body, aiohttp.BytesPayload) and body.size:
            await request.update_body(MovingBody(await body.as_bytes(), options.connect_timeout))
        return await send(request)

    proxy = utils.select_proxy(url, proxies_for(url, options) or utils.get_environ_proxies(url))
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    bundle = bundle or utils.DEFAULT_CA_BUNDLE_PATH
    authorities = {"capath" if os.path.isdir(bundle) else "cafile": bundle}  # noqa: PTH112
    trust = options.verify_certificates and ssl.create_default_context(**authorities)  # type: ignore[arg-type]
    return {
        "connector": aiohttp.TCPConnector(limit=CONNECTIONS, ssl=trust),
        "cookie_jar": aiohttp.DummyCookieJar(),
        "middlewares": (guard,),
        "proxy": proxy and utils.prepend_scheme_if_needed(proxy, "http"),
        "timeout": aiohttp.ClientTimeout(
            sock_connect=options.connect_timeout, sock_read=options.timeout
        ),
    }


def diagnose_transport(error: Exception) -> Diagnosis:
    broken = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
    garbled = isinstance(error, aiohttp.ClientResponseError)
    return Diagnosis(
        f"{type(error).__name__}: {error}", transient=garbled or isinstance(error, broken)
    )
