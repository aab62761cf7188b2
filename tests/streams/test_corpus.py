"""Runs that real writers staged, promoted and then read by Nautilus."""

import json
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.families import Kind, families_named
from drydock.catalog.jobs.promote.layout import ENVIRONMENTS
from support.corpus import CORPUS, snapshot
from support.custom_classes import read_custom
from support.isolation import isolated
from support.legacy import legacy_quotes
from support.nautilus import read_objects, read_rows
from support.staging import copy_case, stage, stage_legacy
from support.tables import quotes, rows_of, stored

CASES = sorted(path.parent.name for path in (CORPUS / "streams").glob("*/expected.json"))
PERPETUAL, EURUSD = "BTCUSDT-PERP.BINANCE", "EUR/USD.SIM"


def promoted(case, root, **options):
    return promote(copy_case(case, root), root, **options)


def as_nautilus_reads(root, family, identifier):
    if family.startswith("custom"):
        name = "SignalScore" if family == "custom_signal_score" else family.removeprefix("custom/")
        return isolated(read_custom, root, name, identifier)
    rows = read_rows(root, family, identifier)
    if families_named(family)[0].kind is Kind.INSTRUMENT:
        return [row for row in rows if row["id"] == identifier]
    return rows


def test_there_are_ten_cases():
    assert len(CASES) == 10


@pytest.mark.parametrize("case", CASES)
def test_each_case_gives_its_expected_series(case, catalog):
    staged = snapshot(copy_case(case, catalog))
    report = promote(catalog, catalog, environments=ENVIRONMENTS, allow_absent=True, salvage=True)
    total = 0
    for series in json.loads(staged["expected.json"])["series"]:
        if series["family"] == "component_state_changed":
            assert any("component_state_changed" in file.reason for file in report.unpromotable)
            continue
        identifier = series.get("identifier_after_nautilus_promotion", series["identifier"])
        times = [row["ts_init"] for row in as_nautilus_reads(catalog, series["family"], identifier)]
        assert len(times) == series.get("events", series["rows"]), series
        assert times == sorted(times)
        assert (times[0], times[-1]) == (series["ts_init_min"], series["ts_init_max"])
        total += len(times)
    assert len(stored(catalog)) == total == report.promoted_rows + report.found_rows
    after = snapshot(catalog)
    assert staged.items() <= after.items()
    assert promote(catalog, catalog, salvage=True).run_id is None
    assert snapshot(catalog) == after
    Catalog(catalog).check()


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("v2")])
def test_every_staged_value_arrives_in_order(case, staging, catalog):
    promote(copy_case(case, staging), catalog, environments=ENVIRONMENTS, allow_absent=True)
    wanted = defaultdict(list)
    paths = [path for path in staging.rglob("*.feather*") if path.stat().st_size]
    for path in sorted(
        paths, key=lambda p: [*map(int, p.name.split(".")[0].split("_")[-1].split("-"))]
    ):
        kind = path.parent.relative_to(staging).parts[2:]
        kind = "/".join(part for part in kind if part not in ("data", "instruments"))
        for row in rows_of(pa.ipc.open_stream(path).read_all()):
            del row["nautilus_metadata_id"], row["nautilus_metadata_json"]
            name = (row.pop("identifier") or "").replace("/", "").replace("INTERNAL", "EXTERNAL")
            wanted[f"data/{kind}/{name}"].append(row)
    for directory, rows in wanted.items():
        assert stored(catalog, directory) == sorted(rows, key=lambda row: row["ts_init"])


def test_files_have_the_schemas_that_nautilus_gives_them(staging, catalog):
    promote(copy_case("v2-promoted", staging), catalog, environments="backtest")
    theirs = list(staging.glob("data/**/*.parquet"))
    assert len(theirs) == 20
    for path in theirs:
        (ours,) = (catalog / path.parent.relative_to(staging)).iterdir()
        assert path.name.startswith(ours.stem)
        assert pq.read_schema(ours).equals(pq.read_schema(path))
        # Its promotion leaves out of market data the type_name that its catalog writer gives.
        named = {b"type_name": pq.read_schema(ours).metadata[b"type_name"]}
        assert pq.read_schema(ours).metadata == named | pq.read_schema(path).metadata


