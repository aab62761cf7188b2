import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer.main
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from drydock.catalog import Catalog
from drydock.catalog.dataset.selection import families_in
from drydock.catalog.formats.columns import DECIMAL
from drydock.catalog.query import export
from drydock.cli.main import app
from support.corpus import CORPUS
from support.prefect_history import stored
from support.tables import START, hourly, put, put_bytes, quotes, rows_of, trades


def drydock(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def exported(write, **columns):
    table, sink = pa.table(columns), io.BytesIO()
    write(table.schema, table.to_batches(2), sink)
    return sink.getvalue().decode()


def test_a_table_is_exact_and_says_when_it_is_cut(tmp_path):
    put(tmp_path, quotes(range(START + 1, START + 31), bid_price=["1.1"] * 30))
    result = drydock("query", tmp_path, "quotes")
    lines = result.stdout.splitlines()
    assert (len(lines), lines[1].split()[0]) == (21, "1.10000")
    assert "2024-01-01T00:00:00.000000001Z" in lines[1]
    assert "follow the first 20" in result.stderr
    assert len(drydock("query", tmp_path, "quotes", "--format", "csv").stdout.splitlines()) == 31


def test_every_family_exports_in_every_format(tmp_path):
    current = Catalog(CORPUS / "current")
    for family in families_in(current.store):
        table = current.query(family.directory)
        sinks = {write: io.BytesIO() for write in (export.write_csv, export.write_json)}
        for write, sink in sinks.items():
            write(table.schema, table.to_batches(), sink)
        as_csv, as_json = (sink.getvalue().decode() for sink in sinks.values())
        for rows in (list(csv.DictReader(io.StringIO(as_csv))), json.loads(as_json)):
            assert [list(row) for row in rows] == [table.column_names] * table.num_rows


def test_exports_can_be_written_back_unchanged(tmp_path):
    root, table = tmp_path / "catalog", trades([START + 1, START + 2], price=["-0.00001", "0"])
    put(root, table)
    for name in ("out.parquet", "out.json", "out.CSV"):
        assert drydock("query", root, "trades", "-o", tmp_path / name).exit_code == 0
    for number, data in enumerate(
        [
            pq.read_table(tmp_path / "out.parquet"),
            json.loads((tmp_path / "out.json").read_text()),
            list(csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_text()))),
        ]
    ):
        copy = Catalog(tmp_path / str(number))
        copy.write_trade_ticks(data)
        assert rows_of(copy.query("trades")) == rows_of(Catalog(root).query("trades"))


@given(st.integers(-(10**27), 10**27))
def test_decimals_are_spelled_exactly_and_without_an_exponent(raw):
    value = Decimal(raw).scaleb(-16)
    [row] = json.loads(exported(export.write_json, price=pa.array([value], DECIMAL)))
    assert row["price"] == f"{value.normalize():f}"


@given(st.lists(st.none() | st.text(), max_size=5))
def test_any_text_survives_json(texts):
    rows = json.loads(exported(export.write_json, **{'"': pa.array(texts, pa.string())}))
    assert [row['"'] for row in rows] == texts


def test_json_holds_nested_values_and_floats_that_are_not_numbers():
    text = exported(
        export.write_json, a=[[1.5, None], None, [float("nan")]], b=[b"\xff", None, b""]
    )
    assert json.loads(text) == [
        {"a": [1.5, None], "b": "ff"},
        {"a": None, "b": None},
        {"a": ["nan"], "b": ""},
    ]


def test_csv_text_never_becomes_a_formula():
    live = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    inert = ["-0.0001", "a=b", 'x",=1', "line\n=1"]
    header, *rows = csv.reader(io.StringIO(exported(export.write_csv, **{"=name": live + inert})))
    assert header == ["'=name"]
    assert [row[0] for row in rows] == [f"'{text}" for text in live] + inert


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["query", "ROOT", "quotes", "--id", "NO.SIM"], "holds no quotes for 'NO.SIM'"),
        (["query", "ROOT", "quotes", "--where", "bid >"], "not a filter"),
        (["query", "ROOT", "quotes", "--start", "yesterday"], "not a time"),
        (["query", "ROOT", "quotes", "-o", "ROOT/data/quotes/x.parquet"], "among the catalog's"),
        (["query", "ROOT", "quotes", "-o", "ROOT/x.xlsx"], "--format"),
        (["inspect", "ROOT", "--html", "ROOT/data"], "among the catalog's"),
        (["inspect", "ROOT/absent"], "no catalog"),
        (["check", "ROOT/absent"], "no catalog"),
        (["check", "ROOT", "--type", "trades"], "holds no trades"),
    ],
)
def test_refusals_exit_2(tmp_path, words, message):
    hourly(tmp_path)
    result = drydock(*(word.replace("ROOT", str(tmp_path)) for word in words))
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_a_failed_export_leaves_the_old_file(tmp_path):
    hourly(tmp_path / "catalog")
    (tmp_path / "out.csv").write_text("old")
    words = ["--where", "cast(identifier as int) = 1", "-o", tmp_path / "out.csv"]
    assert drydock("query", tmp_path / "catalog", "quotes", *words).exit_code == 1
    assert [(path.name, path.read_text()) for path in tmp_path.glob("*.*")] == [("out.csv", "old")]


