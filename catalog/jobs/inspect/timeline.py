"""A series' coverage, outages and findings, drawn against a time axis."""

from collections.abc import Iterable, Sequence

from drydock.catalog.formats.instants import DAY, MINUTE, format_instant
from drydock.catalog.formats.intervals import Interval, hull, union
from drydock.catalog.jobs.inspect.inventory import Series, extent_of
from drydock.catalog.quality.record import OF_THE_WHOLE_SERIES

WIDTH = 1000
"""A timeline's cells. Marks that share one are drawn once, which bounds the page's size."""

MARK_CELLS = 4
TICKS = 5


def axis_of(series: Sequence[Series], bounds: Interval) -> Interval | None:
    spans = [span for each in series for span in _ends(each) if span.intersects(bounds)]
    return hull(spans).within(bounds) if spans else None


def ticks(axis: Interval) -> str:
    length = axis.end - axis.start + 1
    shown = 10 if length > 30 * DAY else 16 if length > 30 * MINUTE else 19
    instants = (axis.start + length * tick // (TICKS - 1) for tick in range(TICKS))
    labels = [format_instant(instant)[:shown].replace("T", "<br>") for instant in instants]
    if len(set(labels)) < TICKS:
        labels = list(dict.fromkeys([labels[0], labels[-1]]))
    return "".join(f"<span><b>{label}</b></span>" for label in labels)


def timeline(series: Series, axis: Interval) -> str:
    length = axis.end - axis.start + 1

    def path(kind: str, spans: Iterable[Interval | None], top: int, height: int) -> str:
        cells = []
        for span in (it.within(axis) for it in spans if it and it.intersects(axis)):
            first = min((span.start - axis.start) * WIDTH // length, WIDTH - MARK_CELLS)
            last = (span.end + 1 - axis.start) * WIDTH // length - 1
            cells.append(Interval(first, max(last, first + MARK_CELLS - 1)))
        drawn = "".join(f"M{a} {top}H{b + 1}v{height}H{a}" for a, b in union(cells))
        return f'<path class="{kind}" d="{drawn}"/>' if drawn else ""

    ends, outages = _ends(series), series.outages
    # A mark along the whole timeline would hide the others.
    local = [it for it in series.findings if it.kind not in OF_THE_WHOLE_SERIES]
    findings = [it for it in local if it.accepted is None]
    accepted = [it for it in local if it.accepted is not None]
    return (
        f'<svg viewBox="0 0 {WIDTH} 20" preserveAspectRatio="none" aria-hidden="true">'
        + path("covered", [hull(ends)] if ends else [], 2, 12)
        + path("accepted", (it.span for it in outages if it.accepted is not None), 2, 12)
        + path("gap", (it.span for it in outages if it.accepted is None), 2, 12)
        + path("overlap", series.overlaps, 0, 16)
        + path("accepted", map(extent_of, accepted), 16, 3)
        + path("doubt", (extent_of(it) for it in findings if not it.fault), 16, 3)
        + path("fault", (extent_of(it) for it in findings if it.fault), 15, 5)
        + "</svg>"
    )


def _ends(series: Series) -> list[Interval]:
    """With bounds, a series may begin or end in a gap."""
    lists = (series.covered, series.gaps, series.real_gaps)
    return [span for spans in lists for span in spans[:1] + spans[-1:]]
