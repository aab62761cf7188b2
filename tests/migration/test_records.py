"""Records with values that the corpus does not have."""

import importlib
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.columns import JSON, TIMESTAMP, whole
from drydock.catalog.formats.legacy_layouts import locate
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.legacy import accounts, amounts, orders
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.conversion import convert
from drydock.catalog.legacy.origin import recognise
from support.corpus import TEST_DATA
from support.legacy_records import (
    CYTHON,
    PYO3,
    changed,
    copy_case,
    counted,
    fixture_table,
    put_changed,
)
from support.tables import START, put, rows_of, stored

NO_PLACE = ", which the current format has no column for"


def column(root, name, directory="data"):
    return [row[name] for row in stored(root, directory)]


def require_decodable(root, scratch):
    """Nautilus's migrator is the only way to its record decoders."""
    nautilus = importlib.import_module("support.nautilus")  # Skips if it is not installed.
    (scratch / "decoded").mkdir()
    nautilus.open_catalog(scratch / "decoded").migrate_from_legacy_parquet_path(str(root))
    assert len(stored(scratch / "decoded")) == len(stored(root))


def test_every_option_of_an_order_reaches_its_column(old, new, tmp_path):
    trailing = {
        "price": "2300.50",
        "activation_price": "2310.00",
        "trigger_price": None,
        "trigger_type": "LAST_TRADE",
        "limit_offset": "0.10",
        "trailing_offset": "5",
        "trailing_offset_type": "BASIS_POINTS",
        "expire_time_ns": 0,
        "display_qty": "0.500",
        "venue_hint": "x",
    }
    options = [json.dumps(trailing), '{"price":0.10,"expire_time_ns":9007199254740993}', "{}", None]
    put_changed(old, CYTHON / "order_initialized", options=options)

    report = migrate(old, new)

    first, second, *plain = stored(new)
    del trailing["expire_time_ns"], trailing["venue_hint"]
    assert {key: first[key] for key in trailing} == trailing | {"trigger_type": "LAST_PRICE"}
    assert first["expire_time"] is None
    assert (second["price"], second["expire_time"]) == ("0.10", 2**53 + 1)
    assert [row["price"] for row in plain] == [None, None]
    assert counted(report, Altered.DROPPED) == {f"options.venue_hint{NO_PLACE}": 1}
    require_decodable(new, tmp_path)


def test_a_misread_option_is_caught(old, new, monkeypatch):
    copy_case(old, CYTHON / "order_initialized")
    decoded, swapped = orders._decoded, {"price": "display_qty", "display_qty": "price"}
    monkeypatch.setattr(orders, "_decoded", lambda key, rows: decoded(swapped.get(key, key), rows))
    with pytest.raises(JobFailedError, match="price, display_qty differ from the source"):
        migrate(old, new)


def test_json_is_respelled_as_nautilus_requires(old, new, tmp_path):
    put_changed(
        old,
        CYTHON / "order_initialized",
        exec_algorithm_params=[b'{"horizon_secs":20,"step":2.5,"on":true}', b'{"a":"\\"b"}'],
        tags=[b'"ENTRY"', b"[1]"],
        linked_order_ids=pa.array(["O-1,O-2", ""]),
    )
    put_changed(old, CYTHON / "order_filled", info=['{"é":{"b":[1]},"c":null}'.encode()])

    report = migrate(old, new)

    orders_, (fill,) = stored(new, "data/order_initialized"), stored(new, "data/order_filled")
    assert [(o["exec_algorithm_params"], o["tags"], o["linked_order_ids"]) for o in orders_] == [
        ('{"horizon_secs":"20","step":"2.5","on":"true"}', '["ENTRY"]', '["O-1","O-2"]'),
        ('{"a":"\\"b"}', '["1"]', "[]"),
    ]
    assert json.loads(fill["info"]) == {"é": '{"b":[1]}', "c": "null"}
    assert sorted(counted(report, Altered.RESPELLED).values()) == [1, 1, 2, 2]
    require_decodable(new, tmp_path)


