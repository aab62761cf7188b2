"""What a check found, as a table, as JSON and as an Arrow table."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from drydock.catalog.engine.findings import Finding
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.formats.columns import columns
from drydock.catalog.formats.instants import format_instant

FINDINGS = columns("""
    id kind fault:bool data_type? identifier? path first:time? last:time? count:int64 sample?
    message command? new:bool accepted?
""")
SHOWN_OF_A_KIND = 10


@dataclass(kw_only=True)
class CheckReport(Report):
    """Its failures are the `findings` that fail it."""

    job = "check"

    quick: bool = False
    strict: bool = False
    directories: int = 0
    files: int = 0
    rows: int = 0

    files_read: int = 0
    """The files whose rows were read this time."""

    findings: list[Finding] = field(default_factory=list)
    """Faults and doubts, accepted or not."""

    def to_arrow(self) -> pa.Table:
        """The findings, with each sample row as JSON."""
        rows = [vars(it) | {"sample": it.sample and json.dumps(it.sample)} for it in self.findings]
        return pa.Table.from_pylist(rows, FINDINGS)

    def is_old_news(self) -> bool:
        return not any(it.new for it in self.failures if isinstance(it, Finding))

    def figures(self) -> dict[str, str | int]:
        unaccepted = [it for it in self.findings if it.accepted is None]
        return {
            "Directories": self.directories,
            "Files": self.files,
            **({} if self.quick else {"Files whose rows were read": self.files_read}),
            "Rows (from footers)" if self.quick else "Rows judged": self.rows,
            "Problems": sum(it.fault for it in unaccepted),
            "Doubts": sum(not it.fault for it in unaccepted),
            "New since the last check": sum(it.new for it in unaccepted),
            "Accepted": len(self.findings) - len(unaccepted),
        }

    def sections(self) -> list[Section]:
        counts = Counter((it.kind, it.command) for it in self.findings if not it.identifier)
        rows: list[list[str | int]] = [
            [kind, count, mend or "(by hand: see below)"] for (kind, mend), count in counts.items()
        ]
        problems = Section("Problems", ["Kind", "Count", "Mended by"], rows)
        return [problems, *findings_sections(self.findings)]


def findings_sections(findings: list[Finding]) -> list[Section]:
    """Those in rows, and what to do about each. Open ones come first, and of those the new."""
    seen: Counter[tuple[object, ...]] = Counter()
    shown = []
    for it in sorted(findings, key=lambda it: (it.accepted is not None, not it.fault, not it.new)):
        seen[key := (it.data_type, it.identifier, it.kind)] += 1
        if it.identifier and seen[key] <= SHOWN_OF_A_KIND:
            shown.append(it)

    def row(it: Finding) -> list[str | int]:
        state = ("fault" if it.fault else "doubt") + (", new" if it.new else "")
        state = state if it.accepted is None else f"accepted: {it.accepted}"
        series, times = f"{it.data_type} {it.identifier}", map(format_instant, it.span or ())
        return [it.id, it.kind, series, *times, it.count, state]

    def details(it: Finding) -> list[list[str | int]]:
        sample = " ".join(f"{name}={value!s:.80}" for name, value in (it.sample or {}).items())
        texts = {"What": it.message, "Sample": sample, "Mend": it.command}.items()
        return [[it.id if label == "What" else "", label, text] for label, text in texts if text]

    hidden = sum(bool(it.identifier) for it in findings) - len(shown)
    title = "Findings" + (f" (--json lists {hidden:,} more of the same kinds)" if hidden else "")
    heads = ["ID", "Kind", "Series", "First", "Last", "Count", "State"]
    told = [line for it in shown if it.accepted is None for line in details(it)]
    return [
        Section(title, heads, [row(it) for it in shown]),
        Section("To mend, or to keep with drydock accept", ["ID", "", ""], told),
    ]
