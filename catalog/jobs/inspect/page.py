"""An inventory as one HTML page that needs no network, with the worst of it at the top."""

from __future__ import annotations

import base64
import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files

from drydock.catalog.engine.findings import Finding
from drydock.catalog.engine.report import Section, format_size
from drydock.catalog.formats.intervals import ALL_TIME, Interval, union
from drydock.catalog.jobs.inspect.inventory import Inventory, Outage, Series
from drydock.catalog.jobs.inspect.markup import counted, folded, moment, roughly, table, text
from drydock.catalog.jobs.inspect.timeline import axis_of, ticks, timeline

WORST_SHOWN = 5
MOST_OUTAGES, MOST_FINDINGS = 20_000, 5_000
"""How many a page lists. Beyond that, the series that have most give way."""

SCRIPT = """
const search = document.querySelector("#search"), marked = document.querySelector("#marked");
const rows = [...document.querySelectorAll(".series")].map((row) => {
  const name = row.querySelector("bdi"), type = row.parentNode.firstChild.textContent;
  const visible = [...name.childNodes].map((node) => node.nodeValue ?? "").join("");
  return [row, `${type} ${name.textContent} ${type} ${visible}`.toLowerCase()];
});
function filter() {
  const text = search.value.trim().toLowerCase();
  for (const [row, name] of rows) {
    row.hidden = !name.includes(text) || !row.classList.contains(marked.value);
  }
  for (const type of document.querySelectorAll("section.type")) {
    type.hidden = !type.querySelector("details:not([hidden])");
  }
  const shown = rows.filter(([row]) => !row.hidden).length;
  document.querySelector("#count").textContent = `${shown} of ${rows.length}`;
}
search.oninput = marked.onchange = filter;
filter();
"""
CONTROLS = """
<p class="key"><span><i class="covered"></i>Covered, or market closed</span>
<span><i class="gap"></i>Outage</span> <span><i class="overlap"></i>Overlap</span>
<span><i class="fault"></i>Fault</span> <span><i class="doubt"></i>Doubt</span>
<span><i class="accepted"></i>Accepted</span></p>
<div class="controls">
<input id="search" type="search" placeholder="Filter by name" aria-label="Filter">
<select id="marked" aria-label="Show"><option value="series">All</option>
<option value="gapped">With outages</option><option value="overlapped">With overlaps</option>
<option value="faulty">With faults</option><option value="doubted">With doubts</option></select>
<output id="count"></output>
</div>"""


def render_page(inventory: Inventory, more: Sequence[Section] = ()) -> str:
    """`more` are further tables, folded above the timelines."""
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    figures = (
        f"<div><dt>{label}</dt><dd>{text(value)}</dd></div>"
        for label, value in inventory.figures().items()
    )
    unread = [[failure.path, failure.message] for failure in inventory.failures]
    ranked = sorted(inventory.series, key=_badness, reverse=True)
    by_type = defaultdict(list)
    for series in ranked:
        by_type[series.type].append(series)
    most = (
        _share([len(it.outages) for it in ranked], MOST_OUTAGES),
        _share([len(it.findings) for it in ranked], MOST_FINDINGS),
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{text(inventory.catalog, '[{}]')} - Drydock</title>",
            f"<style>{style}</style></head><body><h1>{text(inventory.catalog)}</h1>",
            _bounded(inventory.bounds),
            _worst(ranked),
            f"<dl>{''.join(figures)}</dl>",
            *(f'<p class="note">{note}</p>' for note in _notes(inventory)),
            table(Section("Files that could not be read", ["File", "Cause"], unread), "bad"),
            _other_findings(inventory.other_findings),
            *map(table, more),
            CONTROLS,
            *(_type(name, series, inventory.bounds, most) for name, series in by_type.items()),
            f"<script>{SCRIPT}</script></body></html>\n",
        ]
    )


def _outage(series: Series) -> Outage | None:
    """Its worst that has not been accepted."""
    return next((it for it in series.outages if it.accepted is None), None)


def _open(findings: Sequence[Finding], *, fault: bool) -> list[Finding]:
    return [it for it in findings if it.accepted is None and it.fault == fault]


def _badness(series: Series) -> tuple[int, int, int]:
    worst = _outage(series)
    faults, doubts = (len(_open(series.findings, fault=it)) for it in (True, False))
    return worst.open_time if worst else -1, faults + len(series.overlaps), doubts


def _share(counts: Sequence[int], total: int) -> int:
    """The most that one series may list if all are to fit in `total`, and at least one."""
    limits = range(1, max(counts, default=0) + 1)
    return bisect_right(limits, total, key=lambda most: sum(min(it, most) for it in counts)) or 1


def _bounded(bounds: Interval) -> str:
    if bounds == ALL_TIME:
        return ""
    sides = zip(("from", "up to"), bounds, ALL_TIME, strict=True)
    limits = " ".join(f"{word} {moment(at)}" for word, at, utmost in sides if at != utmost)
    return (
        f'<p id="bounded"><b>Bounded: only the time {limits} UTC is shown.</b> '
        "A file or a gap that crosses a bound counts whole.</p>"
    )


def _worst(ranked: Sequence[Series]) -> str:
    worst = [(series, outage) for series in ranked if (outage := _outage(series))]
    if not worst:
        return ""
    items = "".join(
        f"<li><span><b>{_name(series)}</b> {text(series.type)}</span> "
        f"<em>{_length(outage)}</em> <span>{_when(outage)} UTC</span></li>"
        for series, outage in worst[:WORST_SHOWN]
    )
    title = f"{len(worst):,} of {len(ranked):,} series {'has' if len(worst) == 1 else 'have'}"
    rest = ". These are the longest" if len(worst) > WORST_SHOWN else ""
    return f'<section id="worst"><h2>{title} an outage{rest}</h2><ol>{items}</ol></section>'


