"""Any report as a Markdown artifact of its flow run."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from textwrap import indent

import httpx
from prefect.artifacts import create_markdown_artifact

from drydock.catalog.engine.report import Report, Section
from drydock.tasks.failures import for_server

MAX_ROWS = 200
ROWS_IN_A_PART = 2000
_JSON = "this run's JSON artifact"
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def publish_report(report: Report, reword: Callable[[str], str] = str) -> None:
    try:
        for key, title, markdown in artifacts_of(report, reword):
            create_markdown_artifact(markdown, key=key, description=_text(title))
    except httpx.HTTPError as error:  # The job is done, whatever becomes of its record.
        report.notices.append(f"This report did not reach the dashboard ({type(error).__name__}).")


def artifacts_of(
    report: Report, reword: Callable[[str], str] = str
) -> Iterator[tuple[str, str, str]]:
    """The key, title and Markdown of the report, and then of all that it leaves out."""
    key, markdown = _key(report.job, "report"), as_markdown(report, reword)
    yield key, report.heading(), markdown
    for section in _sections(report):
        if (rows := len(section.rows)) > MAX_ROWS:
            for part, first in enumerate(range(0, rows, ROWS_IN_A_PART), start=1):
                last = min(first + ROWS_IN_A_PART, rows)
                title = f"{section.title}, rows {first + 1:,} to {last:,}"
                lines = _table(section._replace(title=title), slice(first, last), reword)
                yield f"{_parts_key(report, section)}-{part}", title, "\n".join(lines)
    if _text(_JSON) in markdown:
        text = for_server(json.dumps(report.to_dict(), indent=2))
        yield f"{key}-json", f"{report.heading()}, as JSON", indent(text, " " * 4)


def as_markdown(report: Report, reword: Callable[[str], str] = str) -> str:
    def reworded(text: str) -> str:
        return reword(text).replace("--json", _JSON)

    blocks = [f"# {_text(report.heading())}"]
    for section in _sections(report):
        blocks.append("\n".join(_table(section, slice(MAX_ROWS), reworded)))
        if (more := len(section.rows) - MAX_ROWS) > 0:
            blocks.append(
                f"{more:,} more rows are not shown. The whole table is in this run's artifacts, "
                f"from {_parts_key(report, section)}-1 on."
            )
    return "\n\n".join(blocks)


def _sections(report: Report) -> list[Section]:
    failures = [(failure.path, failure.message) for failure in report.failures]
    sections = [
        Section("Failures", ["Path", "Cause and next step"], failures),
        Section("Summary", ["Figure", "Value"], list(report.figures().items())),
        Section("Notices", ["Notice"], [[notice] for notice in report.notices]),
        *report.sections(),
    ]
    return [section for section in sections if section.rows]


def _key(*words: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", " ".join(words).lower()))


def _parts_key(report: Report, section: Section) -> str:
    return _key(report.job, section.title.partition("(")[0])


def _table(section: Section, shown: slice, reword: Callable[[str], str]) -> Iterator[str]:
    yield f"## {_text(reword(section.title))}\n"
    yield _row(section.columns)
    yield "|" + " --- |" * len(section.columns)
    for row in section.rows[shown]:
        yield _row(reword(cell) if isinstance(cell, str) else cell for cell in row)


def _row(cells: Iterable[str | int]) -> str:
    texts = (f"{cell:,}" if isinstance(cell, int) else _text(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def _text(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    one_line = for_server(text).replace("\n", " ")
    return _PUNCTUATION.sub(r"\\\g<0>", one_line)
