"""Any report as a Markdown artifact of its flow run."""

import re
from collections.abc import Iterable, Iterator

import httpx
from prefect.artifacts import create_markdown_artifact

from drydock.catalog.engine.report import Report, Section
from drydock.tasks.failures import for_server

MAX_ROWS = 200
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def publish_report(report: Report) -> None:
    key = re.sub(r"[^a-z0-9]+", "-", report.job.lower()) + "-report"
    try:
        create_markdown_artifact(as_markdown(report), key=key, description=_text(report.title()))
    except httpx.HTTPError as error:  # The job is done, whatever becomes of its record.
        report.notices.append(f"This report did not reach the dashboard ({type(error).__name__}).")


def as_markdown(report: Report) -> str:
    sections = [
        Section("Failures", ["Path", "Cause and next step"], _failure_rows(report)),
        Section("Summary", ["Figure", "Value"], list(report.figures().items())),
        Section("Notices", ["Notice"], [[notice] for notice in report.notices]),
        *report.sections(),
    ]
    tables = ("\n".join(_table(section)) for section in sections if section.rows)
    return "\n\n".join([f"# {_text(report.title())}", *tables])


def _failure_rows(report: Report) -> list[tuple[str, str]]:
    return [(failure.path, failure.message) for failure in report.failures]


def _table(section: Section) -> Iterator[str]:
    yield f"## {_text(section.title)}\n"
    yield _row(section.columns)
    yield "|" + " --- |" * len(section.columns)
    yield from map(_row, section.rows[:MAX_ROWS])
    if (more := len(section.rows) - MAX_ROWS) > 0:
        yield f"\n{more:,} more rows are not shown. The command's `--json` output has them all."


def _row(cells: Iterable[str | int]) -> str:
    texts = (f"{cell:,}" if isinstance(cell, int) else _text(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def _text(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    one_line = for_server(text).replace("\n", " ")
    return _PUNCTUATION.sub(r"\\\g<0>", one_line)
