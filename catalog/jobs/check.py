"""Finding what is wrong with a catalog, and the command that mends each thing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated

import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import NO_SCHEMA
from drydock.catalog.dataset.instruments import Instruments, skipped_by_backtests
from drydock.catalog.dataset.leftovers import MISLEADS, TEMPORARY, misleads_nautilus
from drydock.catalog.dataset.manifest.audit import audit
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    chosen,
    legacy_directories,
    require_catalog,
    select_current,
    selects_nothing,
    unknown_directories,
)
from drydock.catalog.engine.damage import findings_of
from drydock.catalog.engine.findings import (
    Examined,
    Finding,
    command,
    examined,
    legacy,
    survey,
)
from drydock.catalog.engine.options import (
    End,
    Option,
    SelectionOptions,
    Start,
    verb,
)
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import DATA, Family, family_at
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.litter import left_by
from drydock.catalog.formats.rules import check_identifier
from drydock.catalog.journal.guard import stray_guards
from drydock.catalog.journal.records import PENDING
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.coverage import overlaps
from drydock.catalog.storage.store import Entry, Store

MAX_STEPS = 100


@dataclass(kw_only=True)
class CheckReport(Report):
    """Its failures are `Finding`s."""

    job = "check"

    quick: bool = False
    directories: int = 0
    files: int = 0
    rows: int = 0

    def figures(self) -> dict[str, str | int]:
        return {
            "Directories": self.directories,
            "Files": self.files,
            "Rows (from footers)" if self.quick else "Rows read": self.rows,
            "Problems": len(self.failures),
        }

    def sections(self) -> list[Section]:
        counts = Counter((f.kind, f.command) for f in self.failures if isinstance(f, Finding))
        rows: list[list[str | int]] = [
            [kind, count, mend or "(by hand: see below)"] for (kind, mend), count in counts.items()
        ]
        return [Section("Problems", ["Kind", "Count", "Mended by"], rows)]


@dataclass(frozen=True)
class CheckOptions(SelectionOptions):
    start: Start = None
    end: End = None
    _: KW_ONLY
    quick: Annotated[bool, Option("Read names and footers, and no rows or hashes.")] = False


@verb("check", CheckOptions)
def check(options: CheckOptions) -> CheckReport:
    """Find what is wrong with a catalog, and what mends it.

    It fails if anything is, with a report that lists every problem. It changes no data, and
    records the hashes of the files that it sees for the first time.
    """
    store, steps = options.store, options.steps
    report = CheckReport(catalog=store.uri, quick=options.quick)
    bounds = Interval.between(options.start, options.end)
    steps.begin(store)
    require_catalog(store)
    types, identifiers = chosen(options.types), chosen(options.identifiers)
    if selects_nothing(types, identifiers):
        report.notices.append(EMPTY_LIST)
        return report
    old = legacy_directories(store, types)
    held = partial(audit, store, types, identifiers, bounds, hashing=lambda _: not options.quick)
    audited = steps.run("checksums", store.uri, held)
    report.notices += audited.notices
    forgiving = bool(old or audited.damage or audited.strays)
    directories = select_current(store, types, identifiers, bounds, missing_ok=forgiving)
    roots = [d.path for d in directories] if types or identifiers else [DATA]
    leftovers = set(_leftovers(store, roots))
    report.failures += (legacy(store, path, "directory") for path in old)
    if not (types or identifiers):
        report.notices += (f"Nautilus does not read {path}." for path in unknown_directories(store))

    checker = _Checker(store, report, steps)
    steps.expect(sum(len(directory.selected) for directory in directories), "files")
    # A step is dear under Prefect, so the directories of a large catalog share them.
    size = max(1, -(-len(directories) // MAX_STEPS))
    for first in range(0, len(directories), size):
        group = directories[first : first + size]
        subject = group[0].path + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        found = steps.run("check", subject, partial(checker.examine, group))
        for directory in group:
            checker.judge(directory, found[directory.path])

    # A file that cannot be read has been named, with what is wrong in it.
    unreadable = {it.path for it in report.failures if getattr(it, "kind", "") == "unreadable"}
    report.failures += (it for it in findings_of(audited) if it.path not in unreadable)

    if leftovers:  # What has gone by now was a live writer's.
        lasting = leftovers.intersection(_leftovers(store, roots))
        report.failures += sorted(lasting, key=lambda finding: finding.path)
    return report.checked()


def _leftovers(store: Store, roots: Sequence[str]) -> Iterator[Finding]:
    repair = command("repair", store)
    for entry in store.files(PENDING):
        if entry.name.endswith(".json"):
            message = "a change began and has not finished, so Nautilus may fail meanwhile."
            yield Finding(entry.path, message, "unfinished change", repair)
    for files in ordered_map(store.files, roots, store.concurrency):
        for entry in files:
            if TEMPORARY.search(entry.path):
                message = "it is a writer's temporary file, safe to remove once an hour old."
                yield Finding(entry.path, message, "leftover", repair)
            elif misleads_nautilus(entry.path) and family_at(entry.directory):
                message = f"{left_by(entry.path)} left it. {MISLEADS} Remove it."
                yield Finding(entry.path, message, "litter")
        for entry in stray_guards(store, files):
            message = "it is the guard of a change that is not on record, and keeps Nautilus out."
            yield Finding(entry.path, message, "stray guard", repair)


class _Checker:
    def __init__(self, store: Store, report: CheckReport, steps: Steps) -> None:
        self._store, self._report, self._steps = store, report, steps
        self._aliases = Aliases(store)
        self._defined = Instruments.all_in(store)
        self._repair = command("repair", store)
        self._rename = command("reset-names", store)
        self._rewrite = command("migrate", store, "NEW_CATALOG")

    def examine(self, group: Sequence[Directory]) -> dict[str, list[Examined]]:
        def one(file: tuple[Family, Entry]) -> Examined | None:
            facts = (survey if self._report.quick else examined)(self._store, *file)
            self._steps.advance(1)
            return facts

        files = [(d.family, entry) for d in group for entry in d.selected]
        found: dict[str, list[Examined]] = {directory.path: [] for directory in group}
        for facts in filter(None, ordered_map(one, files, self._store.concurrency)):
            found[facts.entry.directory].append(facts)
        return found

    def judge(self, directory: Directory, files: Sequence[Examined]) -> None:
        report = self._report
        report.directories += 1
        report.files += len(files)
        report.rows += sum(facts.rows for facts in files)
        for facts in files:
            report.failures += filter(None, [facts.fault])
            report.failures += self._faults_of(directory, facts)
        report.failures += self._overlaps(directory, files)
        report.notices += self._notices(directory, files)

    def _faults_of(self, directory: Directory, facts: Examined) -> Iterator[Finding]:
        path = facts.entry.path
        if facts.schema is NO_SCHEMA and facts.fault:
            return
        if facts.coverage is None and not facts.rows:
            yield Finding(path, "it has no rows, and no interval in its name. Remove it.", "name")
        elif facts.coverage is None:
            yield Finding(path, "its name holds no interval.", "name", self._rename)
        elif facts.span and not facts.coverage.covers(facts.span):
            message = f"its rows run from {facts.span}, beyond its name, so queries miss some."
            yield Finding(path, message, "name", self._repair)
        if facts.schema is NO_SCHEMA:
            message = "it is zero bytes, which fails Nautilus's backtests and consolidation."
            yield Finding(path, message, "empty file", self._repair)
            return
        if not facts.rows and not facts.ordered:
            message = "it has no rows or bounds, so Nautilus reorders its neighbours' tied rows."
            yield Finding(path, message, "empty file", self._repair)
        elif not facts.ordered and not (facts.fault and facts.fault.kind == "row order"):
            message = "it does not declare its ts_init order, so Nautilus reorders tied rows."
            yield Finding(path, message, "undeclared order", self._repair)
        yield from self._identity_and_schema(directory, facts, facts.schema)

    def _identity_and_schema(
        self, directory: Directory, facts: Examined, schema: pa.Schema
    ) -> Iterator[Finding]:
        family, path = directory.family, facts.entry.path
        if facts.identifier is not None:
            try:
                check_identifier(family, facts.identifier)
            except DataError as error:
                yield Finding(path, str(error), "identifier", self._rewrite)
                return
            if (home := family.path(facts.identifier)) not in self._aliases.of(directory.path):
                message = f"it holds {facts.identifier!r}, which Nautilus looks for in {home}."
                yield Finding(path, message, "misplaced", self._rewrite)
        if family.columns and (
            cause := _difference(schema, family.schema(facts.identifier, facts.precision))
        ):
            yield Finding(path, f"{cause}.", "schema", self._rewrite)

    def _overlaps(self, directory: Directory, files: Sequence[Examined]) -> Iterator[Finding]:
        present, selected = {facts.entry for facts in files}, set(directory.selected)
        for overlap in overlaps([e for e in directory.files if e in present or e not in selected]):
            if overlap.earlier in present or overlap.later in present:
                message = f"its name overlaps {overlap.earlier.name} from {overlap.shared}."
                yield Finding(overlap.later.path, message, "overlap", self._repair)

    def _notices(self, directory: Directory, files: Sequence[Examined]) -> Iterator[str]:
        if len(owners := sorted({facts.identifier for facts in files if facts.identifier})) > 1:
            yield (
                f"{' and '.join(map(repr, owners))} share {directory.path}. "
                "Nautilus answers a query for one with the rows of all."
            )
        if directory.family.labelled:
            labels = {
                (labels_of(facts.schema).get("instrument_id", ""), facts.precision): None
                for facts in files
                if facts.rows
            }
            for instrument, precision in labels:
                defined = self._defined.precision_of(instrument)
                if fault := skipped_by_backtests(precision, defined):
                    yield f"{directory.path}: {fault}"


def _difference(found: pa.Schema, wanted: pa.Schema) -> str | None:
    """How a schema that Drydock can read differs from the one that Nautilus writes."""
    if found.names[: len(wanted)] != wanted.names:
        return f"Nautilus may read its columns by position, and wants {', '.join(wanted.names)}"
    consequence = "so Nautilus cannot consolidate it with its own files"
    if len(found) > len(wanted):
        return f"it has an extra column, {found.names[-1]}, {consequence}"
    for ours, theirs in zip(found, wanted, strict=True):
        # Arrow's equality overlooks the name of a list's items, and Nautilus's does not.
        if ours != theirs or (ours.type.num_fields and ours.type.field(0) != theirs.type.field(0)):
            return f"its {ours.name} column has another type or nullability, {consequence}"
    # Nautilus's own promotion leaves the type's name out of market data.
    unnamed = {key: value for key, value in labels_of(wanted).items() if key != "type_name"}
    promoted = "id" not in wanted.names and labels_of(found) == unnamed
    if found.metadata != wanted.metadata and not promoted:
        return f"its metadata is {labels_of(found)}, not {labels_of(wanted)}, {consequence}"
    return None
