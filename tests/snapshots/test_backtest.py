"""A chunked Nautilus backtest on a snapshot, while its catalog is changed under it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from drydock.catalog import Catalog, migrate
from drydock.catalog.formats.instants import HOUR, SECOND
from drydock.catalog.sample.unpack import unpack_sample
from support.tables import EURUSD, START, quotes, trades

pytest.importorskip("nautilus_trader")

HOURS, ROWS = 12, 3600
BACKTEST = """
import json, sys
from decimal import Decimal
from nautilus_trader import backtest, common, execution, model

root, result = sys.argv[1:]
instrument, seen = model.InstrumentId.from_str("EUR/USD.SIM"), []

class Recorder(common.DataActor):
    def on_start(self):
        self.subscribe_quotes(instrument)

    def on_quote(self, quote):
        if not seen:
            print("BEGUN", file=sys.stderr, flush=True)
            input()
        seen.append(quote.ts_init)

venue = backtest.BacktestVenueConfig(
    name="SIM",
    oms_type=model.OmsType.NETTING,
    account_type=model.AccountType.MARGIN,
    book_type=model.BookType.L1_MBP,
    starting_balances=["1000000 USD"],
    fee_model=execution.MakerTakerFeeModel(maker_rate=Decimal(0), taker_rate=Decimal(0)),
)
data = backtest.BacktestDataConfig(model.NautilusDataType.QuoteTick, root, instrument_id=instrument)
config = backtest.BacktestRunConfig([venue], [data], chunk_size=500, raise_exception=True)
node = backtest.BacktestNode([config])
node.build()
node.add_actor(config.id, Recorder())
node.run()
with open(result, "w") as file:
    json.dump(seen, file)
"""


def received(path, result, meanwhile):
    """The backtest waits at its first quote until `meanwhile` has returned."""
    command = [sys.executable, "-c", BACKTEST, path, result]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert "BEGUN\n" in iter(process.stderr.readline, "")
        try:
            meanwhile()
        finally:
            errors = process.communicate("\n", timeout=120)[1]
    assert process.returncode == 0, errors
    return json.loads(result.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "s3"])
def test_a_chunked_backtest_receives_every_row(kind, servers, tmp_path, monkeypatch):
    place = servers.place(kind)
    catalog = Catalog(place.uri, place.options)
    migrate(*unpack_sample(tmp_path))
    catalog.write_instruments(Catalog(tmp_path / "new").query_instruments(EURUSD))
    hours = [[START + hour * HOUR + row * SECOND for row in range(ROWS)] for hour in range(HOURS)]
    for times in hours:
        catalog.write("quotes", quotes(times))
    catalog.write("trades", trades(hours[0]))
    everything = [time for times in hours for time in times]

    def ruin():
        catalog.consolidate(period="1d")
        catalog.delete_range("quotes", EURUSD, START + HOUR, START + 9 * HOUR)
        assert catalog.vacuum(0).files_freed

    catalog.create_snapshot("before", "quotes", EURUSD)
    with catalog.pinned() as path:
        assert received(path, tmp_path / "seen.json", ruin) == everything
        # Nautilus may have read ahead, so this one opens every file after the changes.
        assert received(path, tmp_path / "seen.json", lambda: None) == everything
    assert catalog.query("quotes").num_rows < len(everything) / 2

    monkeypatch.setenv("DRYDOCK_HOME", str(tmp_path / "another machine"))
    path = catalog.snapshot_path("before")
    assert not Path(path, "data/trades").exists()
    assert received(path, tmp_path / "seen.json", lambda: None) == everything
    catalog.remove_snapshot("before")
    assert catalog.vacuum(0).files_freed == HOURS
