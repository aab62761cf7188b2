"""Which files a migration will write, and from which sources."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from drydock.catalog.engine.report import Omitted
from drydock.catalog.errors import DataError
from drydock.catalog.formats.coverage_files import placeholder_schema
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.identifiers import BAR_TYPE, BarType
from drydock.catalog.formats.intervals import Interval, coverage_of, hull
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.source_files import SourceFile
from drydock.catalog.jobs.migrate.survey import Survey
from drydock.catalog.legacy.origin import Origin

SHARE_TASKS_ABOVE_FILES = 100
SHARED_TASK_FILES = 500
SHARED_TASK_VALUES = 6_000_000


class Target(NamedTuple):
    directory: str
    coverage: Interval


class Planned(NamedTuple):
    source: SourceFile
    targets: dict[str | None, Target]
    """By current identifier."""

    empty_schema: pa.Schema | None = None
    """For a coverage file, which needs a schema though it has no rows."""


FileSet = Sequence[Planned]
"""Sources that want a name in common, and so are migrated together. Nearly always just one."""


def plan_files(found: Survey, choices: Choices) -> list[Planned]:
    """Adds to the survey's problems and omissions whatever cannot be planned."""
    planned = []
    known: dict[tuple[int, str | None], tuple[str | None, str]] = {}
    for source in found.sources:
        if source.rows and (origin := source.origin):
            try:
                targets = {}
                for identifier, span in source.spans.items():
                    if (key := (id(origin), identifier)) not in known:
                        current = origin.current_identifier(identifier)
                        known[key] = current, origin.family.path(current)
                    current, directory = known[key]
                    if current in targets:
                        raise DataError(
                            f"two of its identifiers would both become {current}. "
                            "Split it by identifier in a copy."
                        )
                    targets[current] = Target(directory, _coverage(source, span, choices))
                planned.append(Planned(source, targets))
            except DataError as error:
                found.refuse(source.entry.path, error)
    planned += _plan_empty(found, planned)
    return sorted(planned, key=_order)


def _order(file: Planned) -> tuple[str, Interval, list[str | int]]:
    """By directory and time, and then with part-2 before part-10."""
    parts = re.split(r"([0-9]+)", file.source.entry.name)
    natural = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    return *min(file.targets.values()), natural


def _coverage(source: SourceFile, span: Interval, choices: Choices) -> Interval:
    named = coverage_of(source.entry.path)
    if source.origin and source.origin.unit_in_doubt and not (named and named.covers(span)):
        raise DataError(
            "its timestamps are int64, and neither its name nor a type column shows that they are "
            "nanoseconds. Cast them to uint64 nanoseconds in a copy."
        )
    if named and not named.covers(span) and not choices.widen_coverage:
        raise DataError(
            f"its rows run from {span}, outside the interval in its name. "
            "To widen the name, use --widen-coverage."
        )
    return hull([named, span]) if named else span


def _plan_empty(found: Survey, planned: Iterable[Planned]) -> list[Planned]:
    """A file with no rows records a span known to be empty. It goes where its neighbours go."""
    neighbours: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    examples: dict[Family | None, SourceFile] = {}
    for file in planned:
        examples[file.source.place.family] = file.source
        for target in file.targets.values():
            neighbours[file.source.entry.directory][target.directory] = file.source
    empty = []
    for source in found.sources:
        if source.rows:
            continue
        path, beside = source.entry.path, neighbours[source.entry.directory]
        try:
            if (coverage := coverage_of(path)) is None:
                found.skipped.append(Omitted(path, "it has no rows, and no interval in its name"))
            elif home := _home(source, beside, examples.get(source.place.family)):
                empty.append(Planned(source, {None: Target(home[0], coverage)}, home[1]))
            else:
                found.unmigrated.append(
                    Omitted(path, "it is empty, and nothing says what it covers")
                )
        except DataError as error:
            found.refuse(path, error)
    return empty


def _home(
    source: SourceFile, beside: dict[str, SourceFile], example: SourceFile | None
) -> tuple[str, pa.Schema] | None:
    """`example` is a file of its type that has rows."""
    origin, family = source.origin, source.place.family
    is_custom = family is not None and family.kind is Kind.CUSTOM
    if origin and origin.identifier is not None and not (is_custom and example):
        identifier = origin.current_identifier(origin.identifier)
        return origin.family.path(identifier), _empty_schema(origin, identifier)
    if len(beside) == 1:
        ((directory, neighbour),) = beside.items()
        assert neighbour.origin is not None
        return directory, _empty_schema(neighbour.origin, next(iter(neighbour.spans)))
    if is_custom and example:  # Only rows can say what a custom type is called.
        origin = example.origin
    if family is None or beside or (is_custom and origin is None):
        return None
    return _by_name(origin.family if origin else family, origin, source.place.identifier)


def _by_name(family: Family, origin: Origin | None, in_path: str) -> tuple[str, pa.Schema] | None:
    name = unquote(in_path) or None
    key = (origin.converter.shape if origin else family).identity_key
    if key == "bar_type":
        name = str(BarType.parse(name).respelled()) if name and BAR_TYPE.fullmatch(name) else None
    if key and name is None:
        return None
    schema = _empty_schema(origin, name) if origin else placeholder_schema(family, name or "")
    return family.path(name), schema


def _empty_schema(origin: Origin, identifier: str | None) -> pa.Schema:
    precision = Precision(*(digits or 0 for digits in origin.precision))
    return origin.converter.shape.schema(origin.current_identifier(identifier), precision)


def units(files: Sequence[Planned]) -> list[FileSet]:
    return linked(files, lambda target: target)


def linked(files: Sequence[Planned], key: Callable[[Target], Hashable]) -> list[FileSet]:
    """Sets of files whose targets have a `key` in common, directly or through other files."""
    leader = list(range(len(files)))

    def find(index: int) -> int:
        while leader[index] != index:
            index = leader[index]
        return index

    first: dict[Hashable, int] = {}
    for index, file in enumerate(files):
        for target in file.targets.values():
            earlier, later = sorted((find(first.setdefault(key(target), index)), find(index)))
            leader[later] = earlier
    grouped: dict[int, list[Planned]] = defaultdict(list)
    for index, file in enumerate(files):
        grouped[find(index)].append(file)
    return list(grouped.values())


def task_groups(work: Sequence[FileSet], files_per_task: int | None) -> Iterator[list[FileSet]]:
    """Neighbouring units that share a task run, since a run costs more than a small file does."""
    many = sum(map(len, work)) > SHARE_TASKS_ABOVE_FILES
    most = files_per_task or (SHARED_TASK_FILES if many else 1)
    group: list[FileSet] = []
    held = 0
    for unit in work:
        values = sum(f.source.rows * len(f.source.origin.schema) for f in unit if f.source.origin)
        if group and (len(group) >= most or held + values > SHARED_TASK_VALUES):
            yield group
            group, held = [], 0
        group.append(unit)
        held += values
    if group:
        yield group


def overlapping_directories(files: Iterable[Planned]) -> list[str]:
    """Where the source's files overlap, and so the destination's will."""
    # Files that want one name are merged, unless their identities or labels differ.
    written = {
        (target, identifier, file.source.origin.precision)
        for file in files
        if file.source.origin and file.source.rows
        for identifier, target in file.targets.items()
    }
    targets = [target for target, *_ in written]
    empty = {file.targets[None] for file in files if not file.source.rows}
    pairs = pairwise(sorted([*targets, *empty.difference(targets)]))
    return sorted(
        {
            a.directory
            for a, b in pairs
            if a.directory == b.directory and a.coverage.intersects(b.coverage)
        }
    )
