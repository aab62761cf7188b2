"""Files beside the data that are not data."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from drydock.catalog.formats.litter import left_by
from drydock.catalog.storage.local import TEMPORARY_SUFFIX

# Nautilus writes a file as <name>#1, and then renames it.
TEMPORARY = re.compile(rf"(\.parquet(#\d+|\.tmp)|{re.escape(TEMPORARY_SUFFIX)})\Z")
NAMES_SHOWN = 3
MISLEADS = "Nautilus takes any .parquet file for data, and may fail on it or double its rows."


def misleads_nautilus(path: str) -> bool:
    return path.endswith(".parquet") and left_by(path) is not None


def litter_notices(paths: Iterable[str]) -> Iterator[str]:
    """One for each directory, since macOS may leave a file beside every other."""
    groups = defaultdict(list)
    for path in sorted(paths):
        directory, _, name = path.rpartition("/")
        groups[directory, left_by(path), misleads_nautilus(path)].append(name)
    for (directory, maker, misleads), names in groups.items():
        more = f" and {len(names) - NAMES_SHOWN:,} more" if names[NAMES_SHOWN:] else ""
        advice = f" Remove what it left: {MISLEADS}" if misleads else ""
        shown = ", ".join(names[:NAMES_SHOWN])
        yield f"{directory}: passed over {shown}{more}, left by {maker}.{advice}"