@pytest.mark.parametrize(
    ("case", "name", "good", "bad"),
    [
        ("order_filled", "last_px", "1.5", "abc"),
        ("order_filled", "last_qty", "1", "-1"),
        ("order_filled", "commission", "1.00 USD", "1.00"),
        ("order_filled", "order_side", "BUY", "NO_ORDER_SIDE"),
        ("order_filled", "trade_id", "T", "T" * 37),
        ("order_filled", "account_id", "SIM-1", None),
        ("order_filled", "info", b"{}", b"{"),
        ("order_filled", "info", b"{}", b"\xff"),
        ("order_denied", "event_id", "00000000-0000-4000-8000-000000000001", "1"),
        ("order_initialized", "options", b"{}", b"[1]"),
        ("order_initialized", "options", b"{}", b'{"price":[]}'),
        ("position_opened", "last_px", 1.5, float("nan")),
        ("position_opened", "quantity", 1.5, -1.0),
        ("position_opened", "realized_pnl", 1.5, 1e30),
        ("account_state_cash", "balance_free", 1.5, None),
        ("account_state_cash", "info", b"{}", b"[]"),
    ],
)
def test_a_value_that_nautilus_cannot_decode_fails_its_file(case, name, good, bad, old, new):
    path = put_changed(old, CYTHON / case, **{name: [good, bad]})
    with pytest.raises(JobFailedError, match=f"{path}: .*{name}, row 1: "):
        migrate(old, new)
    assert not list(new.glob("data/**/[!0]*.parquet"))


def test_another_release_may_order_type_add_and_omit_columns(old, new):
    table, directory = fixture_table(CYTHON / "order_filled")
    table = changed(
        table,
        reconciliation=None,
        info=None,
    )
    traders = pa.array(["A-1", "A-2"], pa.large_string())
    table = changed(table, trader_id=traders, venue=["X", None], spare=[None, None])
    put(old, table.select(table.column_names[::-1]), name="a.parquet", directory=directory)

    report = migrate(old, new)

    assert column(new, "trader_id") == ["A-1", "A-2"]
    assert column(new, "reconciliation") == [False, False]
    assert counted(report, Altered.KEPT) == {f"venue{NO_PLACE}": 1}
    assert list(counted(report, Altered.FILLED).values()) == [2]


def test_a_record_without_a_required_column_is_refused(old, new):
    put_changed(old, CYTHON / "order_filled", last_px=None)
    with pytest.raises(RefusedError, match="no known form of OrderFilled: last_px is missing"):
        migrate(old, new)


def test_a_file_of_several_instruments_is_split(old, new):
    put_changed(old, PYO3 / "order_filled", instrument_id=["A/B.SIM", "C.SIM", "A/B.SIM"])
    migrate(old, new)
    assert column(new, "instrument_id", "data/order_filled/AB.SIM") == ["A/B.SIM"] * 2
    assert column(new, "instrument_id", "data/order_filled/C.SIM") == ["C.SIM"]


def test_a_currency_that_is_not_built_in_is_reported(old, new):
    copy_case(old, CYTHON / "order_filled_unlisted_currency")
    put_changed(old, CYTHON / "account_state_cash", balance_currency=["ZZTOP", "USDC.e"])
    assert counted(migrate(old, new), Altered.UNREGISTERED) == {
        "balances is in ZZTOP, which Nautilus does not have built in": 1,
        "commission is in ZZTOP, which Nautilus does not have built in": 2,
    }


def test_positions_take_the_instruments_precision(old, new):
    copy_case(old, CYTHON / "instrument_currency_pair")
    put_changed(old, CYTHON / "position_changed", last_px=[2310.0, 0.1 + 0.2, 1.23456])

    report = migrate(old, new)

    rows = stored(new, "data/position_changed")
    assert [row["last_px"] for row in rows] == ["2310.00", "0.30", "1.23456"]
    assert (rows[0]["quantity"], rows[0]["realized_pnl"]) == ("1.000", "236.11970000 USDT")
    assert counted(report, Altered.SNAPPED) == {"last_px, at precision 2": 1}
    assert counted(report, Altered.SHORTEST) == {
        "last_px, which has more than its 2 decimal places": 1
    }
    assert not counted(report, Altered.ASSUMED)


