"""A WebDAV server. Files are uploaded under a temporary name, then moved without overwriting."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

import requests

from drydock.catalog.errors import AlreadyExistsError, MissingError, StorageError, TransientError
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.address import Address, server_name, user_and_password
from drydock.catalog.storage.lease import LEASES
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.options import Options, Vocabulary
from drydock.catalog.storage.remote import RemoteStore, range_header
from drydock.catalog.storage.retries import Diagnosis
from drydock.catalog.storage.sessions import configured, diagnose_connection
from drydock.catalog.storage.store import STATE, Content, Entry

VOCABULARY = Vocabulary()
_PROPERTIES = (
    b'<?xml version="1.0"?><propfind xmlns="DAV:"><prop>'
    b"<resourcetype/><getcontentlength/><getetag/><getlastmodified/></prop></propfind>"
)


class WebDavStore(RemoteStore):
    concurrency = 8

    def __init__(self, address: Address, options: Options) -> None:
        self._server = f"{address.scheme}://{address.host}"
        options.check_endpoint(self._server)
        super().__init__(address, ("webdav", server_name(self._server)))
        self._session = configured(requests.Session(), options)
        self._session.auth = user_and_password(address)
        self._session.headers["Accept-Encoding"] = "identity"  # Ranges count stored bytes.

    def files(self, directory: str = "") -> list[Entry]:
        files = (file for _, listed in self._walk(directory) for file in listed)
        return sorted(files, key=lambda file: file.path)

    def directories(self, directory: str = "") -> list[str]:
        return sorted(folder.rpartition("/")[2] for folder in self._children(directory)[1])

    def stat(self, path: str) -> Entry | None:
        with suppress(MissingError):
            return next(iter(self._request(path, lambda key: self._find(key, "0")).values()), None)
        return None

    def create(self, path: str, content: Content) -> None:
        self.create_all([(path, content)])

    def create_all(self, files: Sequence[tuple[str, Content]]) -> None:
        def create(file: tuple[str, Content]) -> None:
            self._publish(file[0], lambda key: self._put(key, file[1]))

        self._make_parents(path for path, _ in files)
        list(ordered_map(create, files, min(len(files), self.concurrency)))

    def replace(self, path: str, content: bytes) -> None:
        self._make_parents([path])
        self._publish(path, lambda key: self._put(key, content), overwrite=True)

    def copy(self, source: str, target: str) -> None:
        def duplicate(key: str) -> None:
            self._send("COPY", self._key(source), headers={"Destination": self._url(key)})

        self._make_parents([target])
        self._publish(target, duplicate)

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        self._make_parents(target for _, target in moves)
        list(ordered_map(lambda move: self._move(*move), moves, self.concurrency))

    def delete(self, path: str) -> None:
        with suppress(MissingError):
            # At depth 0 a server refuses to delete a whole folder.
            self._request(path, lambda key: self._send("DELETE", key, headers={"Depth": "0"}))

    def prune(self, directory: str) -> None:
        # A folder goes with all it holds, so only where no other program may be adding a file.
        if directory.partition("/")[0] != STATE:
            return
        tree = list(self._walk(directory))
        occupied = [f"{folder}/" for folder, files in tree if files]
        for folder, _ in reversed(tree):
            if not any(other.startswith(f"{folder}/") for other in occupied):
                with suppress(MissingError):
                    self._request(folder, lambda key: self._send("DELETE", f"{key}/"))

    def notices(self) -> list[str]:
        try:
            self._request(LEASES, lambda key: self._find(f"{key}/", "infinity"))
        except (MissingError, TransientError):
            pass
        except StorageError:
            return [
                f"Nautilus cannot list {self.uri}, since the server refuses PROPFIND with "
                "Depth: infinity. On Apache, set DavDepthInfinity On. Otherwise give Nautilus a "
                "copy on another store."
            ]
        return []

    def _walk(self, directory: str) -> Iterator[tuple[str, list[Entry]]]:
        """Each folder with its files, parents first. Servers often refuse deeper listings."""
        level = [directory]
        while level:
            listings = list(ordered_map(self._children, level, self.concurrency))
            yield from zip(level, (files for files, _ in listings), strict=True)
            level = [folder for _, folders in listings for folder in folders]

    def _children(self, directory: str) -> tuple[list[Entry], list[str]]:
        slash = "/" if directory else ""
        try:
            found = self._request(directory, lambda key: self._find(key + slash, "1"))
        except MissingError:
            return [], []
        found.pop(directory, None)
        folders = [path for path, entry in found.items() if entry is None]
        return [entry for entry in found.values() if entry], folders

    def _find(self, key: str, depth: str) -> dict[str, Entry | None]:
        """What is at and below `key`, by path. Folders have no entry."""
        headers = {"Depth": depth, "Content-Type": "application/xml"}
        reply = self._send("PROPFIND", key, data=_PROPERTIES, headers=headers)
        if reply.status_code != HTTPStatus.MULTI_STATUS:
            raise ValueError("the server does not speak WebDAV")
        found: dict[str, Entry | None] = {}
        for item in ElementTree.fromstring(reply.content).iterfind("{DAV:}response"):
            href = unquote(urlsplit(item.findtext("{DAV:}href", "")).path).strip("/") + "/"
            if not href.startswith(self._root):
                raise ValueError(f"the server listed /{href}, which is outside the catalog")
            path = href.removeprefix(self._root).rstrip("/")
            is_folder = item.find(".//{DAV:}collection") is not None
            found[path] = None if is_folder else _entry(path, item)
        return found

    def _get(self, key: str, start: int, stop: int | None) -> bytes:
        wanted = range_header(start, stop)
        with self._send("GET", key, headers=wanted, stream=True) as reply:
            if not wanted or reply.status_code == HTTPStatus.PARTIAL_CONTENT:
                return reply.content
            # A server may ignore the range and send everything.
            kept, position = bytearray(), 0
            for chunk in reply.iter_content(1 << 20):
                kept += chunk[max(start - position, 0) : None if stop is None else stop - position]
                position += len(chunk)
                if stop is not None and position >= stop:
                    break
            return bytes(kept)

    def _put(self, key: str, content: Content) -> None:
        if isinstance(content, bytes):
            self._send("PUT", key, data=content)
        else:
            with content.open("rb") as file:
                # An empty stream would be sent chunked, which some servers refuse.
                self._send("PUT", key, data=file if content.stat().st_size else b"")

    def _publish(self, path: str, write: Callable[[str], None], overwrite: bool = False) -> None:
        folder, slash, _ = path.rpartition("/")
        temporary = f"{folder}{slash}{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"
        try:
            self._request(path, lambda _: write(self._key(temporary)))
            self._move(temporary, path, overwrite)
        except BaseException:
            with suppress(StorageError):
                self.delete(temporary)
            raise

    def _move(self, source: str, target: str, overwrite: bool = False) -> None:
        if re.search(r"[?#]|;[^/]*$", target):  # wsgidav would cut the name short there.
            raise StorageError(
                f"{self.uri}/{target}: WebDAV servers misread ?, # and ; in names. Rename it."
            )
        attempts = 0

        def move(key: str) -> None:
            nonlocal attempts
            attempts += 1
            headers = {"Destination": self._url(key), "Overwrite": "T" if overwrite else "F"}
            self._send("MOVE", self._key(source), headers=headers)

        try:
            self._request(target, move)
        except (AlreadyExistsError, MissingError):
            # An earlier attempt may have moved it, and only its reply been lost.
            if attempts == 1 or self.stat(source) or not self.stat(target):
                raise

    def _make_parents(self, paths: Iterable[str]) -> None:
        for folder in {self._key(path).rpartition("/")[0] for path in paths}:
            self._make_folder(folder)

    def _make_folder(self, key: str) -> None:
        def make(*tolerated: int) -> int:
            reply = self._request("", lambda _: self._send("MKCOL", f"{key}/", tolerated))
            return reply.status_code

        exists, orphan = HTTPStatus.METHOD_NOT_ALLOWED, (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
        if key and make(exists, *orphan) in orphan:
            self._make_folder(key.rpartition("/")[0])
            make(exists)

    def _url(self, key: str) -> str:
        return f"{self._server}/{quote(key)}"

    def _send(
        self, method: str, key: str, tolerated: Sequence[int] = (), **request: Any
    ) -> requests.Response:
        # Following a redirect can turn a write into a GET, which would seem to succeed.
        reply = self._session.request(
            method, self._url(key), allow_redirects=method == "GET", **request
        )
        partly_failed = reply.status_code == HTTPStatus.MULTI_STATUS and method != "PROPFIND"
        if partly_failed or (reply.status_code >= 300 and reply.status_code not in tolerated):
            reply.close()
            raise requests.HTTPError(f"{reply.reason} ({reply.status_code})", response=reply)
        return reply

    def _diagnose(self, error: Exception) -> Diagnosis:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = error.response.status_code
            return Diagnosis(str(error), status, transient=status == HTTPStatus.LOCKED)
        return diagnose_connection(error)


def _entry(path: str, item: ElementTree.Element) -> Entry:
    size, modified, etag = (
        item.findtext(f".//{{DAV:}}get{name}", "")
        for name in ("contentlength", "lastmodified", "etag")
    )
    # Apache marks a tag as weak during the file's first second.
    version = etag.removeprefix("W/").strip('"') or modified
    return Entry(path, int(size), version, parsedate_to_datetime(modified).timestamp())
