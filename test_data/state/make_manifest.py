"""Save a manifest as this release writes it: python test_data/state/make_manifest.py NAME"""

import sys
from pathlib import Path

from drydock.catalog import Catalog
from support.tables import HOUR, START, hourly

root = Path(__file__).parent / sys.argv[1]
hourly(root)
Catalog(root).consolidate(period="1d")
hourly(root, hours=1, start=START + 24 * HOUR)
Catalog(root).check()
(root / "_drydock/lock").unlink()