def test_a_damaged_file_fails_check_and_inspect_but_hides_nothing_else(tmp_path):
    root, page = tmp_path / "catalog", tmp_path / "page.html"
    torn = put_bytes(root, hourly(root)[1], b"torn")
    check = drydock("check", root, "--json")
    assert check.exit_code == 1
    assert [(f["path"], f["kind"]) for f in json.loads(check.stdout)["failures"]] == [
        (torn, "unreadable")
    ]
    inspect = drydock("inspect", root, "--json", "--html", page)
    assert (inspect.exit_code, json.loads(inspect.stdout)["series"][0]["rows"]) == (1, 8)
    assert torn in page.read_text("utf-8")


def test_the_commands_never_import_prefect(tmp_path):
    shutil.copytree(CORPUS / "current/data", tmp_path / "data")
    script = """
import sys
from drydock.cli.main import app
for words in (["check"], ["inspect"], ["query", "quotes"]):
    assert not app([words[0], sys.argv[1], *words[1:]], standalone_mode=False)
assert "prefect" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.slow
def test_the_check_flow_fails_only_on_a_damaged_catalog(tmp_path, drydock_home):
    hourly(tmp_path / "good")
    put(tmp_path / "bad", quotes([2, 1]))
    script = """
from drydock.catalog import DrydockError
from drydock.cli.running import flow_server
with flow_server():
    from drydock.flows.check import check_flow
    from drydock.tasks.steps import TaskSteps
    TaskSteps.scheduled = property(lambda _: True, lambda *_: None)
    assert check_flow("good", thresholds={"silence": "1h"}).rows == 12
    for files_read in (1, 0):
        try:
            check_flow("bad")
        except DrydockError as error:
            assert "drydock repair" in str(error) and error.report.files_read == files_read
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    states = stored(drydock_home, "select state_name, state_type from flow_run order by created")
    assert states == [("Completed", "COMPLETED"), ("Failed", "FAILED"), ("Unmended", "FAILED")]


def test_an_empty_table_shows_how_the_bounds_were_read(tmp_path):
    put(tmp_path, quotes([START]))
    result = drydock("query", tmp_path, "quotes", "--end", "2024")
    assert "No rows match" in result.stderr and "to 1970-01-01T00:00:00.000002024Z" in result.stderr


def test_a_terminal_shows_each_failure_once_and_a_log_repeats_it(tmp_path):
    path = put(tmp_path, quotes([START]), declare_order=False)
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "drydock.cli.main", "check", tmp_path]
    assert subprocess.run(command, stdout=terminal, stderr=terminal).returncode == 1
    os.close(terminal)
    shown = b""
    with io.FileIO(screen) as output, suppress(OSError):  # Linux ends with EIO.
        while more := output.read(4096):
            shown += more
    assert shown.decode().count(path) == 1 and "failed." in shown.decode()
    assert path in drydock("check", tmp_path).stderr


def test_the_help_lists_each_command_once_under_its_purpose_with_its_whole_summary():
    sections = drydock("--help").stdout.partition("Options:")[2].split("\n\n")[1:]
    listed = {it.partition(":\n")[0]: re.findall(r"^  (\S+)", it, re.MULTILINE) for it in sections}

    names = [name for group in listed.values() for name in group]
    assert sorted(names) == sorted(typer.main.get_group(app).commands)
    assert {"consolidate", "undo"} <= set(listed["Maintain a catalog"])
    assert {"snapshot", "fetch"} <= set(listed["Prepare a backtest"])
    assert "..." not in "".join(sections)
