"""Choosing staged files, leaving open ones alone, and removing promoted ones."""

import json

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.errors import JobFailedError, RefusedError
from support.corpus import snapshot
from support.faults import FaultyStore
from support.legacy import legacy_quotes, write_legacy
from support.staging import as_staged, copy_case, put, stage, stage_legacy, stream_bytes
from support.tables import START, minutes, quotes, stored, trades


@pytest.fixture
def runs(staging):
    stage(staging, quotes([START], "AAA.SIM"), quotes(minutes(2), "BAAA.SIM"), run="live/one")
    stage(staging, trades(minutes(4), "AAA.SIM"), run="live/one")
    stage(staging, quotes(minutes(8)), run="sandbox/two")
    stage_legacy(staging, legacy_quotes(minutes(16), identifier="OLD.SIM"), run="backtest/one")
    return staging


@pytest.mark.parametrize(
    ("choice", "rows"),
    [
        ({}, 31),
        ({"environments": ["live", "sandbox"]}, 15),
        ({"runs": "one"}, 23),
        ({"runs": "backtest/one"}, 16),
        ({"runs": "one", "environments": "live"}, 7),
        ({"types": "quotes"}, 27),
        ({"identifiers": "AAA.SIM"}, 5),
        ({"types": "TradeTick", "identifiers": ["AAA.SIM"]}, 4),
    ],
)
def test_filters(choice, rows, runs, catalog):
    assert promote(runs, catalog, **choice).promoted_rows == len(stored(catalog)) == rows


@pytest.mark.parametrize(("selector", "rows"), [("instruments", 2), ("custom/SignalScore", 1)])
def test_types_of_a_1x_run(selector, rows, staging, catalog):
    assert promote(copy_case("v1-backtest", staging), catalog, types=selector).promoted_rows == rows


@pytest.mark.parametrize(
    ("below", "choice", "message"),
    [
        ("missing", {}, "no staged runs"),
        ("live", {}, "holds backtest/, sandbox/ or live/"),
        ("live/one/quotes", {}, "no staged runs"),
        ("", {"runs": "onee"}, "no run 'onee'. It has live/one"),
        ("", {"runs": "two", "environments": "live"}, "no run 'two' in live. It has sandbox/two"),
        ("", {"runs": "../live/one"}, "no run"),
        ("", {"environments": "Live"}, "not an environment"),
        ("", {"types": "quote"}, "not a type"),
    ],
)
def test_a_mistyped_name_is_refused(below, choice, message, runs, catalog):
    with pytest.raises(RefusedError, match=message):
        promote(runs / below, catalog, **choice)
    assert not catalog.exists()


@pytest.mark.parametrize(
    ("case", "environment"),
    [("v1-backtest", "backtest"), ("v2-backtest", "sandbox"), ("v2-backtest", "live")],
)
def test_simulated_records_wait_for_their_environment(case, environment, staging, catalog):
    (copy_case(case, staging) / "backtest").rename(staging / environment)
    report = promote(staging, catalog, remove_staged=True)
    held = {path.name for path in catalog.glob("data/*")}
    records = {"order_filled", "position_opened", "account_state"}
    assert "quotes" in held
    if environment == "live":
        assert records <= held and not report.left_out
        return
    assert not any(name.startswith(("order_f", "order_i", "position", "account")) for name in held)
    assert any(f"{environment}/ are simulated" in notice for notice in report.notices)
    assert report.left_out and all((staging / file.path).exists() for file in report.left_out)
    assert not promote(staging, catalog, environments=environment).left_out
    assert records <= {path.name for path in catalog.glob("data/*")}
    assert not promote(staging, catalog).left_out


def test_a_schedule_waits_for_its_environment_to_appear(staging, catalog):
    stage(staging, quotes([START]), run="backtest/one")
    report = promote(staging, catalog, environments="live", allow_absent=True)
    assert report.promoted_rows == 0 and "no runs yet in live" in report.notices[-1]


def test_an_environment_or_identifier_that_is_not_there(staging, catalog):
    stage(staging, quotes([START]))
    with pytest.raises(RefusedError, match="no backtest/ directory"):
        promote(staging, catalog, environments="backtest")
    with pytest.raises(RefusedError, match=r"They hold: EUR/USD\.SIM"):
        promote(staging, catalog, identifiers="EURUSD.SIM")
    for _ in range(2):
        promote(staging, catalog, identifiers="EUR/USD.SIM", remove_staged=True)
    assert len(stored(catalog)) == 1


def test_a_root_that_no_node_has_written_to_yet(staging, catalog):
    staging.mkdir()
    assert f"{staging} holds no runs yet." in promote(staging, catalog).notices


def test_a_wrong_catalog_is_refused(runs, catalog, tmp_path):
    promote(runs, catalog)
    with pytest.raises(RefusedError, match="inside a catalog"):
        promote(runs, catalog / "data")
    with pytest.raises(RefusedError, match="is a file"):
        promote(runs, put(tmp_path / "file", b""))
    write_legacy(tmp_path / "old", legacy_quotes())
    with pytest.raises(RefusedError, match="drydock migrate"):
        promote(runs, tmp_path / "old")


def test_a_locked_file_waits(staging, catalog):
    fcntl = pytest.importorskip("fcntl")
    path = stage(staging, quotes(minutes(3)), partial=True)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        report = promote(staging, catalog, salvage=True, remove_staged=True)
        assert [waiting.reason for waiting in report.waiting] == ["it is still being written"]
        assert stored(catalog) == []
    assert promote(staging, catalog).promoted_rows == 3


