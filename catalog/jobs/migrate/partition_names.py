"""The instrument IDs behind the directory names of Nautilus 1.178 and earlier."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping

from drydock.catalog.errors import DataError
from drydock.catalog.storage.store import Entry, Store

MAPPINGS = "_partition_mappings.json"
MAX_MAPPINGS_BYTES = 64 << 20


def mapped_names(store: Store, files: Iterable[Entry]) -> Mapping[str, set[str]]:
    """The IDs that a type's `MAPPINGS` file, if it has one, gives for each directory name."""
    names = defaultdict(set)
    for entry in files:
        try:
            text = store.read(entry.path, 0, min(entry.size, MAX_MAPPINGS_BYTES))
            for instrument_id, name in json.loads(text).get("instrument_id", {}).items():
                names[name].add(instrument_id)
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise DataError(
                f"{entry.path}, which spells its instrument ID, cannot be read ({error}). "
                "Restore that file, or give the ID with --identity GLOB=ID."
            ) from error
    return names
