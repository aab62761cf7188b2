"""From a path or URI to its store."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.address import parse_address
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.options import Options
from drydock.catalog.storage.secrets import remember_options, scrub
from drydock.catalog.storage.store import Store

Location = str | os.PathLike[str] | Store
StorageOptions = Mapping[str, Any] | None

# By module and class, since each cloud's client takes a good part of a second to import.
_REMOTE_STORES = {
    "s3": ("s3", "S3Store"),
    **dict.fromkeys(("gs", "gcs"), ("gcs", "GcsStore")),
    **dict.fromkeys(("az", "abfs", "abfss"), ("azure", "AzureStore")),
    **dict.fromkeys(("http", "https"), ("webdav", "WebDavStore")),
}
# One letter is a Windows drive.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):([/\\]+)")
_FSSPEC_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)(?:::.+)?://")


def open_store(location: Location, options: StorageOptions = None) -> Store:
    """Check the location and its options. Creates nothing and sends no request."""
    if isinstance(location, Store):
        return location
    remember_options(options or {})
    text = os.fspath(location)
    match = _SCHEME.match(text)
    scheme = match[1].lower() if match else ""
    if match and scheme in _REMOTE_STORES:
        if match[2] != "//":
            raise RefusedError(
                f"A location that starts with {match[0]} is not a URI. Write {scheme}://NAME/PATH, "
                "and in Python pass it as a str: a Path drops one of the slashes."
            )
        address = parse_address(text)
        module_name, class_name = _REMOTE_STORES[scheme]
        module = import_module(f"{__package__}.{module_name}")
        checked = Options(str(address), options or {}, module.VOCABULARY)
        store: Store = getattr(module, class_name)(address, checked)
        # The start of this URI is kept, since only it holds a WebDAV login.
        start = text.split("/")[:3]
        store.open_sibling = lambda uri: open_store("/".join(start + uri.split("/")[3:]), options)
        return store
    if match and scheme != "file" and match[2].startswith("//"):
        schemes = ", ".join(("file", *_REMOTE_STORES))
        raise RefusedError(
            f"{scheme}:// is not a kind of store that can hold a catalog, though a migration may "
            f"be able to read from it. Use a path, or one of: {schemes}."
        )
    root = _local_path(text, is_uri=scheme == "file")
    if options:
        raise RefusedError(
            f"{root} is a local path, which takes no storage options, but got "
            f"{', '.join(map(repr, options))}. Drop them, or give the store's URI."
        )
    return LocalStore(root)


def open_source(location: Location, options: StorageOptions = None) -> Store:
    """Like `open_store`, for what is only read: any protocol that fsspec has will do."""
    match = isinstance(location, str) and _FSSPEC_URL.match(location)
    if not match or match[1].lower() in ("file", "local", *_REMOTE_STORES):
        return open_store(location, options)
    from drydock.catalog.storage.sources import SourceStore

    remember_options(options or {})
    return SourceStore(match.string, options or {})


def _local_path(text: str, is_uri: bool) -> Path:
    if not text:
        raise RefusedError("The catalog's location is empty. Give a path or a URI.")
    if is_uri:
        text = re.sub(r"(?i)^file:(//localhost(?=/)|//(?=/|[a-z]:))?", "", text)
        if text.startswith("//") and os.name != "nt":
            raise RefusedError(
                scrub(f"file:{text} names a host. Write file:///PATH, with three slashes.")
            )
        text = re.sub(r"^/(?=[A-Za-z]:/)", "", unquote(text))
    if re.match(r"[A-Za-z]:[/\\]", text) and os.name != "nt":
        raise RefusedError(f"{text} is on a Windows drive. Give the path as this machine sees it.")
    return Path(text)
