import json
import re
import shutil
from datetime import timedelta
from decimal import ROUND_HALF_UP, Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats import reader
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.jobs.check.accept import accept
from drydock.catalog.legacy.kept import FILE, IDENTIFIER, KEPT, ROW
from support import nautilus
from support.corpus import CORPUS
from support.maintained import QUOTES, data, in_order, spans
from support.mending import defined, mended, pair, require_backtest
from support.tables import (
    EURUSD,
    EURUSD_BARS,
    START,
    bars,
    deltas,
    depths,
    hourly,
    minutes,
    put,
    put_bytes,
    quotes,
    rows_of,
    signals,
    stored,
    table_of,
    trades,
)

OLD = "EURUSD.SIM"
BARS = "data/bars/EURUSD.SIM-1-MINUTE-LAST-EXTERNAL"
SPEC = "-1-MINUTE-LAST-EXTERNAL"
TIED = [START, START, START, START + MINUTE, START + MINUTE]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)


def refused(root, match, *arguments, **options):
    before = data(root)
    with pytest.raises(RefusedError, match=match):
        Catalog(root).edit(*arguments, **options)
    assert data(root) == before


def moved(table, shift):
    rows = table if isinstance(table, list) else rows_of(table)
    return [row | {name: row[name] + shift for name in ("ts_event", "ts_init")} for row in rows]


def submitted(identifier):
    ids = {"trader_id": "T-1", "strategy_id": "S-1", "client_order_id": "O-1", "account_id": "A-1"}
    columns = ids | {"instrument_id": identifier, "event_id": "e"}
    return table_of("OrderSubmitted", identifier, [START], **{k: [v] for k, v in columns.items()})


def account(identifier):
    margins = json.dumps([{"instrument_id": identifier}, {"instrument_id": f"X{OLD}"}])
    columns = {"account_id": "A-1", "account_type": "MARGIN", "balances": "[]", "event_id": "e"}
    columns |= {"margins": margins, "is_reported": True}
    return table_of("AccountState", None, [START], **{k: [v] for k, v in columns.items()})


def news(identifier):
    about = pa.array([identifier, "GBP/USD.SIM", identifier + SPEC])
    return signals(minutes(3), None, type_name="News").add_column(0, "about", about)


def everything(root, identifier):
    put(root, pair(identifier))
    put(root, quotes(TIED, identifier), (START, START + HOUR))
    put(root, quotes([START + DAY], identifier))
    put(root, bars(minutes(4), identifier + SPEC))
    put(root, depths(minutes(2), identifier))
    put(root, signals(minutes(3), identifier))
    put(root, signals(minutes(3), identifier + SPEC))
    put(root, news(identifier))
    put(root, submitted(identifier))
    put(root, account(identifier))
    put(root, quotes(TIED, "EURUSD.SIMX"))


def contents(root):
    files = (path for path in (root / "data").rglob("*.parquet"))
    return {
        (str(path.parent.relative_to(root)), path.name[:61]): (
            pq.read_schema(path).metadata,
            rows_of(pq.ParquetFile(path).read()),
        )
        for path in files
    }


@pytest.mark.parametrize(("old", "new"), [(OLD, EURUSD), (EURUSD, OLD), ("6E Ü.CME", EURUSD)])
def test_a_rename_gives_the_catalog_that_the_new_id_would_have_had(root, tmp_path, old, new):
    everything(root, old)
    everything(tmp_path / "right", new)
    report = mended(root, Catalog(root).edit, old, rename=new)
    assert contents(root) == contents(tmp_path / "right")
    assert (report.files_retired, report.rows_removed) == (10, 0)
    assert not list(root.glob("data/**/*CME*"))
    if new == EURUSD:
        require_backtest(root, in_order(quotes(TIED), quotes([START + DAY])), bars(minutes(4)))


@pytest.mark.parametrize("old", [OLD, "EUR.SIM"])
def test_a_rename_joins_the_rows_that_the_new_id_has(root, old):
    catalog, ticks, whole = defined(root), quotes(minutes(6)), bars(minutes(6))
    put(root, ticks[:4])
    put(root, whole[:3])
    put(root, ticks[2:].replace_schema_metadata(quotes([], old).schema.metadata))
    put(root, whole[2:].replace_schema_metadata(bars([], old + SPEC).schema.metadata))
    assert mended(root, catalog.edit, old, rename=EURUSD).rows_removed == 3
    assert (stored(root, "data/quotes"), stored(root, "data/bars")) == (
        rows_of(ticks),
        rows_of(whole),
    )
    assert {row["instrument_id"] for row in nautilus.read_rows(root, "quotes")} == {EURUSD}


def test_a_rename_mixes_no_bars_and_no_third_identifier(root):
    put(root, bars(minutes(3)))
    put(root, bars(minutes(3), "EUR.SIM" + SPEC, first=1))
    refused(root, "different bars would share a close, 3 times", "EUR.SIM", rename=EURUSD)
    refused(root, "never mixed", "EUR.SIM", rename=OLD)


