"""The layout of 1.178 and earlier, and the columns that releases gave up by 1.197.

The files are made here from those releases' declared columns.
"""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.instants import LAST_INSTANT, parse_instant
from drydock.catalog.legacy import casts, early
from drydock.catalog.legacy.alterations import Altered
from support import nautilus
from support.isolation import isolated
from support.legacy_records import counted
from support.tables import START, put_bytes

QUOTES = "quote_tick.parquet/instrument_id=EUR-USD.SIM"
MAPPINGS = "data/quote_tick.parquet/_partition_mappings.json"
QUOTE = {"bid": "-1.1000", "bid_size": "100", "ask": "1.1002", "ask_size": "200"}
STEPS = {"price_precision": 5, "size_precision": 0, "price_increment": "0.00001"}
STEPS |= {"size_increment": "1", "margin_init": "0.03", "margin_maint": "0.02"}
PAIR = STEPS | {"id": "EUR/USD.SIM", "native_symbol": "EUR/USD", "lot_size": "1000"}
PAIR |= {"base_currency": "EUR", "quote_currency": "USD", "info": None}
FUTURE = STEPS | {"id": "CLZ1.XNYM", "native_symbol": "CLZ1", "underlying": "CL", "currency": "USD"}
FUTURE |= {"asset_class": "ENERGY", "multiplier": "1000", "lot_size": "1"}
DATED = {"expiry_date": "2021-12-17"}
OPTION = FUTURE | {"strike_price": "70.00000", "kind": "PUT", "asset_class": "BOND"}
CRYPTO = STEPS | {"id": "BTC_2112.SIM", "raw_symbol": "BTC_2112", "underlying": "BTC"}
CRYPTO |= {"quote_currency": "USDT", "settlement_currency": "USDT"}
LIFE = {"activation_ns": 5, "expiration_ns": START}
BET = dict.fromkeys(("event_type_name", "competition_name", "event_name", "market_name"), "A")
BET |= dict.fromkeys(("event_open_date", "market_start_time"), "2022-02-07T23:30:00+00:00")
BET |= {"id": "1.17|502|0.0.BETFAIR", "venue_name": "BETFAIR", "currency": "GBP"}
BET |= {"event_country_code": "GB", "betting_type": "ODDS", "market_id": "1.17"}
BET |= {"market_type": "WIN", "selection_name": "B"}
BET_NUMBERS = {"event_type_id": 7, "competition_id": 0, "event_id": 29, "selection_id": 502}
BET_TEXT = {name: str(number or "") for name, number in BET_NUMBERS.items()}
LAST_DAY = parse_instant("2021-12-17T23:59:59.999999999Z")


def put_rows(root, directory, *rows, name="0-0-0.parquet", unit="uint64", start=START):
    times = pa.array(range(start, start + len(rows)), unit)
    table = pa.Table.from_pylist(list(rows))
    for index, field in enumerate(table.schema):
        if field.type == pa.string() and index % 2:
            table = table.set_column(index, field.name, table[index].dictionary_encode())
    path = root / "data" / directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.append_column("ts_event", times).append_column("ts_init", times), path)


def printed(root, type_name, *fields):
    found = nautilus.read_objects(root, type_name)
    return [" ".join(str(getattr(it, name)) for name in fields) for it in found]


def quotes_in(root):
    return printed(root, "quotes", "instrument_id", "bid_price", "ask_price", "ask_size")


@pytest.mark.parametrize("unit", ["int64", "uint64"])
def test_quotes_take_their_id_from_the_mappings_and_their_precision_from_the_text(old, new, unit):
    put_rows(old, QUOTES, QUOTE, QUOTE | {"ask": "1.2"}, unit=unit)
    put_bytes(old, MAPPINGS, json.dumps({"instrument_id": {"EUR/USD.SIM": "EUR-USD.SIM"}}).encode())
    put_bytes(old, "data/quote_tick.parquet/_common_metadata", b"PAR1")
    report = migrate(old, new)
    assert quotes_in(new) == ["EUR/USD.SIM -1.1000 1.1002 200", "EUR/USD.SIM -1.1000 1.2000 200"]
    assert (len(report.skipped), report.unmigrated) == (2, [])
    assert verify(old, new).source_rows == 2


