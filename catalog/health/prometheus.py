"""The status in Prometheus's text format."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from drydock.catalog.formats.instants import SECOND
from drydock.catalog.health.report import CatalogHealth, StatusReport

GAUGES = {
    "healthy": "1 if the catalog is healthy, and otherwise 0.",
    "problems": "How many problems of each kind it has.",
    "last_good_run_timestamp_seconds": "When a job last succeeded.",
    "failing_since_timestamp_seconds": "Since when a job has been failing.",
    "newest_row_age_seconds": "The age of its newest row.",
    "stalest_series_silent_seconds": "The open-market time for which its stalest series is silent.",
    "staged_files": "How many staged files are waiting.",
    "staged_wait_seconds": "For how long the oldest of them has been unchanged.",
    "gaps": "How many real gaps its series have.",
    "open_findings": "How many findings of the last check are not accepted.",
    "data_bytes": "The size of its data.",
    "trash_bytes": "The size of its trash.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def as_prometheus(report: StatusReport) -> str:
    samples = defaultdict(list)
    for health in report.catalogs:
        for gauge, labels, value in _samples(health):
            if value is not None:
                pairs = {"catalog": health.name, **labels}.items()
                text = ",".join(f'{label}="{_escaped(it)}"' for label, it in pairs)
                value //= SECOND if gauge.endswith("_seconds") else 1
                samples[gauge].append(f"drydock_{gauge}{{{text}}} {value}\n")
    return "".join(
        f"# HELP drydock_{gauge} {meaning}\n# TYPE drydock_{gauge} gauge\n{''.join(samples[gauge])}"
        for gauge, meaning in GAUGES.items()
    )


def _samples(health: CatalogHealth) -> Iterator[tuple[str, dict[str, str], int | None]]:
    yield "healthy", {}, int(health.healthy)
    for kind, count in Counter(problem.kind for problem in health.problems).items():
        yield "problems", {"kind": kind}, count
    for it in health.jobs:
        # Prometheus keeps the label `job` for itself.
        labels = {"flow": it.job} | ({"place": it.place} if it.place else {})
        yield "last_good_run_timestamp_seconds", labels, it.last_good
        yield "failing_since_timestamp_seconds", labels, it.failing_since
    if stalest := health.stalest:
        yield "stalest_series_silent_seconds", {"series": stalest.series}, stalest.silent_for
    ages = {"newest_row_age_seconds": health.newest_row, "staged_wait_seconds": health.staged_since}
    for gauge, instant in ages.items():
        yield gauge, {}, None if instant is None else max(health.at - instant, 0)
    for gauge in ("staged_files", "gaps", "open_findings", "data_bytes", "trash_bytes"):
        yield gauge, {}, getattr(health, gauge)


def _escaped(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().translate(_ESCAPES)
