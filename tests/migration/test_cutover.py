"""Updating a migration while the real NautilusTrader 1.x records and consolidates."""

import subprocess
import time

import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.formats.intervals import union
from support import nautilus
from support.nautilus1 import PYTHON, needs_nautilus1

RECORDER = """
import itertools, pathlib, sys, time
import pandas as pd
from nautilus_trader.model import Price, Quantity, QuoteTick
from nautilus_trader.persistence.catalog import ParquetDataCatalog
from nautilus_trader.test_kit.providers import TestInstrumentProvider

catalog, stop = ParquetDataCatalog(sys.argv[1]), pathlib.Path(sys.argv[2])
pairs = [TestInstrumentProvider.default_fx_ccy(name) for name in ("EUR/USD", "GBP/USD")]

def append(pair, turn):
    def quote(row):
        at = 1_704_153_600 * 10**9 + row // 2 * 60 * 10**9
        bid, size = Price(1.1 + row // 4 % 23 / 1e5, 5), Quantity.from_int(1000 + row % 3 // 2)
        return QuoteTick(pair.id, bid, Price(1.2, 5), size, size, at, at)
    catalog.write_data([quote(row) for row in range(turn * 100, turn * 100 + 100)])

catalog.write_data(pairs)
for turn in itertools.count():
    for pair in pairs:
        append(pair, turn)
    if turn == 0:
        print("recording", flush=True)
        sys.stdin.readline()
    if turn % 4 == 3:
        catalog.consolidate_data(QuoteTick, "EUR/USD.SIM", ensure_contiguous_files=False)
        catalog.consolidate_data_by_period(
            QuoteTick, "GBP/USD.SIM", pd.Timedelta(hours=6), ensure_contiguous_files=False
        )
    if stop.exists() and turn > 8:
        break
    time.sleep(0.1)
"""


@pytest.mark.slow
@needs_nautilus1
def test_updates_beside_a_recorder_end_as_one_migration(old, new, tmp_path):
    stop, fresh = tmp_path / "stop", tmp_path / "fresh"
    command = [PYTHON, "-c", RECORDER, old, stop]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as recorder:
        try:
            assert recorder.stdout.readline() == "recording\n"
            migrate(old, new)
            print(file=recorder.stdin, flush=True)
            gains = 0
            while gains < 8 and recorder.poll() is None:
                gains += migrate(old, new, update=True).migrated_rows > 0
                if gains == 4:
                    Catalog(new).consolidate()
                time.sleep(0.1)
        finally:
            stop.touch()
            recorder.communicate()
    assert recorder.returncode == 0
    assert migrate(old, new, update=True).waiting == []
    migrate(old, fresh)
    for name in ("EUR/USD.SIM", "GBP/USD.SIM"):
        rows = nautilus.read_rows(fresh, "quotes", name)
        assert len(rows) >= 1000
        assert nautilus.read_rows(new, "quotes", name) == rows
        covered = Catalog(fresh).intervals("quotes", name)
        ours = union(Catalog(new).intervals("quotes", name))
        assert union([*ours, *covered]) == ours
    assert nautilus.read_rows(new, "currency_pair") == nautilus.read_rows(fresh, "currency_pair")
    assert Catalog(new).fee_rates() == Catalog(fresh).fee_rates() != {}
    verify(old, new)