def test_rows_are_merged_into_a_file_that_nautilus_promoted(staging, catalog):
    copy_case("v2-promoted", catalog)
    times = [row["ts_init"] for row in stored(catalog, "data/quotes/EURUSD.SIM")]
    stage(staging, quotes([times[3], times[-1] + 1]))
    promote(staging, catalog)
    assert len(read_rows(catalog, "quotes", EURUSD)) == 42
    Catalog(catalog).consolidate(period="all")
    assert len(list(catalog.glob("data/quotes/EURUSD.SIM/*"))) == 1


@pytest.mark.parametrize("case", ["v1-backtest", "v2-backtest"])
def test_a_snapshot_that_opens_with_clear(case, catalog):
    promoted(case, catalog, types="order_book_deltas")
    deltas = read_objects(catalog, "order_book_deltas", PERPETUAL)
    assert [delta.sequence for delta in deltas] == [0, 1, 2, 3, 4] * 2
    assert [str(delta.action) for delta in deltas] == ["CLEAR", *["ADD"] * 4] * 2
    assert (str(deltas[1].order.price), str(deltas[1].order.size)) == ("41000.5", "1.125")


def test_a_rotation_inside_a_timestamp(catalog):
    promoted("v2-ties", catalog)
    assert [row["trade_id"] for row in read_rows(catalog, "trades")] == [f"T{n}" for n in range(14)]


def test_a_1x_run_joins_a_healthy_catalog(staging, catalog):
    promoted("v2-promoted", catalog)
    before = read_rows(catalog, "quotes", EURUSD)
    report = promote(copy_case("v1-backtest", staging), catalog, environments="backtest")
    assert read_rows(catalog, "quotes", EURUSD) == before  # It is the same backtest.
    assert len(read_rows(catalog, "order_filled", EURUSD)) == 6
    assert len(report.unpromotable) == 3
    assert not any(b"instance_id" in content for content in snapshot(catalog / "_drydock").values())


def test_more_decimals_than_the_label(catalog):
    report = promoted("v1-precision", catalog)
    assert read_rows(catalog, "quotes")[5]["bid_price"] == "1.10005"
    assert [(a.detail, a.count) for a in report.alterations] == [("price precision 4 to 5", 10)]


def test_a_1x_run_without_instruments_is_converted_by_the_catalogs(staging, catalog):
    promoted("v2-backtest", catalog, types="instruments")
    stage_legacy(staging, legacy_quotes(identifier=EURUSD, precision=(2, 0)))
    details = [alteration.detail for alteration in promote(staging, catalog).alterations]
    assert details == ["price precision is 2, and the instrument's is 5"]


def test_a_killed_1x_writer(catalog):
    report = promoted("v1-killed", catalog)
    assert (report.promoted_rows, len(report.waiting)) == (41, 2)
    report = promote(catalog, catalog, salvage=True)
    assert [(file.rows, file.unread_bytes) for file in report.salvaged] == [(24, 8), (0, 0)]
    assert len(read_rows(catalog, "quotes")) == 65
    assert promote(catalog, catalog).waiting == []


def test_a_killed_2x_writer(catalog):
    report = promoted("v2-killed", catalog)
    assert len(read_rows(catalog, "quotes")) == 69
    assert [file.rows for file in report.salvaged] == [28]
    assert ["lost" in file.reason for file in report.waiting] == [True]


def test_a_run_that_nautilus_promoted_and_that_was_moved_and_consolidated(catalog):
    Catalog(copy_case("v2-promoted", catalog)).reset_names()
    before = snapshot(catalog / "data")
    report = promote(catalog, catalog, environments="backtest")
    assert (report.promoted_rows, report.found_rows) == (0, 145)
    assert snapshot(catalog / "data") == before
    assert len(list(catalog.glob("_nautilus_promotions/*"))) == 1 + 17


def test_a_half_promoted_run(catalog):
    report = promoted("v2-failed", catalog)
    assert [(d.directory, d.added) for d in report.directories if d.added] == [
        (f"data/order_book_deltas/{PERPETUAL}", 10)
    ]


def test_a_mixed_run(catalog):
    promoted("v2-mixed", catalog)
    bids = [row["bid_price"] for row in read_rows(catalog, "quotes")]
    assert bids[4:6] == ["1.1004", "1.10005"]
    assert [row["trade_id"] for row in read_rows(catalog, "trades")] == [
        "T0",
        "T2",
        "T1",
        "T4",
        "T3",
    ]
    books = read_objects(catalog, "order_book_depths")
    assert [[str(level.price) for level in book.bids] for book in books] == [
        ["41999.5"],
        [],
        ["41999.5"],
    ]
