import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.columns import JSON
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.identifiers import BarType, directory_name
from drydock.catalog.formats.instants import (
    DAY,
    RUN_TOGETHER_DATE,
    format_instant,
    parse_duration,
    parse_instant,
    wrong_unit,
)
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, missing
from support.corpus import TEST_DATA
from support.tables import START

instants = st.integers(0, 2**63 - 1)
small_intervals = st.lists(st.integers(0, 30), min_size=2, max_size=2).map(
    lambda b: Interval(*sorted(b))
)


def test_declared_schemas_are_those_observed_from_nautilus():
    observed = json.loads((TEST_DATA / "current-schemas.json").read_text("utf-8"))
    built_in = {name: f for name, f in observed["families"].items() if "/" not in name}
    assert built_in.keys() == FAMILIES.keys()
    for name, family in FAMILIES.items():
        declared = [
            (f.name, str(pa.string() if f.type == JSON else f.type), f.nullable, f.type == JSON)
            for f in family.columns
        ]
        fields = built_in[name]["fields"]
        assert declared == [(f["name"], f["type"], f["nullable"], "metadata" in f) for f in fields]
        assert family.directory == built_in[name]["directory"]
    assert observed["currency_precisions"] == CURRENCY_PRECISIONS


@pytest.mark.parametrize(
    ("identifier", "name"),
    [
        ("EUR/USD.SIM", "EURUSD.SIM"),
        ("^GSPC.INDEX", "_GSPC.INDEX"),
        ("A[1]~é %.X", "A%5B1%5D%7E%C3%A9 %25.X"),
        ("../../x.Y", "....x.Y"),
        ("a!$&'()+,:;=@.X", "a!$&'()+,:;=@.X"),
    ],
)
def test_directory_names(identifier, name):
    assert directory_name(identifier) == name


@pytest.mark.parametrize("identifier", ["", "../", "/./", "a\\b.X"])
def test_an_identifier_that_could_leave_its_directory_is_refused(identifier):
    with pytest.raises(DataError):
        directory_name(identifier)


@pytest.mark.parametrize(
    ("step", "spelling"),
    [
        ("60-MINUTE", "1-HOUR"),
        ("1440-MINUTE", "1-DAY"),
        ("120000-MILLISECOND", "2-MINUTE"),
        ("48-HOUR", "2-DAY"),
        ("24-MONTH", "2-YEAR"),
        ("7-TICK", "7-TICK"),
        *((step, None) for step in ("7-MINUTE", "90-MINUTE", "300-MINUTE", "5-MONTH", "0-TICK")),
    ],
)
def test_bar_steps_are_respelled_only_when_exactly_equal(step, spelling):
    bar_type = BarType.parse(f"A-1.B-{step}-LAST-EXTERNAL")
    if spelling:
        assert str(bar_type.respelled()) == f"A-1.B-{spelling}-LAST-EXTERNAL"
    else:
        with pytest.raises(DataError):
            bar_type.respelled()


@given(instants, instants)
def test_names_and_instants_keep_every_nanosecond(one, other):
    coverage = Interval(*sorted((one, other)))
    assert coverage_of(file_name(coverage)) == coverage_of(file_name(coverage, "ab")) == coverage
    assert parse_instant(format_instant(one)) == one
    if not (RUN_TOGETHER_DATE.fullmatch(str(one)) or wrong_unit(one)):
        assert parse_instant(str(one)) == one


def test_bounds():
    assert Interval.between("2024-01-01", "2024-01-01") == (START, START + DAY - 1)
    assert parse_instant("2024-01-01T01:00:00.000000001+01:00") == START + 1
    assert parse_duration("1h30m") == 5400 * 10**9


def test_digits_that_spell_a_date_are_nanoseconds_only_as_a_number():
    with pytest.raises(RefusedError, match=r"Give 2024-01-02, or 1970-01-01T00:00:00.020240102Z"):
        parse_instant("20240102")
    assert (parse_instant(20240102), parse_instant("20000000")) == (20240102, 20000000)


@pytest.mark.parametrize("text", ["01/02/2024", "2024-02-30", "1969-12-31", "-1", "1.5e18", 1.5e18])
def test_what_is_not_clearly_an_instant_is_refused(text):
    with pytest.raises(RefusedError):
        parse_instant(text)


@given(small_intervals, st.lists(small_intervals, max_size=5))
def test_missing_intervals_are_the_uncovered_instants(wanted, covered):
    def points(intervals):
        return {point for start, end in intervals for point in range(start, end + 1)}

    assert points(missing(wanted, covered)) == points([wanted]) - points(covered)