def test_positions_without_their_instrument_take_the_shortest_text(old, new, tmp_path):
    put_changed(old, CYTHON / "position_changed", last_px=[2310.0, 1e-9, -0.0])
    report = migrate(old, new)
    assert column(new, "last_px") == ["2310", "0.000000001", "0"]
    assert counted(report, Altered.SHORTEST)["last_px, whose precision is unknown"] == 3
    assert list(counted(report, Altered.ASSUMED).values()) == [3]

    migrate(old, tmp_path / "told", precisions={"position_changed": "9/1"})
    assert column(tmp_path / "told", "last_px")[0] == "2310.000000000"
    assert column(tmp_path / "told", "quantity")[0] == "1.0"


INVERSE = {"instrument_id": ["XBTUSD.SIM"], "currency": ["USD"], "realized_pnl": [0.00123456]}


@pytest.mark.parametrize(
    ("inverse", "settlement", "pnl"),
    [(True, "BTC", "BTC"), (False, "ETH", "ETH"), (False, "USDT", "USD"), (False, "BTC", "USD")],
)
def test_pnl_is_in_the_currency_that_the_instrument_settles_in(inverse, settlement, pnl, old, new):
    put_changed(old, CYTHON / "position_closed", **INVERSE)
    put_changed(
        old,
        CYTHON / "instrument_crypto_perpetual",
        id=["XBTUSD.SIM"],
        base_currency=["BTC"],
        quote_currency=["USD"],
        settlement_currency=[settlement],
        is_inverse=[inverse],
    )
    migrate(old, new)
    (row,) = stored(new, "data/position_closed")
    assert (row["currency"], row["realized_pnl"]) == ("USD", f"0.00123456 {pnl}")
    assert row["unrealized_pnl"].endswith(f"00 {pnl}")


def test_pnl_that_cannot_be_in_the_quote_currency_needs_its_own_named(old, new):
    put_changed(old, CYTHON / "position_closed", **INVERSE)
    with pytest.raises(JobFailedError, match=r"too many places for USD.*--pnl-currency"):
        migrate(old, new)
    migrate(old, new, resume=True, pnl_currencies={"position_closed": "BTC"})
    assert column(new, "realized_pnl") == ["0.00123456 BTC"]
    assert verify(old, new).source_rows == 1


