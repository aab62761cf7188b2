"""The manifest's files, in `_drydock/manifest/`. None is ever overwritten.

    checkpoints/<number>.json    the last run that is folded in, and each directory's page
    pages/<id>.json              a directory's files, or one month of its former files
    notes/<directory>/<id>.json  what was learnt of a directory since, other than by a commit
    late/<run>/<commit>.json     empty: a commit that may finish after its run was folded in

The first three end their names with the hash of their content, so damage to the manifest never
passes for damage to data.
"""

import json
from collections.abc import Mapping
from typing import Any

from blake3 import blake3

from drydock.catalog.errors import MissingError
from drydock.catalog.journal.records import FORMAT, new_commit_id, read_state, write_state
from drydock.catalog.storage.store import STATE, Store

MANIFEST = f"{STATE}/manifest"
CHECKPOINTS = f"{MANIFEST}/checkpoints"
PAGES = f"{MANIFEST}/pages"
NOTES = f"{MANIFEST}/notes"
LATE = f"{MANIFEST}/late"


class UnusablePageError(Exception):
    """It is damaged or missing, or a later checkpoint has replaced it."""


def new_page(directory: str, fields: Mapping[str, Any], stem: str = "") -> tuple[str, bytes]:
    """Its path and its content."""
    content = write_state(fields)
    return f"{directory}/{stem or new_commit_id()}{_ending(content)}", content


def read_page(store: Store, path: str) -> dict[str, Any]:
    try:
        content = store.read(path)
    except MissingError:
        raise UnusablePageError(path) from None
    if not path.endswith(_ending(content)):
        raise UnusablePageError(path)
    page: dict[str, Any] = json.loads(content)
    return page if page["format"] <= FORMAT else read_state(store, path)  # That refuses it.


def _ending(content: bytes) -> str:
    return f"-{blake3(content).hexdigest(8)}.json"
