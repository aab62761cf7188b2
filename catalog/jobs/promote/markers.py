"""The marks by which Nautilus knows that a staged file has been promoted."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from blake3 import blake3

from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.promote.layout import local_root
from drydock.catalog.jobs.promote.pages import DamagedRecordError
from drydock.catalog.journal.change import NewFile
from drydock.catalog.storage.store import Entry, Store

MARKERS = "_nautilus_promotions"
OLD_LIST = f"{MARKERS}.json"
SUFFIX_DIGITS = 16


def root_uri(staging: Store) -> str:
    """As Nautilus spells it: not percent-encoded, and with links left unresolved."""
    root = local_root(staging)
    return f"file:///{root.as_posix().lstrip('/')}" if root else staging.uri.rstrip("/")


def identity(root: str, name: str, digest: str, identifiers: Sequence[str] | None) -> str:
    facts = {
        "source_uri": root,
        "source_path": name,
        "content_hash": digest,
        "identifiers": identifiers,
    }
    return "nautilus-feather:" + _hash(json.dumps(facts, separators=(",", ":"), ensure_ascii=False))


def converted_suffix(name: str, identifier: str | None) -> str:
    """How the name ends of the first file that `convert_stream_to_data` makes from a series."""
    return "_" + _hash(f"{name}/{identifier or ''}/0")[:SUFFIX_DIGITS] + ".parquet"


def new_marker(identity: str) -> NewFile:
    return NewFile.of(_path(identity), Encoded(json.dumps(identity).encode()))


class Markers:
    def __init__(self, catalog: Store) -> None:
        self._catalog = catalog

    def __contains__(self, identity: str) -> bool:
        return identity in self._listed or self._catalog.stat(_path(identity)) is not None

    def damaged(self) -> list[Entry]:
        """Only the list can be: a marker counts by its name."""
        with suppress(DamagedRecordError):
            _ = self._listed
            return []
        return list(filter(None, [self._catalog.stat(OLD_LIST)]))

    @cached_property
    def _listed(self) -> set[str]:
        if self._catalog.stat(OLD_LIST) is None:
            return set()
        try:
            return set(json.loads(self._catalog.read(OLD_LIST))["identities"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedRecordError.at(self._catalog, OLD_LIST) from error


def _path(identity: str) -> str:
    return f"{MARKERS}/{_hash(identity)}.json"


def _hash(text: str) -> str:
    return blake3(text.encode(errors="surrogateescape")).hexdigest()