def test_one_bar_type_is_renamed_alone(root):
    put(root, bars(minutes(3)))
    untouched = put(root, quotes(TIED))
    mended(root, Catalog(root).edit, EURUSD_BARS, rename="GBP/USD.SIM-1-MINUTE-BID-EXTERNAL")
    assert {it["bar_type"] for it in nautilus.read_rows(root, "bars")} == {
        "GBP/USD.SIM-1-MINUTE-BID-EXTERNAL"
    }
    assert (root / untouched).exists()


def test_fees_and_accepted_findings_follow_and_come_back(root):
    put(root, pair(OLD))
    put(root, quotes(minutes(3), OLD, bid_price=["1.1", "1.1", "1.2"], ask_price=["1.1"] * 3))
    fees = {FILE: ["f", "f"], ROW: [0, 1], IDENTIFIER: [OLD, "A.SIM"], "ts_init": [0, 0]}
    kept = pa.table(fees | {"maker_fee": ["0.1", "0.2"], "taker_fee": ["0.3", "0.4"]})
    put(root, kept, name="a.parquet", directory=f"{KEPT}/currency_pair")
    catalog = Catalog(root)
    (finding,) = catalog.check().findings
    accept(root, finding.id, "seen")
    rates = catalog.fee_rates()
    catalog.edit(OLD, rename=EURUSD, shift="1h")
    (now,) = catalog.check(strict=True).findings
    assert (now.identifier, now.first, now.accepted) == (EURUSD, finding.first + HOUR, "seen")
    assert catalog.fee_rates() == {EURUSD: rates[OLD], "A.SIM": rates["A.SIM"]}
    assert len(list(root.glob("_drydock/quality/accepted/*"))) == 1
    catalog.undo()
    assert catalog.fee_rates() == rates
    assert [(it.id, it.accepted) for it in catalog.check().findings] == [(finding.id, "seen")]


def test_a_label_changes_and_no_value_does(root):
    catalog, ticks, rows = defined(root), quotes(TIED, precision=(3, 0)), bars(minutes(3))
    put(root, ticks)
    put(root, rows.replace_schema_metadata(bars([], precision=(7, 2)).schema.metadata))
    right = put(root, trades(TIED))
    report = mended(root, catalog.edit, EURUSD, precision="5/0", round=True)
    assert (report.values_rounded, report.files_retired, report.notices) == (0, 2, [])
    assert (root / right).exists()
    require_backtest(root, ticks, rows)
    assert catalog.edit(EURUSD, precision="5/0").run_id is None
    assert "A backtest skips" in catalog.edit(EURUSD, precision="6", dry_run=True).notices[0]


def test_values_are_rounded_only_on_request_and_counted(root):
    catalog = defined(root)
    prices = ["1.100005", "1.100004", "1.10001", "1.0999951"]
    put(root, quotes(minutes(4), precision=(7, 0), bid_price=prices, ask_price=["1.2"] * 4))
    put(root, book := depths(minutes(3), precision=(6, 0)))
    refused(root, "more than 5 decimal places.*--round", EURUSD, precision="5/0")
    report = mended(root, catalog.edit, EURUSD, precision="5/0", round=True)
    bids = [row["bid_price"] for row in nautilus.read_rows(root, "quotes")]
    assert bids == ["1.10001", "1.10000", "1.10001", "1.10000"]

    def levels(rows):
        return [it["price"] for row in rows for it in row["bids"] + row["asks"]]

    before = levels(rows_of(book))
    after = [price.quantize(Decimal("0.00001"), ROUND_HALF_UP) for price in before]
    assert levels(stored(root, "data/order_book_depths")) == after
    assert report.rounded[QUOTES] == 3
    assert report.values_rounded == 3 + sum(a != b for a, b in zip(before, after, strict=True))


def test_no_size_is_rounded_to_zero(root):
    put(root, trades([START], precision=(5, 1), size=["0.4"]))
    refused(root, "rounded to zero. Give a finer", EURUSD, precision="/0", round=True)


@pytest.mark.parametrize(
    ("shift", "length"), [("1h", HOUR), ("-90m", -90 * MINUTE), (timedelta(days=-1), -DAY)]
)
def test_a_shift_moves_times_and_coverage_and_keeps_the_gaps(root, shift, length):
    catalog = defined(root)
    hourly(root)
    put(root, quotes([START + DAY] * 3))
    put(root, quotes([]), (START + 2 * DAY, START + 3 * DAY))
    put(root, signals(TIED))
    put(root, submitted(EURUSD))
    before = {
        name: stored(root, f"data/{name}") for name in ("quotes", "custom", "order_submitted")
    }
    names = spans(root)
    mended(root, catalog.edit, EURUSD, shift=shift)
    assert spans(root) == [(start + length, end + length) for start, end in names]
    assert stored(root, "data/quotes") == moved(before["quotes"], length)
    assert stored(root, "data/custom") == moved(before["custom"], length)
    assert stored(root, "data/order_submitted") == before["order_submitted"]


def test_bars_stamped_at_their_open_are_shifted_alone(root):
    catalog = defined(root)
    put(root, rows := bars(minutes(4)))
    put(root, ticks := quotes(TIED))
    mended(root, catalog.edit, EURUSD, shift="1m", types="bars")
    require_backtest(root, ticks, moved(rows, MINUTE))


