"""The examples in the docs run, and the docs point only at what exists."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
import typer.main

from drydock.catalog import Catalog, migrate
from drydock.catalog.sample.unpack import unpack_sample
from drydock.cli.main import app
from support.command import drydock

ROOT = Path(__file__).parents[1]
SHELL = (">", "|", "&", "&&")
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, languages, heading=None):
    text = page.read_text("utf-8")
    if heading:
        text = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return re.findall(rf"^```(?:{languages})\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def commands(page, heading=None):
    lines = "".join(blocks(page, "sh|bash|console", heading)).replace("\\\n", " ").splitlines()
    lines = (line.removeprefix("$ ") for line in lines)
    calls = (shlex.split(line, comments=True) for line in lines if line.startswith("drydock "))
    return [list(takewhile(lambda word: word not in SHELL, words[1:])) for words in calls]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def pages_with(find):
    return pytest.mark.parametrize("page", [*filter(find, PAGES)], ids=lambda page: page.name)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    migrate(*unpack_sample(folder))
    return folder


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, sample, tmp_path):
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True)
    program = "\n".join(blocks(page, "python"))
    if "nautilus_trader" in program:
        pytest.importorskip("nautilus_trader")
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pages_with(commands)
def test_commands_in_examples_exist_and_take_their_options(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        if "--help" not in words:
            command.make_context("drydock", words)


@pages_with(bool)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.slow
def test_the_readmes_tour_works_word_for_word(tmp_path):
    tour = commands(ROOT / "README.md", "A tour")
    for words in tour:
        drydock(*words, cwd=tmp_path)
    assert Catalog(tmp_path / "tour" / "catalog").query("quotes").num_rows == 7 * 360
    assert Catalog(tmp_path / "tour" / "stocks").query("bars").num_rows == 4
