"""Imported ticks, as Nautilus reads them, beside what its own loaders make of the same files."""

import json
import random
import re
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest

from drydock.catalog.bundles.importing import csv_layout
from drydock.catalog.bundles.importing.ticks import dbn as dbn_file
from support.bundles import imported, refusal
from support.corpus import CORPUS
from support.nautilus import open_catalog, read_objects, read_rows

dbn = pytest.importorskip("databento_dbn")
tardis = pytest.importorskip("nautilus_trader.adapters.tardis")
databento = pytest.importorskip("nautilus_trader.adapters.databento")

VENDORS = CORPUS / "vendors"
MIDNIGHT, DAY = 1_735_776_000 * 10**9, 86_400 * 10**9
ID = "ALFAUSDT.BINANCE"
TYPES = {
    "trades": "trades",
    "quotes|mbp-1$|histdata": "quotes",
    "incremental|mbo": "order_book_deltas",
    "snapshot|mbp-10": "order_book_depths",
    "ticker": "funding_rates",
    "ohlcv": "bars",
    "definition": "futures_contract",
}
SAMPLES = [it.name.removesuffix(".expected.json") for it in sorted(VENDORS.glob("*.expected.json"))]


def with_definitions(folder, *files):
    folder.mkdir()
    for path in {VENDORS / "databento-definition.dbn.zst", *files}:
        shutil.copy(path, folder)
    return folder


def comparable(row):
    """A CLEAR's order has several spellings, and an ID that was lacking is our own."""
    row = {key: value for key, value in row.items() if key != "type"}
    if row.get("action") == "CLEAR":
        price, size = (row["order"][it] for it in ("price", "size"))
        undefined = price is None or Decimal(price) > 10**20
        side = row["order"]["side"] or "NO_ORDER_SIDE"
        row["order"] = side, None if undefined else Decimal(price), Decimal(size)
    if re.fullmatch("[0-9a-f]{16}", row.get("trade_id", "")):
        row["trade_id"] = "made"
    return row


@pytest.mark.parametrize("name", [it for it in SAMPLES if it != "binance-depth"])
def test_samples(tmp_path, name):
    expected = json.loads((VENDORS / f"{name}.expected.json").read_text())
    if name.startswith("databento"):
        report = imported(with_definitions(tmp_path / "in", VENDORS / f"{name}.dbn.zst"))
    elif name.startswith("histdata"):
        given = {"columns": "timestamp,bid,ask", "timezone": "UTC", "quote_size": "1000000"}
        report = imported(VENDORS / f"{name}.csv", instrument_id="EUR/USD.SIM", **given)
    else:
        places = map(int, re.findall(r",\s*(\d+)", expected["loader"]))
        given = dict(zip(("price_precision", "size_precision"), places, strict=False))
        report = imported(VENDORS / f"{name}.csv", instrument_id=ID, **given)
    kind = next(kind for pattern, kind in TYPES.items() if re.search(pattern, name))
    found = [comparable(row) for row in read_rows(report.catalog, kind)]
    wanted = [comparable(row) for row in expected["rows"]]
    assert [{key: row[key] for key in wanted[0]} for row in found] == wanted


def test_binance_depth_sample():
    wanted = json.loads((VENDORS / "binance-depth.expected.json").read_text())["rows"]
    report = imported(VENDORS / "binance-depth.csv", instrument_id=ID)
    found = read_rows(report.catalog, "order_book_deltas")
    for ours, theirs in zip(found, wanted, strict=True):
        ours |= {it: float(ours[it]) for it in ("price", "size")}
        stamp = pa.scalar(theirs.pop("timestamp")).cast(pa.timestamp("ns", "UTC")).value
        assert ours["ts_init"] == stamp
        assert {key: ours[key] for key in theirs} == theirs


