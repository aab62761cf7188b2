"""Bundles: named catalogs, with their provenance, quality, symbols and cached files."""

from drydock.catalog.bundles.fetching import fetch
from drydock.catalog.bundles.importing.clean import clean
from drydock.catalog.bundles.importing.ingest import ingest, register
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.lifecycle import add, info, load, remove
from drydock.catalog.bundles.quality.validation import validate
from drydock.catalog.bundles.tracker import BundleMetadataTracker
from drydock.catalog.database.metadata import BundleMetadata

__all__ = [
    "BundleMetadata",
    "BundleMetadataTracker",
    "ImportOptions",
    "add",
    "clean",
    "fetch",
    "info",
    "ingest",
    "load",
    "register",
    "remove",
    "validate",
]