def test_the_instrument_gives_the_id_and_the_precision_where_it_is_there(old, new):
    put_rows(old, QUOTES, QUOTE | {"ask_size": "200.00000"})
    put_rows(old, "currency_pair.parquet", PAIR | {"id": "GBP/USD.SIM"}, PAIR)
    prices = dict.fromkeys(("open", "high", "low", "close"), "1.1") | {"volume": "7.00000"}
    bar_type = "EUR/USD.SIM-1-MINUTE-BID-EXTERNAL"
    put_rows(old, "bar.parquet/instrument_id=EUR-USD.SIM", prices | {"bar_type": bar_type})
    report = migrate(old, new)
    assert quotes_in(new) == ["EUR/USD.SIM -1.10000 1.10020 200"]
    assert printed(new, "bars", "bar_type", "close", "volume") == [f"{bar_type} 1.10000 7"]
    assert sorted(printed(new, "equity", "id")) == ["EUR/USD.SIM", "GBP/USD.SIM"]
    assert counted(report, Altered.MISLABELLED) == {}


@pytest.mark.parametrize(
    ("mappings", "cause"),
    [
        ('{"instrument_id": {"EUR/USD.SIM": "EUR-USD.SIM", "EUR:USD.SIM": "EUR-USD.SIM"}}', "fits"),
        ('{"instrument_id": {"EUR', "cannot be read"),
        ("[]", "cannot be read"),
    ],
)
def test_mappings_that_do_not_settle_the_id_ask_for_it(old, new, mappings, cause):
    put_rows(old, QUOTES, QUOTE)
    put_bytes(old, MAPPINGS, mappings.encode())
    with pytest.raises(RefusedError, match=f"{cause}.*--identity"):
        migrate(old, new)
    migrate(old, new, identities={"*EUR-USD.SIM": "EUR/USD.SIM"})
    assert printed(new, "quotes", "instrument_id") == ["EUR/USD.SIM"]


def test_every_spelling_of_the_aggressor(old, new):
    sides = ["BUY", "SELL", "UNKNOWN", "BUYER", "SELLER", "NO_AGGRESSOR", "NONE"]
    rows = [{"price": "1.50", "size": "1e-05", "aggressor_side": s, "trade_id": s} for s in sides]
    put_rows(old, "trade_tick.parquet/instrument_id=ETH-PERP.FTX", *rows)
    migrate(old, new)
    found = nautilus.read_rows(new, "trades", "ETH-PERP.FTX")
    assert [row["aggressor_side"] for row in found] == [
        *(["BUY", "SELL", "NO_AGGRESSOR"] * 2),
        "NO_AGGRESSOR",
    ]
    assert {Decimal(row["size"]) for row in found} == {Decimal("0.00001")}


def test_a_slip_in_reading_text_is_caught(old, new, monkeypatch):
    put_rows(old, QUOTES, QUOTE, QUOTE | {"ask": "1.2"})
    right = casts._from_text
    monkeypatch.setattr(casts, "_from_text", lambda target, text: right(target, text[::-1]))
    with pytest.raises(JobFailedError, match="ask_price differ from the source"):
        migrate(old, new)


def test_two_instrument_files_that_repeat_a_definition_both_migrate(old, new):
    put_rows(old, "currency_pair.parquet", PAIR, PAIR | {"id": "A.SIM"}, name="0.parquet")
    put_rows(old, "currency_pair.parquet", PAIR, PAIR | {"id": "B.SIM"})
    report = migrate(old, new)
    assert [len(merge.sources) for merge in report.merges] == [2]
    assert verify(old, new).source_rows == 4
    assert set(printed(new, "equity", "id")) == {"A.SIM", "B.SIM", "EUR/USD.SIM"}

    put_rows(old, "currency_pair.parquet", PAIR, PAIR | {"id": "B.SIM"}, name="1.parquet")
    with pytest.raises(RefusedError, match="repeats rows"):
        migrate(old, new.with_name("again"))