def tardis_file(path, kind, rows=600):
    chance, time, lines = random.Random(kind), MIDNIGHT // 1000, []

    def price(side):
        return f"{10 + chance.randint(1, 20) / (-100 if side == 'bid' else 100):.2f}"

    def size():
        return chance.choice(["1", "2.5", "0.001", "1e3"])

    for number in range(rows):
        time += chance.choice([0, 0, 0, 700])
        side = chance.choice(["bid", "ask"])
        cells = {
            "trades": [number, chance.choice(["buy", "sell", "unknown"]), price(side), size()],
            "quotes": [size(), price("ask"), price("bid"), size()],
            "incremental_book_L2": [
                "true" if number % 90 in range(5, 25) else "false",
                side,
                price(side),
                chance.choice(["0", size(), size()]),
            ],
            "book_snapshot_5": [
                cell
                for level in range(5)
                for step in (1, -1)
                for cell in (
                    [f"{10 + step * (level + 1) / 100:.2f}", size()]
                    if level < number % 6 + step
                    else ["", ""]
                )
            ],
        }[kind]
        event = time - chance.randint(0, 900)
        lines.append(",".join(map(str, ["binance-futures", "ALFAUSDT", event, time, *cells])))
    header = (VENDORS / f"tardis-{kind}.csv").read_text().partition("\n")[0]
    path.write_text("\n".join([header, *lines, ""]))
    return path


