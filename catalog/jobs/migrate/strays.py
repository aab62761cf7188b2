"""Copies, backups and files set aside, which a migration would otherwise weld into live data.

Files go where their identifier says, wherever they lay, so nothing would tell them apart after.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Hashes
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.identity import row_keys, windows
from drydock.catalog.formats.intervals import Interval, file_name, overlapping
from drydock.catalog.formats.legacy_layouts import spells
from drydock.catalog.formats.reader import BATCH_ROWS
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.migrate.plan import Planned, units
from drydock.catalog.jobs.migrate.report import Merge
from drydock.catalog.jobs.migrate.source_files import SourceFile
from drydock.catalog.legacy.origin import Origin

SET_ASIDE = re.compile(
    r"(?<![a-z])(backups?|bak|bkp|old|bad|broken|corrupt(ed)?|copy|copies|orig(inal)?|tmp|temp"
    r"|trash|conflict(ed)?|checkpoint)(?![a-z])|\(\d+\)",
    re.IGNORECASE,
)
# What writers add to a name: a part's number, or a digest.
WRITERS_SUFFIX = re.compile(r"[-_0-9]*|_[0-9a-f]{16}")
WAY_OUT = (
    "Leave one of them out with --exclude. "
    "If both are live data, move and rename it, in a copy, to be like the other."
)


class _Member(NamedTuple):
    """A source file, as one of a series."""

    coverage: Interval
    path: str
    misplaced: bool
    set_aside: bool
    identifier: str

    @property
    def named_as_copy(self) -> bool:
        return _says_set_aside(self.path.rpartition("/")[2], self.identifier)

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]


def _failure(path: str, live: str, why: str) -> Failure:
    return Failure(path, f"it seems to be a copy or backup beside {live}: {why}. {WAY_OUT}")


def strays(files: Iterable[Planned]) -> list[Failure]:
    """Those that their paths give away, each with a live file of the same series."""
    series: dict[tuple[str, str | None], list[_Member]] = defaultdict(list)
    place_of, spelled = cache(_place_of), cache(Origin.current_identifier)
    for file in files:
        source, origin = file.source, file.source.origin
        for stated in source.spans if origin else ():
            assert origin is not None
            current = spelled(origin, stated)
            target, names = file.targets[current], (stated or "", current or "")
            misplaced, aside = place_of(source.place.identifier, names)
            misplaced |= not source.place.holds(origin.family)
            member = _Member(target.coverage, source.entry.path, misplaced, aside, names[0])
            series[target.directory, current].append(member)
    found = {it.path: it for members in series.values() for it in _strays_in(sorted(members))}
    return list(found.values())


def _place_of(below: str, names: tuple[str, str]) -> tuple[bool, bool]:
    """Whether a directory is not its identifier's own, and whether it says that it is set aside."""
    # The pyo3 writer once filed bars under their instrument, and the early layout always did.
    own = [*names, *(name.rsplit("-", 4)[0] for name in names)]
    if not below or any(spells(below, name) for name in own):
        return False, False
    return True, _says_set_aside(unquote(below), names[0])


def _says_set_aside(text: str, identifier: str) -> bool:
    """A symbol such as OLD.XNYS says nothing."""
    return len(SET_ASIDE.findall(text)) > len(SET_ASIDE.findall(identifier))


def _strays_in(members: Sequence[_Member]) -> Iterator[Failure]:
    if live := [member for member in members if not member.set_aside]:
        for stray in (member for member in members if member.set_aside):
            nearest = min(live, key=lambda it: abs(it.coverage.start - stray.coverage.start))
            yield _failure(stray.path, nearest.path, "its path says that it was set aside")
    for group in overlapping(live or members, lambda member: member.coverage):
        for stray in group if len(group) > 1 else ():
            if found := _original_of(stray, group):
                yield _failure(stray.path, *found)


def _original_of(stray: _Member, group: Sequence[_Member]) -> tuple[str, str] | None:
    for other in group:
        if other is stray or not other.coverage.intersects(stray.coverage):
            continue
        if stray.misplaced and other.directory != stray.directory:
            return other.path, "it has rows of the same identifier and time in another directory"
        added = stray.path.removeprefix(other.path.removesuffix(".parquet"))
        extends = added != stray.path and not WRITERS_SUFFIX.fullmatch(added[: -len(".parquet")])
        if extends or (stray.named_as_copy and not other.named_as_copy):
            return other.path, "it has rows of the same identifier and time, and a copy's name"
    return None


def merges(
    files: Sequence[Planned], convert: Callable[[Planned], Iterable[Draft]]
) -> tuple[list[Merge], list[Failure]]:
    """The files that will become one, and those that may not because they share rows.

    Only values can tell, so files that want one name, which few do, are converted here.
    """
    found, refused = [], {}
    for unit in units([file for file in files if file.source.rows]):
        alike: dict[tuple[object, ...], dict[str, Spool]] = defaultdict(dict)
        for file in unit if len(unit) > 1 else ():
            try:
                drafts = list(convert(file))
            except DataError:  # The run reports it, and then writes none of the unit.
                continue
            for draft in drafts:
                name = f"{draft.directory}/{file_name(draft.coverage)}"
                labels = sorted((draft.schema.metadata or {}).items())
                alike[name, draft.schema, *labels][file.source.entry.path] = draft.rows
        by_path = {file.source.entry.path: file.source for file in unit}
        for (destination, *_), sources in alike.items():
            if len(sources) > 1:
                found.append(Merge(str(destination), list(sources)))
            for one, other in combinations(sources, 2):
                if _both_needed(by_path[one], by_path[other]):
                    continue
                if other not in refused and _share_a_row(sources[one], sources[other]):
                    refused[other] = Failure(
                        other,
                        f"it repeats rows of {one}, and both would become {destination}, "
                        "with those rows doubled. Leave one of them out with --exclude.",
                    )
    return found, list(refused.values())


def _both_needed(one: SourceFile, other: SourceFile) -> bool:
    """Early instrument files hold many IDs and repeat some, so neither could be left out."""
    defines = one.origin is not None and one.origin.family.kind is Kind.INSTRUMENT
    return defines and one.place.early and one.spans.keys() != other.spans.keys()


def _share_a_row(ours: Spool, theirs: Spool) -> bool:
    def keys(rows: Spool) -> Hashes:
        return np.concatenate([np.empty(0, np.uint64), *map(row_keys, rows)])

    assert ours.span is not None
    return any(
        np.isin(keys(ours.between(span)), keys(theirs.between(span))).any()
        for span in windows(ours, ours.span, BATCH_ROWS)
    )
