"""With release 0.1 installed: python test_data/state/make_unfinished.py 0.1-unfinished"""

import os
import sys
from pathlib import Path

from drydock.catalog import Catalog
from drydock.catalog.storage.local import LocalStore
from support.tables import EURUSD, HOUR, START, quotes

catalog = Catalog(Path(__file__).parent / sys.argv[1])
for hour in range(START, START + 3 * HOUR, HOUR):
    catalog.write("quotes", quotes([hour]), EURUSD, start=hour, end=hour + HOUR - 1)
LocalStore.move_all = lambda *_: os._exit(0)  # Killed with its output published.
catalog.consolidate()
