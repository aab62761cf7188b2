"""Which bundle a catalog is. A catalog has one name, and a name one catalog."""

import json
import re
import shlex
from itertools import chain, count

from drydock.catalog.database.connection import rows, transaction
from drydock.catalog.database.fields import text
from drydock.catalog.database.metadata import BundleMetadata, require_name
from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.locations import StorageOptions, open_store
from drydock.catalog.storage.store import Store

PLAIN_CATALOG = "catalog"
"""The `source_type` of a bundle whose origin is not known."""


def name_of(store: Store) -> str | None:
    found = rows("SELECT bundle_name FROM bundle_metadata WHERE location = ?", [_location(store)])
    return found[0]["bundle_name"] if found else None


def store_of(name: str, options: StorageOptions = None) -> Store:
    if catalog := BundleMetadata.require(name)["catalog"]:
        return open_store(catalog, options)
    raise RefusedError(
        f"The bundle {name!r} has no catalog. Give it one with: drydock bundle add {name} CATALOG"
    )


def named(store: Store) -> str:
    """The catalog's name. One that has none is named after its directory."""
    with transaction():
        if name := name_of(store):
            return name
        stem = re.sub(r"[^\w.-]+", "-", store.location[-1])[:80].strip("._-") or PLAIN_CATALOG
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        name = next(name for name in names if BundleMetadata.get(name) is None)
        _attach(name, store, automatic=True)
        return name


def require_free(name: str, store: Store, *, rename: bool = False) -> None:
    """Refuse to give a catalog a name if either belongs to another."""
    require_name(name)
    former, bundle = name_of(store), BundleMetadata.get(name)
    if former == name:
        return
    if bundle and (bundle["catalog"] or former):
        raise RefusedError(
            f"The name {name!r} is taken by {bundle['catalog'] or 'another bundle'}. "
            f"Choose another, or free it with: drydock bundle remove {name}"
        )
    chosen = "SELECT 1 FROM bundle_metadata WHERE bundle_name = ? AND NOT name_is_automatic"
    if former and not rename and rows(chosen, [former]):
        raise RefusedError(
            f"{store.uri} is the bundle {former!r}. Use that name, or rename it with: "
            f"drydock bundle add {name} {shlex.quote(store.uri)}"
        )


def give_name(name: str, store: Store, *, rename: bool = False) -> None:
    """A renamed bundle keeps its record. An automatic name always gives way."""
    with transaction() as database:
        require_free(name, store, rename=rename)
        sql = "UPDATE bundle_metadata SET bundle_name = ? WHERE location = ?"
        database.execute(sql, [name, _location(store)])
        _attach(name, store, automatic=False)


def _attach(name: str, store: Store, automatic: bool) -> None:
    with transaction() as database:
        if BundleMetadata.get(name) is None:
            BundleMetadata.update(name, source_type=PLAIN_CATALOG)
        database.execute(
            """UPDATE bundle_metadata SET catalog = ?, location = ?, name_is_automatic = ?
            WHERE bundle_name = ?""",
            [text(store.uri), _location(store), automatic, name],
        )


def _location(store: Store) -> str:
    return json.dumps(store.location)
