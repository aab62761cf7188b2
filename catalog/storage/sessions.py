"""Applying the client options to `requests`, which carries WebDAV."""

import io
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import should_bypass_proxies

from drydock.catalog.storage.options import Options
from drydock.catalog.storage.remote import CONNECTIONS
from drydock.catalog.storage.retries import Diagnosis


class _Adapter(HTTPAdapter):
    def __init__(self, options: Options) -> None:
        super().__init__(pool_maxsize=CONNECTIONS)
        self._options = options

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        url, options = request.url or "", self._options
        options.check_endpoint(url.partition("?")[0])  # A redirect can lead to plain HTTP.
        kwargs["timeout"] = (options.connect_timeout, options.timeout)
        if proxies := proxies_for(url, options):
            kwargs["proxies"] = proxies
        if not options.verify_certificates:
            kwargs["verify"] = False
        if isinstance(request.body, bytes) and request.body:
            # Sent in one call, a whole part would have to arrive within the connect timeout.
            request = request.copy()
            request.body = io.BytesIO(request.body)  # type: ignore[arg-type]
        return super().send(request, *args, **kwargs)


def configured(session: requests.Session, options: Options) -> requests.Session:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(options))
    return session


def proxies_for(url: str, options: Options) -> dict[str, str] | None:
    proxy, excludes = options.get("proxy_url"), options.get("proxy_excludes")
    if not proxy or (excludes and should_bypass_proxies(url, excludes)):
        return None
    return {"http": proxy, "https": proxy}


def diagnose_connection(error: Exception) -> Diagnosis:
    broken = (
        requests.ConnectionError,
        requests.Timeout,
        requests.exceptions.ChunkedEncodingError,
        urllib3.exceptions.ProtocolError,
        urllib3.exceptions.TimeoutError,
    )
    return Diagnosis(f"{type(error).__name__}: {error}", transient=isinstance(error, broken))