def test_a_file_that_is_renamed_under_the_reader_waits(staging, catalog):
    path = stage(staging, quotes(minutes(3)), partial=True)

    def recover(name, _):
        if name == "open":
            path.rename(path.with_suffix(""))

    assert len(promote(FaultyStore(staging, before=recover), catalog).waiting) == 1
    assert promote(staging, catalog).promoted_rows == 3


def test_only_feather_files_are_opened(staging, catalog):
    stage_legacy(staging, legacy_quotes())
    put(staging / "live/run/config.json", b'{"api_secret": "hunter2"}')
    put(staging / "live/run/quotes/._quotes_0.feather", b"a file manager's")
    store = FaultyStore(staging)
    report = promote(store, catalog, remove_staged=True)
    assert not any("config" in path for _, path in store.log)
    assert "config" not in json.dumps(report.to_dict())
    assert (report.promoted_rows, len(snapshot(staging))) == (3, 2)


def altered(table, name, values):
    staged = as_staged(table)
    index = staged.schema.get_field_index(name)
    return stream_bytes([staged.set_column(index, name, pa.array(values))])


GOOD = trades(minutes(2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a stream at all", "last 19 bytes cannot be read"),
        (stream_bytes([as_staged(GOOD)], 1)[:-100], "--salvage"),
        (altered(GOOD, "trade_id", ["fine", ""]), "trade_id, row 1"),
        (altered(GOOD, "price", [1.5, 2.5]), "its price is double"),
        (altered(GOOD, "ts_init", [1.0, 2.0]), "no ts_init column"),
        (altered(GOOD, "nautilus_metadata_json", ["[", "["]), "metadata cannot be read"),
        (altered(GOOD, "nautilus_metadata_json", ['{"format_version": 2}'] * 2), "newer Nautilus"),
        (stream_bytes([as_staged(quotes([START]))]), "columns and those of TradeTick differ"),
        (stream_bytes([pa.table({"x": [1]})]), "no known form of TradeTick"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_fails_alone(content, message, staging, catalog):
    bad = put(staging / "live/run/trades/trades_0.feather", content)
    stage(staging, GOOD, turn=1)
    with pytest.raises(JobFailedError, match=message) as failed:
        promote(staging, catalog, remove_staged=True)
    assert [failure.path for failure in failed.value.report.failures] == [
        "live/run/trades/" + bad.name
    ]
    assert len(stored(catalog)) == 2 and bad.read_bytes() == content


def test_a_bad_directory_fails_alone_and_is_promoted_once_mended(runs, catalog):
    promote(runs, catalog, types="trades")
    name = next(catalog.glob("data/trades/*/*")).name
    bad = put(catalog / "data/quotes/AAA.SIM" / name, b"cut short")
    with pytest.raises(JobFailedError, match=f"AAA.SIM/{name}: .*Restore"):
        promote(runs, catalog)
    bad.unlink()
    assert promote(runs, catalog).promoted_rows == 1
    assert len(stored(catalog)) == 31


def test_staged_files_are_kept_by_default_and_by_a_dry_run(runs, catalog):
    before = snapshot(runs)
    promote(runs, catalog)
    promote(runs, catalog, remove_staged=True, dry_run=True)
    assert snapshot(runs) == before
    assert promote(runs, catalog, remove_staged=True).removed and snapshot(runs) == {}


def test_files_are_kept_unless_all_of_them_is_in_the_catalog(runs, catalog):
    torn = stage(runs, trades(minutes(2)), run="live/torn", partial=True, batch_rows=1)
    torn.write_bytes(torn.read_bytes()[:-10])
    stage_legacy(runs, legacy_quotes(identifier="OPEN.SIM"), run="live/open", cut=8)
    promote(runs, catalog, salvage=True)
    Catalog(catalog).delete_range("quotes", "BAAA.SIM", end=START)
    report = promote(runs, catalog, remove_staged=True)
    assert {file.path.split("/")[1]: file.reason.split()[-2:] for file in report.kept} == {
        "one": ["the", "catalog"],
        "open": ["still", "grow"],
        "torn": ["not", "read"],
    }
    assert sorted(snapshot(runs)) == sorted(file.path for file in report.kept)


def test_a_file_with_an_identifier_left_out_is_kept(runs, catalog):
    report = promote(runs, catalog, identifiers="AAA.SIM", remove_staged=True)
    assert report.removed == ["live/one/trades/trades_0.feather"]


def test_a_file_is_kept_while_an_earlier_one_waits(staging, catalog):
    stage_legacy(staging, legacy_quotes([START]), cut=8)
    stage_legacy(staging, legacy_quotes([START], first=2), clock=1)
    assert len(promote(staging, catalog, remove_staged=True).kept) == 1
    promote(staging, catalog, salvage=True)
    assert [row["bid_price"] for row in stored(catalog)] == [1, 2]


def test_a_1x_run_is_removed_but_for_what_has_no_place(staging, catalog):
    copy_case("v1-backtest", staging)
    report = promote(staging, catalog, environments="backtest", remove_staged=True)
    left = [path for path in snapshot(staging) if path.endswith(".feather")]
    assert left == [file.path for file in report.unpromotable]
