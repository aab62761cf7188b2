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
    RELABELLED = "rows relabelled"
    MISLABELLED = "rows that backtests skip"
    RENAMED = "rows under a new identifier"
    SORTED = "rows in a file that was sorted"
    NAMED = "files named from their rows"
    WIDENED = "files with widened coverage"
    MERGED = "files merged"
    SUFFIXED = "files given a name suffix"


class Alterations(Counter[tuple[Altered, str]]):
    def note(self, what: Altered, detail: str, count: int = 1) -> None:
        if count:
            self[what, detail] += int(count)
