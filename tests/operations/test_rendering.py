"""Reports and errors as the terminal and the dashboard show them."""

import json
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
import typer
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from drydock.catalog.engine.report import Failure, Report, Section
from drydock.cli.main import Commands, app
from drydock.cli.options import AsJson, Options, Yes, parse_options
from drydock.cli.output import confirm, show
from drydock.cli.progress import ProgressBar
from drydock.flows.artifacts import MAX_ROWS, as_markdown

ODD_NAME = r"a|b `c` <img src=x> [d](e) *f* _g_ &amp; \| [bold]h[/bold]"


@dataclass(kw_only=True)
class Listing(Report):
    job = "list"
    names: list[str] = field(default_factory=list)

    def figures(self):
        return {"Rows": 1234567}

    def sections(self):
        return [Section("Files", ["Name", "Rows"], [[name, 1000] for name in self.names])]


sample = typer.Typer(cls=Commands)


@sample.command()
def job(outcome: str, option: Options = None, as_json: AsJson = False):
    parse_options(option)
    report = Listing(catalog="new", names=[ODD_NAME, "x\x1b[2J\ny"])
    if outcome == "bug":
        raise KeyError("https://me:hunter2@example.invalid")
    if outcome != "done":
        report.failures.append(Failure("f.parquet", "Truncated. Restore it."))
    if outcome == "refused":
        raise report.refusal()
    show(report.checked(), as_json)


@sample.command()
def ask(yes: Yes = False):
    if not yes:
        confirm("Delete it?")
    print("deleted")


def run(*arguments):
    return CliRunner().invoke(sample, arguments)


@pytest.mark.parametrize(("outcome", "code"), [("done", 0), ("failed", 1), ("refused", 2)])
def test_each_outcome_has_its_exit_code_and_prints_its_report(outcome, code):
    as_text, as_json = run("job", outcome), run("job", outcome, "--json")

    assert as_text.exit_code == as_json.exit_code == code
    assert "Rows  1,234,567" in as_text.stdout
    assert json.loads(as_json.stdout)["names"][0] == ODD_NAME
    assert ("f.parquet: Truncated. Restore it." in as_json.stderr) == bool(code)


def test_names_are_neither_markup_nor_terminal_control():
    output = run("job", "done").stdout

    assert ODD_NAME in output
    assert r"x\x1b[2J\ny" in output


def test_a_fault_of_ours_shows_its_traceback_without_secrets():
    result = run("job", "bug")

    assert result.exit_code == 1
    assert "Traceback" in result.stderr
    assert "KeyError: 'https://***@example.invalid'" in result.stderr


def test_a_malformed_option_is_refused_without_being_repeated():
    result = run("job", "done", "--option", "region=a", "--option", "hunter2")

    assert result.exit_code == 2
    assert "option 2 is not of the form KEY=VALUE" in result.stderr
    assert "hunter2" not in result.output
    assert parse_options(["sas_token=a=b", "empty="]) == {"sas_token": "a=b", "empty": ""}


def test_without_a_terminal_only_yes_confirms():
    assert (run("ask").exit_code, run("ask").stdout) == (2, "")
    assert run("ask", "--yes").stdout == "deleted\n"


def test_names_stay_text_in_the_artifact():
    report = Listing(catalog=ODD_NAME, names=[ODD_NAME], failures=[Failure(ODD_NAME, "a\n# b")])

    tokens = MarkdownIt().enable("table").parse(as_markdown(report))

    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inlines]
    assert texts.count(ODD_NAME) == 2
    assert {f"list {ODD_NAME}", "a # b"} <= set(texts)


def test_the_artifact_caps_long_tables_and_says_so():
    markdown = as_markdown(Listing(catalog="new", names=["name"] * (MAX_ROWS + 7)))

    assert markdown.count("| name |") == MAX_ROWS
    assert "7 more rows are not shown" in markdown


def test_progress_gives_a_rate_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr("drydock.cli.progress.SECONDS_BETWEEN_LOG_LINES", -1)
    bar = ProgressBar()
    bar.expect(4000, "rows")
    bar.advance(1000)

    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("1,000 of 4,000 rows, ")
    assert output.err.endswith(" left\n")


def test_version():
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith("drydock 0.")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "drydock.cli.main", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"prefect", "pyarrow", "numpy", "pydantic", "rich.console"}
