"""The count of every value, label or name that a conversion changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Altered(StrEnum):
    """What happened, and to what the count refers. Those that can do the most harm come first."""

    MISLABELLED = "rows that backtests skip"
    UNREGISTERED = "rows that need a currency registered"
    ROUNDED = "values rounded to the instrument's precision"
    DROPPED = "values dropped"
    ASSUMED = "rows with an assumed value"
    APPROXIMATE = "values whose last digits the writer lost"
    CLAMPED = "values clamped"
    OPAQUE = "files whose class needs an Arrow schema of its own"
    RENAMED = "rows under a new identifier"
    RELABELLED = "rows relabelled"
    UNLABELLED = "rows labelled from their values"
    INFERRED = "files with an inferred type name"
    IDENTIFIED = "files with a recovered identity"
    LABELLED = "files with a recovered precision"
    MERGED = "files merged"
    SUFFIXED = "files given a name suffix"
    WIDENED = "files with widened coverage"
    SORTED = "rows in a file that was sorted"
    SNAPPED = "values snapped to the step"
    KEPT = "values kept under _drydock/kept"
    RESPELLED = "values respelled"
    FILLED = "values filled in"
    SHORTEST = "floats written as their shortest text"
    GROUPED = "rows grouped into events"
    RESTORED = "files with restored columns"
    NAMED = "files named from their rows"


HARM = {str(what): rank for rank, what in enumerate(Altered)}


class Alterations(Counter[tuple[Altered, str]]):
    def note(self, what: Altered, detail: str, count: int = 1) -> None:
        if count:
            self[what, detail] += int(count)


@dataclass(frozen=True)
class Alteration:
    directory: str
    what: str
    detail: str
    count: int


@dataclass
class Tally:
    """The counts for some files. Each commit keeps its own, so a resumed report is whole."""

    counts: Counter[str] = field(default_factory=Counter)
    alterations: Counter[tuple[str, str, str]] = field(default_factory=Counter)

    def note(self, directory: str, alterations: Alterations) -> None:
        for (what, detail), count in alterations.items():
            self.alterations[directory, str(what), detail] += count

    def include(self, other: Tally) -> None:
        self.counts.update(other.counts)
        self.alterations.update(other.alterations)

    def listed(self) -> list[Alteration]:
        """By kind, with the most harmful first."""
        keys = sorted(self.alterations, key=lambda key: (HARM.get(key[1], len(HARM)), key))
        return [Alteration(*key, self.alterations[key]) for key in keys]

    def to_dict(self) -> dict[str, Any]:
        return {"counts": dict(self.counts), "alterations": [asdict(a) for a in self.listed()]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Tally:
        tally = cls(Counter(stored["counts"]))
        for a in stored["alterations"]:
            tally.alterations[a["directory"], a["what"], a["detail"]] += a["count"]
        return tally
