"""Instants and durations as integer nanoseconds, and their text forms."""

import re
from datetime import date, timedelta
from typing import Literal

from drydock.catalog.errors import RefusedError

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LAST_INSTANT = 2**63 - 1

UNITS = {
    "w": 7 * DAY,
    "d": DAY,
    "h": HOUR,
    "m": MINUTE,
    "s": SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
EPOCH = date(1970, 1, 1).toordinal()
ISO_8601 = re.compile(
    r"(\d{4}-\d\d-\d\d)"
    r"(?:[T ]([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,9}))?)?"
    r"(?:Z|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?)?",
    re.ASCII | re.IGNORECASE,
)
RUN_TOGETHER_DATE = re.compile(r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")

Instant = int | str
"""UNIX nanoseconds, as an integer or as text, or ISO 8601 text. UTC unless it gives an offset."""

Duration = str | timedelta | Literal[0]
"""Text such as `1d` or `1h30m`, or a `timedelta`. Only zero needs no unit."""

# The years 2000 to 2099 in coarser units. Taken for nanoseconds, they all fall in 1970.
WRONG_UNITS = {
    unit: range(946_684_800 * per_second, 4_102_444_800 * per_second)
    for unit, per_second in (("seconds", 1), ("milliseconds", 10**3), ("microseconds", 10**6))
}


def parse_instant(instant: Instant, *, end_of_day: bool = False) -> int:
    """With `end_of_day`, a bare date means its last nanosecond, as an inclusive end should."""
    try:
        text = str(instant).strip()
        if isinstance(instant, str) and (day := RUN_TOGETHER_DATE.fullmatch(text)):
            raise RefusedError(
                f"{instant!r} could be a date or UNIX nanoseconds. Give {'-'.join(day.groups())}, "
                f"or {format_instant(int(text))}."
            )
        ns = int(text) if text.isdigit() else _from_iso(text, end_of_day)
    except ValueError:
        raise RefusedError(
            f"{instant!r} is not a time. Give ISO 8601 (2024-01-31T09:30:00Z) or UNIX nanoseconds."
        ) from None
    if not 0 <= ns <= LAST_INSTANT:
        raise RefusedError(f"{instant!r} is out of range. Give a time between 1970 and 2262.")
    if text.isdigit() and (cause := wrong_unit(ns)):
        raise RefusedError(f"{text} is in the wrong unit: {cause}.")
    return ns


def wrong_unit(number: int) -> str | None:
    """Why a number that a user gave for an instant cannot be taken as nanoseconds, if it cannot."""
    for unit, numbers in WRONG_UNITS.items():
        if number in numbers:
            scale = 946_684_800 * SECOND // numbers.start
            return (
                f"as nanoseconds it falls in 1970, and as {unit} on "
                f"{format_instant(number * scale)[:10]}. Multiply it by {scale:,}, "
                "or give ISO 8601 text"
            )
    return None


def _from_iso(text: str, end_of_day: bool) -> int:
    match = ISO_8601.fullmatch(text)
    if match is None:
        raise ValueError(text)
    day, hour, minute, second, fraction, sign, zone_hours, zone_minutes = match.groups("")
    midnight = (date.fromisoformat(day).toordinal() - EPOCH) * DAY
    if not hour:
        return midnight + DAY - 1 if end_of_day else midnight
    clock = clock_time(hour, minute, second, fraction)
    return midnight + clock - utc_offset(sign, zone_hours, zone_minutes)


def clock_time(hours: str, minutes: str, seconds: str = "", fraction: str = "") -> int:
    """Nanoseconds, from the digits of a clock's parts. Any of them may be empty."""
    whole = int(hours or 0) * HOUR + int(minutes or 0) * MINUTE + int(seconds or 0) * SECOND
    return whole + int(fraction.ljust(9, "0"))


def utc_offset(sign: str, hours: str, minutes: str) -> int:
    """A clock's lead on UTC."""
    return clock_time(hours, minutes) * (-1 if sign == "-" else 1)


def format_instant(ns: int) -> str:
    day, clock = divmod(ns, DAY)
    seconds, fraction = divmod(clock, SECOND)
    return (
        f"{date.fromordinal(EPOCH + day)}T"
        f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}Z"
    )


def parse_duration(duration: Duration) -> int:
    """In nanoseconds."""
    if isinstance(duration, timedelta) and duration >= timedelta(0):
        # pandas's subclass has nanoseconds too.
        return duration // timedelta(microseconds=1) * 1000 + getattr(duration, "nanoseconds", 0)
    if (text := str(duration).strip()) == "0":
        return 0
    part = r"(\d+) ?(ms|us|ns|[wdhms])"
    if not re.fullmatch(f"(?:{part} ?)+", text):
        raise RefusedError(
            f"{duration!r} is not a duration. Give a whole number and a unit "
            f"({', '.join(UNITS)}), such as 1d or 90m."
        )
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(part, text))


def format_duration(ns: int) -> str:
    unit = next(unit for unit, length in UNITS.items() if ns % length == 0) if ns else "s"
    return f"{ns // UNITS[unit]}{unit}"
