"""Custom data in forms that the corpus does not have."""

import importlib
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.legacy.alterations import Altered
from support.isolation import isolated
from support.legacy_records import CYTHON, PYO3, copy_case, counted, fixture_table, put_changed
from support.tables import START, put, put_bytes, stored

LATER = file_name(Interval(START + 1000, START + 2000))


def put_custom(root, directory, times=pa.uint64(), name="part-0.parquet", **columns):  # noqa: B008
    stamps = pa.array([START, START + 1], times)
    table = pa.table({"value": [1.5, 2.5], **columns, "ts_event": stamps, "ts_init": stamps})
    return put(root, table, name=name, directory=f"data/{directory}", declare_order=False)


def directories(root):
    paths = (root / "data").rglob("*.parquet")
    return sorted({path.parent.relative_to(root / "data").as_posix() for path in paths})


def labels(root):
    (path,) = (root / "data").rglob("*.parquet")
    return labels_of(pq.read_schema(path))


def in_nautilus(function, *arguments):
    return isolated(
        getattr(importlib.import_module("support.custom_classes"), function), *arguments
    )


def test_the_dry_run_shows_inferred_names_and_an_option_overrides_them(old, new):
    put_custom(old, "custom_vwap_band")
    copy_case(old, CYTHON / "custom_dataclass_acronym")

    (inferred,) = counted(migrate(old, new, dry_run=True), Altered.INFERRED)
    assert inferred.startswith("VwapBand;")
    assert "--type-name" in inferred

    report = migrate(old, new, type_names={"custom_vwap_*": "VWAPBand"})
    assert not counted(report, Altered.INFERRED)
    assert directories(new) == ["custom/VWAPBand", "custom/VWAPSignal/EURUSD.SIM"]
    assert verify(old, new).source_files == 2


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"custom_typo": "A"}, "matches no file"),
        ({"custom_vwap_signal": "Other"}, "say otherwise"),
        ({"custom_vwap_signal": "../x"}, "give a class name"),
    ],
)
def test_a_type_name_that_cannot_apply_is_refused(names, cause, old, new):
    copy_case(old, CYTHON / "custom_dataclass_acronym")
    with pytest.raises(RefusedError, match=cause):
        migrate(old, new, type_names=names)


def test_a_type_name_claims_an_unprefixed_directory(old, new):
    put_custom(old, "my_bar/A.SIM")
    put_custom(old, "custom_news")
    (left,) = migrate(old, new, dry_run=True).unmigrated
    assert "--type-name" in left.reason

    report = migrate(old, new, type_names={"my_bar": "MyBar"})
    assert directories(new) == ["custom/MyBar/A.SIM", "custom/News"]
    assert report.path_derived_identifier_rows == 2


def test_a_users_own_type_columns_are_data(old, new):
    put_custom(old, "custom_news", type=["EARNINGS", "MERGER"], data_type=["text", "{}"])
    migrate(old, new)
    assert directories(new) == ["custom/News"]
    assert [(row["type"], row["data_type"]) for row in stored(new)] == [
        ("EARNINGS", "text"),
        ("MERGER", "{}"),
    ]


def test_rows_go_to_the_directory_of_their_own_identifier(old, new):
    put_custom(old, "custom_news", instrument_id=["^A/B.SIM", None])
    migrate(old, new)
    assert directories(new) == ["custom/News", "custom/News/_AB.SIM"]
    assert {json.loads(row["data_type"]).get("identifier") for row in stored(new)} == {
        None,
        "^A/B.SIM",
    }


def test_a_nested_path_is_the_identifier_where_nothing_else_says(old, new):
    put_custom(old, "custom/News/group/%5EA%23.SIM", instrument_id=["B.SIM", "C.SIM"])
    migrate(old, new)
    assert directories(new) == ["custom/News/group_A%23.SIM"]
    assert {json.loads(row["data_type"])["identifier"] for row in stored(new)} == {"group/^A#.SIM"}


def test_a_broad_identity_does_not_reach_data_that_never_had_one(old, new):
    put_custom(old, "custom_news")
    copy_case(old, PYO3 / "closes")
    migrate(old, new, identities={"*": "A.SIM"})
    assert directories(new) == ["custom/News", "instrument_closes/A.SIM"]


@pytest.mark.parametrize(
    "proof", [{"type": ["News"] * 2}, {"name": file_name(Interval(START, START + 9))}]
)
def test_int64_times_convert_if_something_shows_their_unit(proof, old, new):
    put_custom(old, "custom_news", pa.int64(), **proof)
    migrate(old, new)
    assert [row["ts_init"] for row in stored(new)] == [START, START + 1]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"times": pa.int64()}, "neither its name nor a type column"),
        ({"times": pa.int64(), "name": LATER}, "neither its name nor a type column"),
        ({"times": pa.timestamp("us")}, r"ts_event is timestamp\[us\]"),
        ({"price": pa.array([bytes(16)] * 2, pa.binary(16))}, "price is fixed_size_binary"),
    ],
)
def test_what_cannot_be_interpreted_is_refused(form, cause, old, new):
    put_custom(old, "custom_news", **form)
    with pytest.raises(RefusedError, match=cause):
        migrate(old, new, widen_coverage=True)