def _notes(inventory: Inventory) -> Iterator[str]:
    if inventory.checked_at is None:
        yield (
            "Times are in UTC. An outage inside a file shows only once "
            "<code>drydock check</code> has found it, and there is no check to go by."
        )
    else:
        found = [it for series in inventory.series for it in series.findings]
        found += inventory.other_findings
        faults, doubts = (len(_open(found, fault=it)) for it in (True, False))
        yield (
            f"Times are in UTC. The check of {moment(inventory.checked_at)} found "
            f'<b class="{"bad" * bool(faults)}">{counted(faults, "fault")}</b> and '
            f"<b>{counted(doubts, 'doubt')}</b> that are open."
        )
    if unsure := sum(series.lacks_calendar for series in inventory.series):
        yield (
            f"No calendar is known for {unsure:,} series with gaps, so some of those may be "
            "holidays. <code>drydock bundle add --calendar</code> gives one."
        )
    yield from map(text, inventory.notices)


def _other_findings(findings: Sequence[Finding]) -> str:
    title = f"Findings in files that have no timeline ({len(findings):,})"
    kind = "bad" if _open(findings, fault=True) else ""
    return folded(title, _findings(findings, MOST_FINDINGS), kind) if findings else ""


def _type(name: str, series: Sequence[Series], bounds: Interval, most: tuple[int, int]) -> str:
    """Each type has its own axis: an instrument defined in 1970 must not flatten the quotes."""
    axis = axis_of(series, bounds)
    rows = "".join(_series(each, axis, *most) for each in series)
    return (
        f'<section class="type"><h2>{text(name)}</h2><div class="heading"><span>Identifier</span>'
        f'<span class="axis">{ticks(axis) if axis else ""}</span><span>Files</span>'
        f"<span>Rows</span></div>{rows}</section>"
    )


def _series(series: Series, axis: Interval | None, most_outages: int, most_findings: int) -> str:
    marks = {
        "series": True,
        "gapped": _outage(series),
        "overlapped": series.overlaps,
        "faulty": _open(series.findings, fault=True),
        "doubted": _open(series.findings, fault=False),
    }
    facts = [counted(series.files, "file"), format_size(series.bytes)]
    if series.first is not None and series.last is not None:
        facts.append(f"rows from {moment(series.first)} to {moment(series.last)}")
    if series.precisions:
        facts.append(f"precision {text(', '.join(series.precisions))}")
    troubles = " ".join(_troubles(series))
    outages = [_exactly(it) for it in series.outages[:most_outages]]
    overlaps = [f"<b>Overlap</b>: {span}" for span in series.overlaps[:most_outages]]
    return (
        f'<details class="{" ".join(name for name, has in marks.items() if has)}">'
        f"<summary>{_name(series)}{timeline(series, axis) if axis else '<span></span>'}"
        f"<span>{series.files:,}</span><span>{series.rows:,}</span>"
        f"{troubles and f'<small>{troubles}</small>'}</summary><p>{'; '.join(facts)}</p>"
        f"{_list(outages, len(series.outages), 'outage')}"
        f"{_list(overlaps, len(series.overlaps), 'overlap')}"
        f"{_findings(series.findings, most_findings)}</details>"
    )


def _name(series: Series) -> str:
    return f"<bdi>{text(series.identifier or '(no identifier)')}</bdi>"


def _troubles(series: Series) -> Iterator[str]:
    if worst := _outage(series):
        yield f"<span><em>{_length(worst)}</em> {_when(worst)}</span>"
        if others := len(union(it.span for it in series.outages if it.accepted is None)) - 1:
            yield f"<span>{counted(others, 'more outage')}</span>"
    if series.overlaps:
        yield f'<span class="bad">{counted(len(series.overlaps), "overlap")}</span>'
    for fault, style in ((True, "bad"), (False, "odd")):
        kinds = Counter(it.kind for it in _open(series.findings, fault=fault))
        if series.overlaps:  # They have been counted above.
            del kinds["overlap"]
        for kind, count in kinds.items():
            yield f'<span class="{style}">{text(kind)}{f" ({count:,})" * (count > 1)}</span>'


def _length(outage: Outage) -> str:
    shut = outage.open_time < outage.span.end - outage.span.start
    return f"{roughly(outage.open_time)}{' of trading' * shut}"


def _when(outage: Outage) -> str:
    return f"{moment(outage.span.start)} to {moment(outage.span.end + 1)}"


def _exactly(outage: Outage) -> str:
    accepted = "" if outage.accepted is None else f". Accepted: {text(outage.accepted)}"
    return f"<b>{outage.kind.capitalize()} of {_length(outage)}</b>: {outage.span}{accepted}"


def _findings(findings: Sequence[Finding], most: int) -> str:
    def told(it: Finding) -> str:
        where = " to ".join(map(moment, it.span)) if it.span else text(it.path)
        where += f" ({it.count:,} in all)" * (it.count > 1)
        said = f"<b>{'Fault' if it.fault else 'Doubt'} {it.id}, {text(it.kind)}</b>: {where}"
        if it.accepted is not None:
            return f"{said}. Accepted: {text(it.accepted)}"
        mend = f" Mend it with <code>{text(it.command)}</code>" if it.command else ""
        return f"{said}: {text(it.message)}{mend}"

    ranked = sorted(findings, key=lambda it: (it.accepted is not None, not it.fault))
    return _list([told(it) for it in ranked[:most]], len(findings), "finding")


def _list(items: list[str], total: int, noun: str) -> str:
    if rest := total - len(items):
        items = [*items, f"and {counted(rest, f'more {noun}')}: <code>--json</code> lists them all"]
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>" if items else ""
