"""Maintenance on every kind of store, and beside a real Nautilus writer."""

import subprocess
import sys

import pytest

from drydock.catalog import Catalog
from drydock.catalog.formats.instants import HOUR, MINUTE
from support import nautilus
from support.maintained import spans
from support.tables import EURUSD, START, hourly, put, quotes


def test_every_job_and_its_undo(place):
    def times():
        there = place.for_nautilus()
        rows = nautilus.read_rows(there.uri, "quotes", None, there.options or None)
        return [row["ts_init"] for row in rows]

    store = place.store()
    hourly(store)
    put(store, quotes([START + 15 * MINUTE], first=1))
    catalog, original, read = Catalog(place.uri, place.options), place.snapshot(), times()
    assert catalog.repair().rows_removed == 1
    assert catalog.consolidate(period="2h").files_retired == 2
    assert not catalog.consolidate(period="2h").directories
    assert catalog.reset_names().files_retired == 2
    assert times() == read[:1] + read[2:]
    catalog.delete_range("quotes", EURUSD, START + 30 * MINUTE, START + HOUR)
    assert times() == read[:2] + read[6:]
    for _ in range(4):
        catalog.undo()
    assert place.snapshot() == original
    assert catalog.vacuum(0).files_freed
    assert (place.snapshot(), store.files("_drydock/trash")) == (original, [])


WRITER = """
import sys
from nautilus_trader.model import InstrumentId, Price, Quantity, QuoteTick
from nautilus_trader.persistence import ParquetDataCatalog

catalog, instrument = ParquetDataCatalog(sys.argv[1]), InstrumentId.from_str("EUR/USD.SIM")
price, size = Price.from_str("1.10000"), Quantity.from_int(1)
for time in range(300):
    while True:
        try:
            catalog.write_quote_ticks([QuoteTick(instrument, price, price, size, size, time, time)])
            break
        except OSError as error:  # While a commit shows both sides, Nautilus refuses to write.
            assert "disjoint" in str(error), error
"""


@pytest.mark.slow
def test_what_nautilus_appends_meanwhile_survives(root):
    (root / "data").mkdir(parents=True)
    catalog = Catalog(root)
    with subprocess.Popen([sys.executable, "-P", "-c", WRITER, root]) as writer:
        while writer.poll() is None:
            catalog.consolidate()
    catalog.consolidate()
    assert writer.returncode == 0
    assert [row["ts_init"] for row in nautilus.read_rows(root, "quotes")] == list(range(300))
    assert spans(root) == [(0, 299)]