def dbn_file_of(path, schema, rows=600, trailing=False):
    chance, time, records, resting = random.Random(schema), MIDNIGHT + 1000, [], {}
    for number in range(rows):
        time += chance.choice([0, 0, 700])
        side = chance.choice("AB")
        price = 10**10 + chance.randint(1, 9) * 250_000_000 * (1 if side == "A" else -1)
        given = {"publisher_id": 1, "instrument_id": 7, "ts_event": time - 9, "ts_recv": time}
        given |= {"price": price, "size": chance.randint(1, 9), "sequence": number // 2}
        given |= {"flags": chance.choice([0, 128]), "side": dbn.Side(side)}
        given |= {"ts_out": time} if trailing else {}
        levels = [
            dbn.BidAskPair(10**10 - step, 10**10 + step, number % 7 + 1, 3, 2, 1)
            if chance.random() < 0.9
            else dbn.BidAskPair()
            for step in range(250_000_000, 2_750_000_000, 250_000_000)
        ]
        if schema == "mbo":
            action = chance.choice("AAAMCTFN") if resting else "A"
            action, order = ("R", 0) if number % 200 == 0 else (action, number)
            if action in "MC":
                order = chance.choice(list(resting))
                given |= resting.pop(order) if action == "C" else resting[order]
            elif action == "A":
                resting[order] = {"side": given["side"], "price": price}
            elif action in "RN":
                given |= {"side": dbn.Side.NONE, "price": dbn.UNDEF_PRICE, "size": 0}
                resting = {} if action == "R" else resting
            given["flags"] |= 32 * (number < 20)
            records.append(dbn.MBOMsg(order_id=order, action=dbn.Action(action), **given))
        else:
            given |= {"action": dbn.Action.TRADE, "depth": 0}
            given |= {} if schema == "trades" else {"levels": levels[0]}
            given |= {"levels": levels} if schema == "mbp-10" else {}
            kind = {"trades": dbn.TradeMsg, "mbp-10": dbn.MBP10Msg}.get(schema, dbn.MBP1Msg)
            records.append(kind(**given))
    dates = SimpleNamespace(start_date=date(2025, 1, 2), end_date=date(2025, 1, 3), symbol="7")
    metadata = dbn.Metadata(
        *("GLBX.MDP3", MIDNIGHT, dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema(schema)),
        mappings=[SimpleNamespace(raw_symbol="ALH5", intervals=[dates])],
        end=MIDNIGHT + DAY,
        ts_out=trailing,
    )
    path.write_bytes(pa.compress(b"".join(map(bytes, [metadata, *records])), "zstd", asbytes=True))
    return path


def databento_loader():
    loader = databento.DatabentoDataLoader(VENDORS / "databento-publishers.json")
    loader.load_instruments(VENDORS / "databento-definition.dbn.zst", False)
    return loader


def as_text(objects):
    return [comparable(it.to_dict()) if hasattr(it, "to_dict") else _book(it) for it in objects]


def _book(depth):
    sides = [[(str(it.price), str(it.size)) for it in side] for side in (depth.bids, depth.asks)]
    stamps = depth.flags, depth.sequence, depth.ts_event, depth.ts_init
    return sides, depth.bid_counts, depth.ask_counts, stamps


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_layout, "BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(dbn_file, "BLOCK_BYTES", 5000)


@pytest.mark.parametrize(
    ("kind", "loader", "family"),
    [
        ("trades", "trades", "trades"),
        ("quotes", "quotes", "quotes"),
        ("incremental_book_L2", "deltas", "order_book_deltas"),
        ("book_snapshot_5", "depth_from_snapshot5", "order_book_depths"),
    ],
)
def test_beside_the_tardis_loaders(tmp_path, small_blocks, kind, loader, family):
    path = tardis_file(tmp_path / "a.csv", kind)
    report = imported(path, instrument_id=ID)
    theirs = getattr(tardis, f"load_tardis_{loader}")(path, 2, 3)
    assert as_text(read_objects(report.catalog, family)) == as_text(theirs)
    assert imported(path, instrument_id=ID).ticks_added == 0


@pytest.mark.parametrize(
    ("schema", "loader", "family"),
    [
        ("trades", "trades", "trades"),
        ("mbp-1", "quotes", "quotes"),
        ("tbbo", "tbbo_trades", "trades"),
        ("mbp-10", "order_book_depth", "order_book_depths"),
        ("mbo", "order_book_deltas", "order_book_deltas"),
    ],
)
def test_beside_the_databento_loader(tmp_path, small_blocks, schema, loader, family):
    path = dbn_file_of(tmp_path / "a.dbn.zst", schema, trailing=schema == "trades")
    report = imported(folder := with_definitions(tmp_path / "in", path))
    theirs = getattr(databento_loader(), f"load_{loader}")(path)
    assert as_text(read_objects(report.catalog, family)) == as_text(theirs)
    assert imported(folder).ticks_added == 0


def definitions_file(path, *changes):
    usual = {
        "publisher_id": 1,
        "ts_event": MIDNIGHT,
        "ts_recv": MIDNIGHT + 5,
        "display_factor": 1,
        "min_price_increment": 250_000_000,
        "unit_of_measure_qty": 50 * 10**9,
        "asset": "AL",
        "activation": MIDNIGHT - DAY,
        "expiration": MIDNIGHT + DAY,
        "security_type": "X",
        "currency": "USD",
        "exchange": "XCME",
        "secsubtype": "EQ",
        "underlying": "A0",
        "security_update_action": dbn.SecurityUpdateAction.ADD,
    }
    records = [
        dbn.InstrumentDefMsg(
            instrument_id=number,
            raw_symbol=f"A{number}",
            instrument_class=dbn.InstrumentClass(letter),
            **usual | changed,
        )
        for number, (letter, changed) in enumerate(changes)
    ]
    kinds = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema.DEFINITION
    content = b"".join(map(bytes, [dbn.Metadata("GLBX.MDP3", MIDNIGHT, *kinds), *records]))
    path.write_bytes(pa.compress(content, "zstd", asbytes=True))
    return path


def test_definitions_beside_the_databento_loader(tmp_path):
    path = definitions_file(
        tmp_path / "a.dbn.zst",
        ("F", {"cfi": "FFCXSX", "min_price_increment": 50_000}),
        ("F", {"cfi": "FCMXSX", "min_price_increment": 10**9}),
        ("S", {"cfi": "FMIXSX"}),
        ("P", {"cfi": "OPAFPS", "strike_price": 5125 * 10**8, "strike_price_currency": "USD"}),
        ("T", {"cfi": "OMXXXX"}),
        ("K", {"publisher_id": 2, "min_price_increment": dbn.UNDEF_PRICE, "currency": ""}),
    )
    ours = read_objects(imported(path).catalog, "equity")
    theirs = databento_loader().load_instruments(path, False)
    assert {str(it.id): it.to_dict() for it in ours} == {str(it.id): it.to_dict() for it in theirs}


def test_a_definition_without_a_multiplier_is_not_given_one(tmp_path):
    path = definitions_file(tmp_path / "a.dbn.zst", ("F", {"unit_of_measure_qty": dbn.UNDEF_PRICE}))
    assert "--multiplier" in refusal(path)
    (future,) = read_objects(imported(path, multiplier="100").catalog, "futures_contract")
    assert str(future.multiplier) == "100"


def test_dbn_needs_its_definitions_and_all_of_its_bytes(tmp_path):
    path = dbn_file_of(tmp_path / "a.dbn.zst", "trades")
    assert "--instrument-class" in refusal(path)
    imported(VENDORS / "databento-definition.dbn.zst")
    (plain := tmp_path / "a.dbn").write_bytes(pa.input_stream(path).read())
    assert imported(plain).ticks_added == 600
    for file in (path, plain):
        file.write_bytes(file.read_bytes()[:-7])
        assert f"{file}" in (message := refusal(file))
        assert "cut off" in message


BACKTEST = """
import json, sys
from decimal import Decimal
from nautilus_trader import backtest, common, execution, model

instrument, book_type, result, *roots = sys.argv[1:]
instrument, book_type = model.InstrumentId.from_str(instrument), getattr(model.BookType, book_type)
books = []

class Recorder(common.DataActor):
    def on_start(self):
        self.book = model.OrderBook(instrument, book_type)
        self.subscribe_book_deltas(instrument, book_type)

    def on_book_deltas(self, deltas):
        self.book.apply_deltas(deltas)
        sides = self.book.bids(), self.book.asks()
        books[-1].append([[(str(it.price), it.size()) for it in side] for side in sides])

for root in roots:
    books.append([])
    venue = backtest.BacktestVenueConfig(
        name=str(instrument.venue),
        oms_type=model.OmsType.NETTING,
        account_type=model.AccountType.MARGIN,
        book_type=book_type,
        starting_balances=["1000000 USD"],
        fee_model=execution.MakerTakerFeeModel(maker_rate=Decimal(0), taker_rate=Decimal(0)),
    )
    kind = model.NautilusDataType.OrderBookDelta
    data = [backtest.BacktestDataConfig(kind, root, instrument_id=instrument)]
    config = backtest.BacktestRunConfig(venues=[venue], data=data, raise_exception=True)
    node = backtest.BacktestNode([config])
    node.build()
    node.add_actor(config.id, Recorder())
    node.run()
    node.dispose()
with open(result, "w") as file:
    json.dump(books, file)
"""


@pytest.mark.parametrize("vendor", ["tardis", "databento"])
def test_a_backtest_builds_the_same_book(tmp_path, vendor):
    if vendor == "tardis":
        path = tardis_file(tmp_path / "a.csv", "incremental_book_L2")
        report, deltas = imported(path, instrument_id=ID), tardis.load_tardis_deltas(path, 2, 3)
    else:
        path = dbn_file_of(tmp_path / "a.dbn.zst", "mbo")
        report = imported(with_definitions(tmp_path / "in", path))
        deltas = databento_loader().load_order_book_deltas(path)
    (root := tmp_path / "theirs").mkdir()
    open_catalog(root).write_instruments(read_objects(report.catalog, "equity"))
    open_catalog(root).write_order_book_deltas(deltas)
    book_type, result = "L2_MBP" if vendor == "tardis" else "L3_MBO", tmp_path / "books.json"
    given = [report.ticks[0].instrument_id, book_type, result, report.catalog, root]
    process = subprocess.run([sys.executable, "-c", BACKTEST, *given], capture_output=True)
    assert process.returncode == 0, (process.stdout + process.stderr)[-2000:]
    ours, theirs = json.loads(result.read_text())
    assert len(ours) > 100
    assert all(ours[-1])
    assert ours == theirs
