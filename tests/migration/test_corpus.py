"""Every catalog in the corpus, migrated and then read by Nautilus 2.x."""

import json
from fnmatch import fnmatchcase
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import FAMILIES, Kind, custom_family
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.legacy.alterations import Altered
from support.corpus import CORPUS, TEST_DATA, snapshot
from support.expected import decoded_differences, differences, load_expected
from support.isolation import isolated
from support.tables import put_bytes

LEGACY = CORPUS / "legacy"
CASES = sorted(p.parent.relative_to(LEGACY).as_posix() for p in LEGACY.glob("*/*/expected.json"))
QUICK = ("1.231.0-cython/[acp]*", "*/order_[fi]*", "*-pyo3/c*", "*-pyo3/quotes_con*", "derived-*")

NO_SUCCESSOR = ("*/component_state_changed", "*/trading_state_changed", "*/shutdown_system")
# What the refusal says, and the options with which the case then migrates, if any do.
REFUSED = {
    "*/bars_odd_step": ("cannot read the 7-MINUTE step.*--exclude", None),
    "*/coverage_narrow_name": ("outside the interval.*--widen-coverage", {"widen_coverage": True}),
    "1.231.0-pyo3/closes*": (
        "neither its metadata nor its path.*--identity",
        {"identities": {"instrument_closes": "BRK/B.XNYS"}},
    ),
    "1.221.0-pyo3/quotes_consolidated": (
        "may have lost a /.*--identity",
        {"identities": {"EURUSD.SIM": "EUR/USD.SIM"}},
    ),
}


def hourly_bars(expected):
    return json.loads(json.dumps(expected).replace("-60-MINUTE-", "-1-HOUR-"))


def latest_expiry(expected):
    return json.loads(json.dumps(expected).replace(str(2**64 - 1), str(LAST_INSTANT)))


def widened_name(expected):
    (file,), (group,) = expected["files"], expected["groups"]
    file["interval"][0] = group["rows"][0]["ts_init"]
    return expected


# The change that the report must give, and what it makes of the expected rows.
CHANGED = {
    "*/bars_60_minute": (Altered.RENAMED, hourly_bars),
    "*/instrument_far_expiry": (Altered.CLAMPED, latest_expiry),
    "*/coverage_narrow_name": (Altered.WIDENED, widened_name),
}


def pinned(table, case):
    return next((table[glob] for glob in table if fnmatchcase(case, glob)), None)


def among(globs, case):
    return any(fnmatchcase(case, glob) for glob in globs)


def marked(case):
    return pytest.param(case, marks=() if among(QUICK, case) else pytest.mark.slow)


@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_a_case_reads_back_equal_or_as_pinned(case, new, tmp_path):
    source, expected = LEGACY / case, load_expected(LEGACY / case)
    before, options = snapshot(source), {}
    if among(NO_SUCCESSOR, case):
        with pytest.raises(RefusedError, match="nothing that can be migrated") as refusal:
            migrate(source, new)
        reasons = {file.path: file.reason for file in refusal.value.report.unmigrated}
        assert all("2.x catalogs have no" in reasons[file["path"]] for file in expected["files"])
        options = None
    elif pin := pinned(REFUSED, case):
        cause, options = pin
        with pytest.raises(RefusedError, match=cause):
            migrate(source, new)
    assert not new.exists()

    if options is not None:
        report = migrate(source, new, **options)
        if change := pinned(CHANGED, case):
            assert change[0] in {alteration.what for alteration in report.alterations}
            expected = change[1](expected)
        assert [file.path for file in report.unmigrated] == ["expected.json"]
        assert read_back(new, expected, tmp_path) == []
        assert verify(source, new).source_rows == sum(file["rows"] for file in expected["files"])
        assert_current_schemas(new)
    assert snapshot(source) == before


def read_back(root, expected, scratch):
    families = [FAMILIES.get(group["type"]) for group in expected["groups"]]
    if all(family and family.kind is Kind.RECORD for family in families):
        return isolated(decoded_differences, root, expected, scratch / "decoded")
    return isolated(differences, root, expected)


@cache
def observed_families():
    return json.loads((TEST_DATA / "current-schemas.json").read_text("utf-8"))["families"]


def assert_current_schemas(root):
    for path in (root / "data").rglob("*.parquet"):
        if not path.stat().st_size:
            continue
        schema = pq.read_schema(path)
        name = schema.metadata[b"type_name"].decode()
        if name not in FAMILIES:
            name = custom_family(name).directory
            if name not in observed_families() or name == "custom/NewsScore":
                continue  # A user's own class.
        observed = observed_families()[name]
        assert list(map(described, schema)) == [
            (field["name"], field["type"], field["nullable"], "metadata" in field)
            for field in observed["fields"]
        ]
        keys = observed.get("schema_metadata") or observed["schema_metadata_keys"]
        assert {key.decode() for key in schema.metadata} == set(keys)


def described(field):
    is_json = field.type == pa.json_()
    return field.name, "string" if is_json else str(field.type), field.nullable, is_json


def test_the_pinned_cases_are_few():
    exceptions = [case for case in CASES if among([*NO_SUCCESSOR, *REFUSED, *CHANGED], case)]
    assert len(CASES) > 200
    assert len(exceptions) / len(CASES) <= 33 / 458


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["1.231.0-cython", "1.231.0-pyo3"])
def test_all_the_families_of_a_release_migrate_in_one_run(writer, old, new):
    merged, taken = [], set()
    for case in sorted(CASES, key=len):
        if case.startswith(writer) and not among([*REFUSED, *CHANGED], case):
            expected = load_expected(LEGACY / case)
            types = {group["type"] for group in expected["groups"]}
            if types.isdisjoint(taken):
                taken |= types
                for path in (file["path"] for file in expected["files"]):
                    unique = path.replace(".parquet", f"_{len(taken):016x}.parquet")
                    put_bytes(old, unique, (LEGACY / case / path).read_bytes())
                merged += [] if among(NO_SUCCESSOR, case) else [expected]
    assert len(merged) > 50

    report = migrate(old, new)

    assert report.migrated_files == sum(len(expected["files"]) for expected in merged)
    assert all("2.x catalogs have no" in file.reason for file in report.unmigrated)
    assert verify(old, new).source_files == report.migrated_files
    for expected in merged:
        assert isolated(differences, new, expected) == [], expected["case"]


def test_a_current_catalog_passes_through_unchanged(new):
    source = CORPUS / "current"
    report = migrate(source, new)

    assert (report.migrated_files, report.transcoded_rows, report.alterations) == (63, 0, [])
    for before in source.rglob("*.parquet"):
        (after,) = (new / before.parent.relative_to(source)).glob("*.parquet")
        assert before.name.startswith(after.stem)
        assert pq.read_schema(after).equals(pq.read_schema(before))
        assert pq.read_schema(after).metadata == pq.read_schema(before).metadata
        assert pq.ParquetFile(after).read().equals(pq.ParquetFile(before).read())
