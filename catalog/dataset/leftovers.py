"""Files beside the data that are not data."""

import re

from drydock.catalog.storage.local import TEMPORARY_SUFFIX

# Nautilus writes a file as <name>#1, and then renames it.
TEMPORARY = re.compile(rf"(\.parquet(#\d+|\.tmp)|{re.escape(TEMPORARY_SUFFIX)})\Z")