def test_amounts_come_back_from_the_floats_that_1x_made_of_them():
    rng = random.Random(3)
    digits = [rng.randrange(10) for _ in range(3000)]
    exact = [Decimal(rng.randrange(-(10**13), 10**13) // 10 ** rng.randrange(14)) for _ in digits]
    exact = [steps.scaleb(-places) for steps, places in zip(exact, digits, strict=True)]
    floats = pa.array([float(int(amount.scaleb(16))) / 1e16 for amount in exact])
    assert amounts.exact_texts("x", floats, digits, Alterations()) == [f"{a:f}" for a in exact]


@pytest.mark.parametrize("case", ["position_closed", "account_state_margin"])
def test_a_wrong_amount_is_caught(case, old, new, monkeypatch):
    copy_case(old, CYTHON / case)
    spell = amounts._spell
    monkeypatch.setattr(amounts, "_spell", lambda name, x, places: spell(name, x + 0.01, places))
    with pytest.raises(JobFailedError, match="moved by more than float noise"):
        migrate(old, new)


def balances(events, codes, totals):
    return changed(
        fixture_table(CYTHON / "account_state_cash")[0],
        event_id=[f"00000000-0000-4000-8000-{event:012}" for event in events],
        ts_init=[START + event // 2 for event in events],
        balance_currency=codes,
        balance_total=totals,
        balance_locked=[total and 0.0 for total in totals],
        balance_free=totals,
    )


def totals_of(rows):
    return [[balance["total"] for balance in json.loads(row["balances"])] for row in rows]


@pytest.mark.parametrize("rows_per_table", [1, 2, 7])
@pytest.mark.parametrize("rows_at_once", [1, 3, 100])
def test_an_events_rows_are_grouped_however_they_are_cut(
    rows_per_table, rows_at_once, tmp_path, monkeypatch
):
    monkeypatch.setattr(accounts, "ROWS_AT_ONCE", rows_at_once)
    # Two events interleaved, one written twice, and one with no balance.
    table = balances(
        [0, 1, 0, 1, 2, 2, 4],
        ["USD", "USD", "JPY", "EUR", "USD", "USD", None],
        [1.0, 2.0, 3.0, 4.0, 5.0, 5.0, None],
    )
    tables = [table.slice(row, rows_per_table) for row in range(0, 7, rows_per_table)]
    origin, alterations = recognise(locate("account_state"), table.schema), Alterations()

    (series,) = convert(origin, tables, Instruments(), Workspace(tmp_path), alterations)

    assert totals_of(row for part in series.rows for row in rows_of(part)) == [
        ["1.00 USD", "3 JPY"],
        ["2.00 USD", "4.00 EUR"],
        ["5.00 USD"],
        ["5.00 USD"],
        [],
    ]
    assert [count for (what, _), count in alterations.items() if what is Altered.GROUPED] == [7]


def test_rows_put_in_the_wrong_event_are_caught(old, new, monkeypatch):
    copy_case(old, CYTHON / "account_state_margin")
    numbers = accounts._event_numbers
    monkeypatch.setattr(accounts, "_event_numbers", lambda rows: numbers(rows) * 0)
    with pytest.raises(JobFailedError, match="differ from the source"):
        migrate(old, new)


def test_a_balance_too_large_for_a_float_still_adds_up(old, new, tmp_path):
    total, locked = Decimal("1234567890.12345678"), Decimal("0.00000123")
    put_changed(
        old,
        CYTHON / "account_state_cash",
        balance_currency=["USDT"],
        balance_total=[float(total)],
        balance_locked=[float(locked)],
        balance_free=[float(total - locked)],
    )

    report = migrate(old, new)

    ((balance,),) = map(json.loads, column(new, "balances"))
    found = {key: Decimal(balance[key].split()[0]) for key in ("total", "locked", "free")}
    assert found["total"] == found["locked"] + found["free"]
    assert abs(found["total"] - total) < Decimal("0.000001")
    assert len(counted(report, Altered.APPROXIMATE)) == 2
    require_decodable(new, tmp_path)


@pytest.mark.parametrize(
    "family", ["order_snapshot", "position_snapshot", "position_adjusted", "order_fill_voided"]
)
def test_records_with_type_metadata_and_integer_times_convert(family, old, new, tmp_path):
    (path,) = (TEST_DATA / "current" / "data" / family).rglob("*.parquet")
    current = pq.ParquetFile(path).read()
    columns = [whole(c).view(pa.uint64()) if c.type == TIMESTAMP else c for c in current.columns]
    columns = [whole(c).storage if c.type == JSON else c for c in columns]
    table = pa.table(columns, current.column_names, metadata={"type": "Record"})
    expected = rows_of(current)
    if family == "order_snapshot":
        table = changed(table, avg_px=pa.array([2300.25]))
        expected[0]["avg_px"] = "2300.25"
    put(old, table, name="a.parquet", directory=f"data/{family}")

    migrate(old, new)

    assert stored(new) == expected
    require_decodable(new, tmp_path)


@pytest.mark.parametrize("price", [7.0, -7.5, 7.25])
def test_an_amount_with_too_few_places_is_caught(old, new, monkeypatch, price):
    put_changed(old, CYTHON / "position_opened", quantity=[2.0], last_qty=[2.0], last_px=[price])
    spell = amounts._spell
    monkeypatch.setattr(amounts, "_spell", lambda name, value, _: spell(name, value, None))
    with pytest.raises(JobFailedError, match="last_px has fewer decimal places"):
        migrate(old, new, precisions={"position_opened": "3/0"})