def test_columns_of_any_other_type_keep_their_values(old, new):
    path = put_custom(
        old,
        "custom_news",
        ratio=pa.array([float("inf"), None], pa.float32()),
        amount=[Decimal("1.25"), None],
        nested=[{"a": [1, 2], "b": "x"}, None],
        pairs=pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        kind=pa.array(["a", None]).dictionary_encode(),
        day=pa.array([1, 2], pa.date32()),
        nothing=[None, None],
    )
    migrate(old, new)
    rows = [{k: v for k, v in row.items() if k != "data_type"} for row in stored(new)]
    assert rows == pq.ParquetFile(old / path).read().to_pylist()


def test_coverage_files_take_the_name_and_schema_of_the_files_with_rows(old, new):
    copy_case(old, CYTHON / "custom_dataclass_acronym")
    table, directory = fixture_table(CYTHON / "custom_dataclass_acronym")
    put_bytes(old, f"{directory}/{LATER}")
    put_bytes(old, f"data/custom_vwap_signal/A.SIM/{LATER}")
    put(old, table.slice(0, 0), name=LATER, directory="data/custom_vwap_signal/B.SIM")

    migrate(old, new)

    assert directories(new) == [f"custom/VWAPSignal/{s}.SIM" for s in ("A", "B", "EURUSD")]
    assert len(list(new.rglob(LATER))) == 3
    assert len(in_nautilus("read_custom", new, "VWAPSignal")) == 2
    assert verify(old, new).source_files == 4


@pytest.mark.parametrize("writer", [CYTHON, PYO3])
def test_nautilus_can_add_to_migrated_data_and_consolidate_it(writer, old, new):
    dropped = {"blob": None} if writer == CYTHON else {}
    put_changed(old, writer / "custom_dataclass", **dropped)
    migrate(old, new)
    times = in_nautilus("append_and_consolidate", new, "NewsScore", "EUR/USD.SIM", START + 999)
    assert times == [START + 123, START + 124, START + 999]


def test_bytes_are_kept_and_reported(new):
    (detail,) = counted(migrate(CYTHON / "custom_dataclass", new), Altered.OPAQUE)
    assert "leave blob out" in detail
    assert stored(new)[0]["blob"] == b"\x00\xff"


def test_text_prices_are_labelled_by_their_digits(old, new):
    put_changed(old, PYO3 / "custom_hyperliquid_public_trade", price=['"1.5"', '"1.250"'])
    report = migrate(old, new)
    assert (labels(new)["price_precision"], labels(new)["size_precision"]) == ("3", "5")
    assert counted(report, Altered.RELABELLED) == {"price precision 1 to 3": 2}
    rows = in_nautilus("read_custom", new, "HyperliquidPublicTrade")
    assert [row["price"] for row in rows] == ["1.500", "1.250"]


def test_only_an_adapters_prices_and_sizes_are_snapped(old, new):
    noisy = int(42000.57 * 1e16).to_bytes(16, "little")
    put_changed(old, CYTHON / "custom_binance_bar", high=[noisy], quote_volume=["0.123456789"])
    report = migrate(old, new)
    (bar,) = stored(new)
    assert (bar["high"], bar["quote_volume"]) == (Decimal("42000.57"), Decimal("0.123456789"))
    assert labels(new)["price_precision"] == "2"
    assert counted(report, Altered.SNAPPED) == {"high, at precision 2": 1}


@pytest.mark.parametrize(
    "text", ["34028236692093846346337.4607431768211457", f"{2**128 + 1}e-16", "1e30"]
)
def test_text_with_too_many_digits_fails_instead_of_wrapping_round(old, new, text):
    put_changed(old, CYTHON / "custom_binance_bar", quote_volume=["1.5", text])
    with pytest.raises(JobFailedError, match=r"quote_volume, row 1.*22 digits"):
        migrate(old, new)


def test_a_64_bit_databento_file_converts(old, new):
    price, undefined = (190_100_000_000).to_bytes(8, "little"), b"\xff" * 8
    put_changed(
        old,
        CYTHON / "custom_databento_statistics",
        price=pa.array([price] * 20, pa.binary(8)),
        quantity=pa.array([undefined] * 20, pa.binary(8)),
        stat_type=list(range(1, 21)),
    )
    migrate(old, new)
    rows = in_nautilus("read_custom", new, "DatabentoStatistics")
    assert {(row["price"], row["quantity"]) for row in rows} == {("190.10", None)}
    assert len({row["stat_type"] for row in rows}) == 20


@pytest.mark.parametrize("scale", [9, 16])
def test_the_scale_of_betfair_raws_follows_from_the_odds(scale, old, new):
    unit = 10 ** (scale - 2)
    raws = {"price": [101 * unit, 90_000 * unit, 0], "size": [unit, 150_000 * unit, 0]}
    put_changed(old, CYTHON / "custom_betfair_bsp_delta", **raws)
    migrate(old, new)
    assert [(row["price"], row["size"]) for row in stored(new)] == [
        (Decimal("1.01"), Decimal("0.01")),
        (900, 1500),
        (0, 0),
    ]


def test_a_betfair_size_of_unknown_scale_fails(old, new):
    put_changed(old, CYTHON / "custom_betfair_bsp_delta", price=[0])
    with pytest.raises(JobFailedError, match="nothing shows its scale"):
        migrate(old, new)
