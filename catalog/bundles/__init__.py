"""Bundles: named catalogs, with their provenance, quality, symbols and cached files."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drydock.catalog.bundles.cache.fetch import fetch as fetch
    from drydock.catalog.bundles.database.metadata import BundleMetadata as BundleMetadata
    from drydock.catalog.bundles.importing.clean import clean as clean
    from drydock.catalog.bundles.importing.ingest import ingest as ingest
    from drydock.catalog.bundles.importing.ingest import register as register
    from drydock.catalog.bundles.importing.options import ImportOptions as ImportOptions
    from drydock.catalog.bundles.lifecycle import add as add
    from drydock.catalog.bundles.lifecycle import info as info
    from drydock.catalog.bundles.lifecycle import load as load
    from drydock.catalog.bundles.lifecycle import remove as remove
    from drydock.catalog.bundles.quality.validation import validate as validate
    from drydock.catalog.bundles.tracker import BundleMetadataTracker as BundleMetadataTracker

# Imported on first use: queries import the cache from here, and these modules import queries.
_MODULES = {
    "BundleMetadata": "database.metadata",
    "BundleMetadataTracker": "tracker",
    "ImportOptions": "importing.options",
    **dict.fromkeys(("register", "ingest"), "importing.ingest"),
    **dict.fromkeys(("add", "info", "load", "remove"), "lifecycle"),
    "clean": "importing.clean",
    "validate": "quality.validation",
    "fetch": "cache.fetch",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
