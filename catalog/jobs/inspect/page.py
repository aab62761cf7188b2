"""An inventory as one HTML page that needs no network."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import groupby

from drydock.catalog.engine.report import Section, format_size
from drydock.catalog.formats.instants import DAY, MINUTE, UNITS, format_instant
from drydock.catalog.formats.intervals import Interval, hull, union
from drydock.catalog.jobs.inspect.inventory import Inventory, Series, to_second

WIDTH = 1000
"""A timeline's cells. Marks that share one are drawn once, which bounds the page's size."""

MARK_CELLS = 3
TICKS = 5
LONGEST_LISTED = 8
SCRIPT = """
const search = document.querySelector("#search"), marked = document.querySelector("#marked");
const rows = [...document.querySelectorAll("details")];
function filter() {
  const text = search.value.trim().toLowerCase();
  for (const row of rows) {
    const name = row.dataset.name.toLowerCase();
    row.hidden = !name.includes(text) || !row.classList.contains(marked.value);
  }
  for (const type of document.querySelectorAll("section.type")) {
    type.hidden = !type.querySelector("details:not([hidden])");
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#count").textContent = `${shown} of ${rows.length} shown`;
}
search.oninput = marked.onchange = filter;
filter();
"""
CONTROLS = """
<div class="controls">
<input id="search" type="search" placeholder="Filter by type or identifier" aria-label="Filter">
<select id="marked" aria-label="Show"><option value="series">All</option>
<option value="gapped">With gaps</option><option value="overlapped">With overlaps</option></select>
<output id="count"></output>
<span class="key"><i class="covered"></i>Covered <i class="gap"></i>Gap
<i class="gap brief"></i>Gap too short to draw <i class="overlap"></i>Overlap</span>
</div>"""


def render_page(inventory: Inventory, more: Sequence[Section] = ()) -> str:
    """`more` are further tables, shown above the timelines."""
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    figures = (
        f"<div><dt>{label}</dt><dd>{_text(value)}</dd></div>"
        for label, value in inventory.figures().items()
    )
    unread = [[failure.path, failure.message] for failure in inventory.failures]
    tables = [Section("Files that could not be read", ["File", "Cause"], unread), *more]
    by_type = groupby(sorted(inventory.series, key=lambda s: s.type), key=lambda s: s.type)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(inventory.catalog)} - Drydock</title><style>{style}</style></head>",
            f"<body><h1>{escape(inventory.catalog)}</h1><dl>{''.join(figures)}</dl>",
            *(_table(section) for section in tables if section.rows),
            CONTROLS,
            *(_type(name, list(series)) for name, series in by_type),
            f"<script>{SCRIPT}</script></body></html>\n",
        ]
    )


def _type(name: str, series: Sequence[Series]) -> str:
    """Each type has its own axis: an instrument defined in 1970 must not flatten the quotes."""
    covered = [span for each in series for span in each.covered[:1] + each.covered[-1:]]
    axis = hull(covered) if covered else None
    ticks = "".join(f"<span><b>{label}</b></span>" for label in _ticks(axis)) if axis else ""
    return (
        f'<section class="type"><h2>{escape(name)}</h2><div class="heading"><span>Identifier</span>'
        f'<span class="axis">{ticks}</span><span>Files</span><span>Rows</span><span>Gaps</span>'
        f"<span>Overlaps</span></div>{''.join(_series(each, axis) for each in series)}</section>"
    )


def _ticks(axis: Interval) -> Iterator[str]:
    length = _length(axis)
    shown = 10 if length > 30 * DAY else 16 if length > 30 * MINUTE else 19
    instants = (axis.start + length * tick // (TICKS - 1) for tick in range(TICKS))
    labels = [format_instant(instant)[:shown].replace("T", "<br>") for instant in instants]
    yield from labels if len(set(labels)) == TICKS else dict.fromkeys([labels[0], labels[-1]])


def _series(series: Series, axis: Interval | None) -> str:
    name = escape(series.identifier or "(no identifier)")
    classes = ["series", "gapped" * bool(series.gaps), "overlapped" * bool(series.overlaps)]
    counts = (series.files, series.rows, len(series.gaps), len(series.overlaps))
    facts = [format_size(series.bytes)]
    if series.first is not None:
        facts.append(f"rows from {to_second(series.first)} to {to_second(series.last)}")
    if series.precisions:
        facts.append(f"precision {', '.join(series.precisions)}")
    return (
        f'<details class="{" ".join(filter(None, classes))}" '
        f'data-name="{escape(series.type)} {name}"><summary><span>{name}</span>'
        f"{_timeline(series, axis) if axis else '<span></span>'}"
        f"{''.join(f'<span>{count:,}</span>' for count in counts)}</summary>"
        f"<p>{escape('; '.join(facts))}</p>"
        f"{_longest('gap', series.gaps)}{_longest('overlap', series.overlaps)}</details>"
    )


def _timeline(series: Series, axis: Interval) -> str:
    length = axis.end - axis.start + 1

    def path(kind: str, spans: Iterable[Interval], least: int, top: int, height: int) -> str:
        cells = []
        for span in spans:
            first = min((span.start - axis.start) * WIDTH // length, WIDTH - least)
            last = (span.end + 1 - axis.start) * WIDTH // length - 1
            cells.append(Interval(first, max(last, first + least - 1)))
        drawn = "".join(f"M{a} {top}H{b + 1}v{height}H{a}" for a, b in union(cells))
        return f'<path class="{kind}" d="{drawn}"/>' if drawn else ""

    long = [gap for gap in series.gaps if _length(gap) * WIDTH >= length]
    brief = [gap for gap in series.gaps if _length(gap) * WIDTH < length]
    label = f"{len(series.gaps):,} gaps, {len(series.overlaps):,} overlaps"
    return (
        f'<svg viewBox="0 0 {WIDTH} 18" preserveAspectRatio="none" role="img" aria-label="{label}">'
        + path("covered", [hull(series.covered)] if series.covered else [], MARK_CELLS, 2, 12)
        + path("gap", long, 1, 2, 12)
        + path("gap brief", brief, 2, 14, 4)
        + path("overlap", series.overlaps, MARK_CELLS, 0, 16)
        + "</svg>"
    )


def _longest(kind: str, spans: Sequence[Interval]) -> str:
    listed = sorted(sorted(spans, key=_length, reverse=True)[:LONGEST_LISTED])
    items = [f"<li>{kind.title()} of {_roughly(_length(span))}: {span}</li>" for span in listed]
    if rest := len(spans) - len(listed):
        items.append(f"<li>and {rest:,} more, none longer; inspect --json lists every {kind}</li>")
    return f"<ul>{''.join(items)}</ul>" if items else ""


def _length(span: Interval) -> int:
    return span.end - span.start + 1


def _roughly(nanoseconds: int) -> str:
    unit = next(unit for unit, length in UNITS.items() if length <= nanoseconds and unit != "w")
    amount = f"{nanoseconds / UNITS[unit]:,.1f}".removesuffix(".0")
    return f"{amount} {'min' if unit == 'm' else unit}"


def _table(section: Section) -> str:
    head = "".join(f"<th>{escape(column)}</th>" for column in section.columns)
    rows = ("".join(f"<td>{_text(cell)}</td>" for cell in row) for row in section.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<h2>{escape(section.title)}</h2><table><tr>{head}</tr>{body}</table>"


def _text(value: str | int) -> str:
    return f"{value:,}" if isinstance(value, int) else escape(value)