def test_a_span_is_shifted_among_other_rows_and_its_gap_stays_open(root):
    catalog = defined(root)
    hourly(root, rows=60)
    before, start, end = stored(root, QUOTES), START + 70 * MINUTE, START + 80 * MINUTE
    mended(root, catalog.edit, EURUSD, shift="-30s", start=start, end=end)
    rows = [moved([r], -MINUTE // 2)[0] if start <= r["ts_init"] <= end else r for r in before]
    assert stored(root, QUOTES) == rows
    gap = [(end - MINUTE // 2 + 1, end)]
    catalog.consolidate()
    catalog.edit(EURUSD, rename="A.SIM")
    catalog.consolidate()
    assert catalog.missing_intervals("quotes", "A.SIM", START, START + 2 * HOUR) == gap


def test_a_shift_that_would_spoil_data_is_refused(root):
    put(root, bars(minutes(4)))
    put(root, deltas(minutes(4)))
    early = {"end": START + MINUTE}
    refused(root, "share a close", EURUSD, shift="1m", types="bars", **early)
    refused(root, "pass others", EURUSD, shift="1d", types="order_book_deltas", **early)
    refused(root, "1970 to 2262", EURUSD, shift="-9999w")
    refused(root, "1970 to 2262", EURUSD, shift="14000w")
    assert Catalog(root).edit(EURUSD, shift="-1d", **early).files_retired == 2


def test_a_zero_byte_file_goes_with_its_directory(root):
    put(root, quotes(TIED))
    put_bytes(root, f"{QUOTES}/{file_name(Interval(START + HOUR, START + DAY))}")
    names = spans(root)
    Catalog(root).edit(EURUSD, rename="A.SIM")
    assert (spans(root, "data/quotes/A.SIM"), (root / QUOTES).exists()) == (names, False)


@pytest.mark.parametrize(
    ("identifier", "options", "match"),
    [
        (EURUSD, {}, "Say what to change"),
        (EURUSD, {"shift": 60}, "not a duration"),
        (EURUSD, {"shift": "1m", "round": True}, "--round needs"),
        (EURUSD, {"shift": "1m", "types": "instruments"}, "cannot be shifted"),
        (EURUSD, {"shift": "1m", "types": "trades"}, "holds no trades"),
        (EURUSD, {"precision": "17/0"}, "not a precision"),
        (EURUSD, {"rename": "EURUSD"}, "not an instrument ID"),
        (EURUSD, {"rename": EURUSD}, "no new name"),
        (EURUSD, {"rename": EURUSD_BARS}, "is a bar type"),
        (EURUSD, {"rename": "A.SIM", "start": START}, "takes all of its data"),
        (EURUSD_BARS, {"rename": "A.SIM"}, "not a bar type"),
        (OLD, {"rename": "A.SIM"}, "matched exactly"),
        ("GBP.SIM", {"rename": "A.SIM"}, "holds no data"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(root, identifier, options, match):
    put(root, quotes(TIED))
    refused(root, match, identifier, **options)


@pytest.mark.parametrize(
    "old", ["ETH/USDT.SIM", EURUSD, "BTCUSDT-PERP.BINANCE", "BTC-USD-PERP.HYPERLIQUID", "ESH4.GLBX"]
)
def test_nautilus_reads_its_own_catalog_alike_after_a_rename(root, old):
    shutil.copytree(CORPUS / "current", root, copy_function=shutil.copyfile)
    types = [it.name for it in (root / "data").iterdir() if it.name != "custom"]

    def read():
        found = [nautilus.read_rows(root, name) for name in types], stored(root, "data/custom")
        return sorted(repr(row) for rows in (*found[0], found[1]) for row in rows)

    before = read()
    Catalog(root).edit(old, rename=f"NEW{old}")
    whole = rf"""(?<=['"]){re.escape(old)}(?=['"]|-\d+-MINUTE)"""
    assert read() == sorted(re.sub(whole, f"NEW{old}", row) for row in before) != before
    assert not list(root.glob(f"data/**/{old.replace('/', '')}"))


def test_a_directory_that_a_link_gave_the_new_name_is_relabelled_in_place(root):
    put(root, old := quotes(minutes(2), "FB.XNAS"))
    (root / "data/quotes/META.XNAS").symlink_to("FB.XNAS")
    put(root, new := quotes([START + HOUR], "META.XNAS"))
    assert Catalog(root).edit("FB.XNAS", rename="META.XNAS").files_retired == 1
    assert stored(root, "data/quotes/FB.XNAS") == in_order(old, new)
    assert len(nautilus.read_rows(root, "quotes", "META.XNAS")) == 3


def test_rows_of_another_precision_join_once_they_are_relabelled(root):
    catalog = defined(root)
    put(root, there := quotes(minutes(3)))
    put(root, coarse := quotes(minutes(3), OLD, (3, 0)), (START, START + HOUR))
    refused(root, "Or give them one --precision", OLD, rename=EURUSD)
    mended(root, catalog.edit, OLD, rename=EURUSD, precision="5/0")
    assert stored(root, QUOTES) == in_order(there, coarse)
