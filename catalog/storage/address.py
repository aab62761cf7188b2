"""Taking apart the URI of a remote catalog."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.secrets import MASK, remember, scrub

# What neither URL parsing nor Nautilus's path encoding changes.
_PLAIN_SEGMENT = re.compile(r"[A-Za-z0-9!$&'()+,\-.:;=@_]+")
_HOST = re.compile(r"(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?")
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str
    host: str
    base: tuple[str, ...]
    login: str = field(default="", repr=False)
    """What came before `@`: an Azure container, or a WebDAV user and password."""

    def __str__(self) -> str:
        container = f"{self.login}@" if self.login and not self.is_web else ""
        return "/".join((f"{self.scheme}://{container}{self.host}", *self.base))

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")


def parse_address(uri: str) -> Address:
    """Refuses what Nautilus would refuse, so that it can open whatever Drydock writes."""
    scheme, _, rest = uri.partition("://")
    authority, _, path = rest.partition("/")
    login, _, host = authority.rpartition("@")
    base = tuple(path.strip("/").split("/")) if path.strip("/") else ()
    address = Address(scheme.lower(), host, base, login)
    if password := login.partition(":")[2]:
        remember(password)

    # Generously masked: in a URI that does not parse, there is no telling where a secret ends.
    shown = re.sub(r"://[^/]*:.*@", f"://{MASK}@", uri)
    shown = scrub(re.sub(r"\?.+=.*", f"?{MASK}", shown))
    takes_login = address.is_web or (address.scheme in ("az", "abfs", "abfss") and not password)
    stray_port = ":" in host and not address.is_web
    if not _HOST.fullmatch(host) or stray_port or (login and not takes_login):
        raise RefusedError(
            f"{shown} names no valid bucket, container or host. Write it as "
            f"{address.scheme}://NAME/PATH, and pass credentials as storage options."
        )
    if any(part in (".", "..") or not _PLAIN_SEGMENT.fullmatch(part) for part in base):
        raise RefusedError(
            f"{shown} has a base path that Nautilus cannot open. Choose one without spaces, "
            "non-ASCII characters, empty or dot segments, or any of "
            '" # % * < > ? [ \\ ] ^ ` { | } ~. A SAS token goes in the sas_token option.'
        )
    return address


def server_name(url: str, cloud_domain: str | None = None) -> str:
    """One spelling for each server. Every host in `cloud_domain` counts as the same one."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").rstrip("."), parts.port
    except ValueError:
        host, port = "", None
    if not host:
        raise RefusedError(f"{scrub(url)} is not a valid URL. Write it as https://HOST[:PORT].")
    if cloud_domain and host.endswith(f".{cloud_domain}"):
        return cloud_domain
    host = "localhost" if host in _LOOPBACK else host
    return host if port in (None, 80, 443) else f"{host}:{port}"


def user_and_password(address: Address) -> tuple[str, str] | None:
    user, _, password = address.login.partition(":")
    return (unquote(user), unquote(password)) if address.login else None
