"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from drydock.tasks.text import printable, printable_lines

if TYPE_CHECKING:
    from drydock.catalog.engine.report import Report, Section


def show(report: Report, as_json: bool = False) -> None:
    print(json.dumps(report.to_dict(), indent=2) if as_json else "\n".join(_lines(report)))


def tell(message: str) -> None:
    """Write a message, which may span lines, to standard error."""
    print(printable_lines(message), file=sys.stderr, flush=True)


def confirm(question: str) -> None:
    """Go on only with the operator's consent."""
    from drydock.catalog.errors import RefusedError

    if not sys.stdin.isatty():
        raise RefusedError(f"{question} There is no terminal to ask on: pass --yes to go ahead.")
    if not typer.confirm(printable(question), err=True):
        raise RefusedError("Nothing was changed.")


def table(rows: Sequence[Sequence[str | int]], columns: Sequence[str] = ()) -> Iterator[str]:
    """Aligned lines. Nothing is cut or wrapped, so that paths and commands can be copied."""
    lines = [columns, *rows] if columns else rows
    texts = [[f"{c:,}" if isinstance(c, int) else printable(c) for c in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    numeric = [all(isinstance(row[i], int) for row in rows) for i in range(len(widths))]
    for line in texts:
        cells = zip(line, widths, numeric, strict=True)
        yield "  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip()


def _lines(report: Report) -> Iterator[str]:
    yield printable(report.heading())
    yield from (f"  {line}" for line in table(list(report.figures().items())))
    for section in report.sections():
        if section.rows:
            yield from _section(section)
    for title, entries in (("Notices", report.notices), ("Failures", report.failures)):
        if entries:
            yield f"\n{title}"
            yield from (f"  {printable(str(entry))}" for entry in entries)


def _section(section: Section) -> Iterator[str]:
    yield f"\n{printable(section.title)}"
    yield from (f"  {line}" for line in table(section.rows, section.columns))