FORMS = [
    ("future.parquet", FUTURE | DATED, {"expiration_ns": LAST_DAY, "asset_class": "COMMODITY"}),
    ("futures_contract/A", FUTURE | {"expiry_date": "9999-12-31"}, {"expiration_ns": LAST_INSTANT}),
    ("option.parquet", OPTION | DATED, {"option_kind": "PUT", "activation_ns": 0}),
    ("options_contract.parquet", OPTION | DATED, {"expiration_ns": LAST_DAY}),
    ("options_contract/A", OPTION | LIFE, {"option_kind": "PUT", "asset_class": "DEBT", **LIFE}),
    ("crypto_future.parquet", CRYPTO | DATED, {"expiration_ns": LAST_DAY, "is_inverse": False}),
    ("crypto_future/A", CRYPTO | LIFE, {"is_inverse": False, **LIFE}),
    (
        "betting_instrument.parquet",
        BET | BET_TEXT | {"selection_handicap": "-1.5"},
        BET_NUMBERS | {"selection_handicap": -1.5, "price_precision": 2},
    ),
    ("betting_instrument/A", BET | BET_NUMBERS | {"selection_handicap": 0.0}, BET_NUMBERS),
    (
        "betting_instrument/A",
        BET | BET_NUMBERS | {"selection_handicap": 0.0, "price_precision": 6, "size_precision": 6},
        {"price_increment": "0.000001", "size_increment": "0.010000"},
    ),
]


@pytest.mark.parametrize(("directory", "row", "expected"), FORMS)
def test_an_early_instrument_is_read_by_nautilus(old, new, directory, row, expected):
    put_rows(old, directory, row)
    migrate(old, new)
    (found,) = isolated(nautilus.read_rows, new, "equity")
    assert {name: found[name] for name in expected} == expected
    assert verify(old, new).source_rows == 1


def test_a_betting_instrument_takes_the_operators_precision(old, new):
    put_rows(old, "betting_instrument.parquet", BET | BET_TEXT | {"selection_handicap": None})
    migrate(old, new, precisions={"*": "7/4"})
    assert printed(new, "equity", "price_increment", "size_increment") == ["0.0000001 0.0001"]


def test_a_slip_in_an_expiry_is_caught_and_a_bad_date_is_named(old, new, monkeypatch):
    put_rows(old, "future.parquet", FUTURE | DATED)
    put_rows(old, "option.parquet", OPTION | DATED, OPTION | {"expiry_date": "soon"})
    monkeypatch.setattr(early, "EPOCH", early.EPOCH + 1)
    with pytest.raises(JobFailedError, match=r"(?s)expiration_ns differ.*expiry_date, row 1"):
        migrate(old, new)


def test_an_early_status_and_order_update(old, new):
    status = {"instrument_id": "A.SIM", "trading_session": "Regular", "halt_reason": "GENERAL"}
    states = ["PRE_OPEN", "OPEN", "HALT", "REOPEN", "CLOSED"]
    put_rows(old, "instrument_status/A.SIM", *(status | {"status": it} for it in states))
    update = {"trader_id": "T-1", "strategy_id": "S-1", "instrument_id": "A.SIM", "quantity": "2"}
    update |= {"client_order_id": "O-1", "event_id": "91762096-b188-49ea-8562-8d8a4cc22ff2"}
    put_rows(old, "order_updated/A.SIM", update | {"price": "1.10", "trigger_price": 1.25})
    migrate(old, new)
    found = nautilus.read_rows(new, "instrument_status")
    assert [it["action"] for it in found] == ["PRE_OPEN", "TRADING", "HALT", "TRADING", "CLOSE"]
    assert {(it["reason"], it["trading_event"]) for it in found} == {("GENERAL", "Regular")}
    assert Decimal(nautilus.read_rows(new, "order_updated")[0]["trigger_price"]) == 1.25


def test_other_types_in_that_layout_are_listed_with_the_reason(old, new):
    put_rows(old, QUOTES, QUOTE)
    for name in ("order_book_data", "order_updated", "genericdata_news"):
        put_rows(old, f"{name}.parquet/instrument_id=A.SIM", {"a": 1})
    reasons = [file.reason for file in migrate(old, new).unmigrated]
    assert len(reasons) == 3
    assert all("layout of Nautilus 1.178" in it and "--type-name" not in it for it in reasons)
    with pytest.raises(RefusedError, match="drydock migrate"):
        Catalog(old).query("quotes")


@pytest.mark.parametrize("name", ["QuoteTick", "quote_tick", "OrderBookDepth10", "Equity"])
def test_a_built_in_name_is_no_custom_type(old, new, name):
    put_rows(old, "mystery", QUOTE)
    with pytest.raises(RefusedError, match="built-in type"):
        migrate(old, new, type_names={"mystery": name})
