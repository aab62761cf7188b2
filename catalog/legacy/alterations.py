"""The count of every value, label or name that a conversion changed."""

from collections import Counter
from enum import StrEnum


class Altered(StrEnum):
    """What happened, and to what the count refers."""

    SNAPPED = "values snapped to the step"
    RESPELLED = "values respelled"
    CLAMPED = "values clamped"
    FILLED = "values filled in"
    DROPPED = "values dropped"
    SHORTEST = "floats written as their shortest text"
    APPROXIMATE = "values whose last digits the writer lost"
    ASSUMED = "rows with an assumed value"
    GROUPED = "rows grouped into events"
    UNREGISTERED = "rows that need a currency registered"
    UNLABELLED = "rows labelled from their values"
    RELABELLED = "rows relabelled"
    MISLABELLED = "rows that backtests skip"
    RENAMED = "rows under a new identifier"
    SORTED = "rows in a file that was sorted"
    INFERRED = "files with an inferred type name"
    OPAQUE = "files whose class needs an Arrow schema of its own"
    IDENTIFIED = "files with a recovered identity"
    LABELLED = "files with a recovered precision"
    NAMED = "files named from their rows"
    WIDENED = "files with widened coverage"
    MERGED = "files merged"
    SUFFIXED = "files given a name suffix"


class Alterations(Counter[tuple[Altered, str]]):
    def note(self, what: Altered, detail: str, count: int = 1) -> None:
        if count:
            self[what, detail] += int(count)
