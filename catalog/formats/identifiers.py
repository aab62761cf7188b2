"""Instrument IDs and bar types, and the directories that they name."""

import re
from typing import NamedTuple
from urllib.parse import quote

from drydock.catalog.errors import DataError
from drydock.catalog.formats.instants import DAY, UNITS

KEPT_IN_DIRECTORY = " !$&'()+,:;=@"
AGGREGATION = (
    "(?:TICK|VOLUME|VALUE)(?:_IMBALANCE|_RUNS)?"
    "|MILLISECOND|SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|YEAR|RENKO"
)
SPEC = rf"([0-9]+)-({AGGREGATION})"
BAR_TYPE = re.compile(
    rf"(.+\..+)-{SPEC}-(BID|ASK|MID|LAST|MARK)-(INTERNAL|EXTERNAL)(@{SPEC}-(?:INTERNAL|EXTERNAL))?"
)
# A step must divide its unit's next larger one, and Nautilus wants a whole one spelled as that.
LARGER_UNIT = {
    "MILLISECOND": (1000, "SECOND"),
    "SECOND": (60, "MINUTE"),
    "MINUTE": (60, "HOUR"),
    "HOUR": (24, "DAY"),
}
MONTHS_IN_YEAR = 12
STEP_LENGTHS = {
    "MILLISECOND": UNITS["ms"],
    "SECOND": UNITS["s"],
    "MINUTE": UNITS["m"],
    "HOUR": UNITS["h"],
    "DAY": DAY,
    "WEEK": 7 * DAY,
    "MONTH": 31 * DAY,
    "YEAR": 366 * DAY,
}


def instrument_of(identifier: str) -> str:
    """The instrument ID of a bar type. Any other identifier is its own."""
    bar_type = BAR_TYPE.fullmatch(identifier)
    return bar_type[1] if bar_type else identifier


def as_in_path(identifier: str) -> str:
    """Without the characters that Nautilus loses when it names a directory."""
    return identifier.replace("/", "").replace("^", "_")


def directory_name(identifier: str) -> str:
    """The directory in which Nautilus looks for an identifier. Two identifiers may share one."""
    name = quote(as_in_path(identifier), KEPT_IN_DIRECTORY)
    if name in ("", ".", "..") or "\\" in identifier:
        raise DataError(
            f"Nautilus cannot store the identifier {identifier!r}. "
            "Use one that has no backslash and is more than dots and slashes."
        )
    return name.replace("~", "%7E")


class BarType(NamedTuple):
    instrument_id: str
    step: int
    aggregation: str
    price_type: str
    source: str
    composite: str = ""

    @classmethod
    def parse(cls, text: str) -> "BarType":
        match = BAR_TYPE.fullmatch(text)
        if match is None:
            raise DataError(
                f"{text!r} is not a bar type. One reads EUR/USD.SIM-1-MINUTE-LAST-EXTERNAL."
            )
        return cls(match[1], int(match[2]), match[3], match[4], match[5], match[6] or "")

    @property
    def length(self) -> int | None:
        """Of a bar that is cut by time, in nanoseconds. A month or a year is at its longest."""
        return self.step * STEP_LENGTHS.get(self.aggregation, 0) or None

    def respelled(self) -> "BarType":
        """The same bars as Nautilus 2.x spells them, or a `DataError` if it has no spelling."""
        step, aggregation = self._spelling(self.step, self.aggregation)
        composite = self.composite
        if composite:
            inner_step, inner_aggregation, source = composite[1:].split("-")
            composite = "@{}-{}-{}".format(
                *self._spelling(int(inner_step), inner_aggregation), source
            )
        return self._replace(step=step, aggregation=aggregation, composite=composite)

    def _spelling(self, step: int, unit: str) -> tuple[int, str]:
        while step and unit in LARGER_UNIT and step % LARGER_UNIT[unit][0] == 0:
            step, unit = step // LARGER_UNIT[unit][0], LARGER_UNIT[unit][1]
        period = MONTHS_IN_YEAR if unit == "MONTH" else LARGER_UNIT.get(unit, (step,))[0]
        if unit == "MONTH" and step > period and step % period == 0:
            return step // period, "YEAR"
        if not step or period % step:
            raise DataError(f"Nautilus 2.x cannot read the {step}-{unit} step of {self}.")
        return step, unit

    def __str__(self) -> str:
        return "{}-{}-{}-{}-{}{}".format(*self)
