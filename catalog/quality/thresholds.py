"""Where doubt begins. The command, the flow and the settings all take these by name."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import NamedTuple, Self

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import DAY, MINUTE, SECOND, parse_duration

LONGEST = 36_500 * DAY


class Thresholds(NamedTuple):
    """An integer is a duration, in nanoseconds. docs/inspection.md explains each."""

    silence: int = 10 * MINUTE
    frozen: int = 30 * MINUTE
    times_usual: float = 20.0
    clock_skew: int = 10 * SECOND
    spike_moves: float = 10.0
    spike_percent: float = 0.5

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Self:
        return cls._make(
            (cls._field_defaults | {k: _parsed(k, v) for k, v in given.items()}).values()
        )


def _parsed(name: str, value: object) -> float:
    if name not in Thresholds._fields:
        raise RefusedError(f"{name!r} is not a threshold. Use {', '.join(Thresholds._fields)}.")
    if isinstance(Thresholds._field_defaults[name], int):
        try:
            return min(parse_duration(value), LONGEST)  # type: ignore[arg-type]
        except RefusedError as error:
            raise RefusedError(f"The threshold {name}: {error}") from None
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < inf:
            return number
    raise RefusedError(f"The threshold {name} is {value!r}. Give a number above 0, such as 2.5.")
