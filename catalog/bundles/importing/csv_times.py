"""From the text of dates and times to nanoseconds.

A stamp is cut at its first colon. Rows share few distinct halves, and each is parsed once.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import Mask, true_rows
from drydock.catalog.formats.instants import (
    DAY,
    EPOCH,
    HOUR,
    LAST_INSTANT,
    SECOND,
    clock_time,
    utc_offset,
)

NONE = np.iinfo(np.int64).min
LAST_DAY = LAST_INSTANT // DAY - 2
SHOWN = "shown"
"""The order of dates such as 2024-01-31 and 31 Jan 2024, which need none."""

MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
# UNIX time is told from a date, and its unit found, by its digits: 1973 to 2262.
UNIX_TIME = r"^(?:\d{9,10}|[3-9]\d{11}|1\d{12}|\d{15,16}|\d{18}|[1-8]\d{18})(?:\.0*)?$"
RUN_TOGETHER = r"^((?:19|20)\d{6}|.*\D\d+[ T]|\d{8}[ T])(\d\d)(\d\d)(\d\d)?$"
# As Interactive Brokers names one. Abbreviations such as CST mean several.
ZONE_NAME = r"\s+(?P<zone>[A-Za-z]+/[\w/+-]+|Hongkong|Israel|Japan|MET|Singapore)$"
PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
DATE_AND_HOUR = re.compile(r"(.+?)[T ,]+(\d{1,2})", re.ASCII)
CLOCK = re.compile(
    r"([0-5]\d)(?::([0-5]\d)(?:[.,](\d{1,9}))?)?\s*([ap]m)?"
    r"\s*(?:(z|utc|gmt)?(?:([+-])([01]\d)(?::?([0-5]\d))?)?)",
    re.ASCII | re.IGNORECASE,
)


class Stamps(NamedTuple):
    wall: Integers
    """The time on the writer's clock, as if that were UTC, or `NONE` if it is no time."""

    offset: Integers
    """That clock's lead on UTC, or `NONE` if the stamp does not say."""

    has_clock: Mask


def read_stamps(cells: pa.Array, order: str | None) -> Stamps:
    """`order`, such as "dmy", applies to dates that do not show it."""
    if len(cells) and PLAIN_ISO.fullmatch(cells[0].as_py()):
        with suppress(pa.ArrowInvalid):  # The commonest form, which Arrow reads ten times faster.
            seconds = cells.cast(pa.timestamp("s")).view(pa.int64()).to_numpy()
            valid = (seconds >= 0) & (seconds < LAST_DAY * (DAY // SECOND))
            has_clock = pc.binary_length(cells).to_numpy() > len("2024-01-31")
            wall = np.where(valid, seconds * SECOND, NONE)
            return Stamps(wall, np.full(len(cells), NONE), has_clock)
    unix = true_rows(pc.match_substring_regex(cells, UNIX_TIME))
    if unix.any():
        return _unix_stamps(cells, unix)
    if pc.match_substring_regex(cells, ZONE_NAME).true_count:
        return _zoned_stamps(cells, order)
    days, clocks, has_clock = _halves(cells)
    day, hour = _by_distinct(days, lambda text: _day_and_hour(text, order), 2)
    clock, half_day, offset = _by_distinct(clocks, _clock, 3)
    valid = (day != NONE) & (clock != NONE) & ((half_day == NONE) | (hour <= 12))
    hour = np.where(half_day == NONE, hour, hour % 12 + half_day)
    return Stamps(np.where(valid, day * DAY + hour * HOUR + clock, NONE), offset, has_clock)


def date_order(cells: pa.Array) -> tuple[str | None, str | None]:
    """The order that the dates prove, if they do, and a date that could be read in several."""
    doubtful = None
    for text in pc.unique(_halves(cells)[0]).to_pylist():
        readings = {order: _day_and_hour(text, order)[0] for order in ("dmy", "mdy", "ymd")}
        possible = [order for order, day in readings.items() if day != NONE]
        if possible and _day_and_hour(text, None)[0] != NONE:
            return SHOWN, None
        if len(possible) == 1:
            return possible[0], None
        if possible and not doubtful:
            doubtful = text.rpartition(" ")[0]
    return None, doubtful


def to_utc(wall: Integers, timezone: str) -> tuple[Integers, Integers]:
    """The earliest and latest instants that local times can mean. They differ as clocks change."""
    times = pa.array(wall, pa.timestamp("ns"))
    earliest, latest = (
        pc.assume_timezone(times, timezone, ambiguous=end, nonexistent=end).view(pa.int64())
        for end in ("earliest", "latest")
    )
    return earliest.to_numpy(), latest.to_numpy()


def _zoned_stamps(cells: pa.Array, order: str | None) -> Stamps:
    """A stamp is no time if its zone is unknown, or has that time twice or never."""
    (zones,) = pc.extract_regex(cells, ZONE_NAME).flatten()
    bare = pc.replace_substring_regex(cells, f"({ZONE_NAME[:-1]})+$", "")
    wall, offset, has_clock = read_stamps(bare, order)
    for zone in pc.unique(zones).drop_null().to_pylist():
        rows = true_rows(pc.equal(zones, zone)) & (wall != NONE) & (offset == NONE)
        try:
            earliest, latest = to_utc(wall[rows], zone)
        except pa.ArrowInvalid:
            wall[rows] = NONE
            continue
        offset[rows] = wall[rows] - latest
        wall[rows] = np.where(earliest == latest, wall[rows], NONE)
    return Stamps(wall, offset, has_clock)


def _unix_stamps(cells: pa.Array, valid: Mask) -> Stamps:
    digits = pc.list_element(pc.split_pattern(pc.if_else(valid, cells, "0"), "."), 0)
    counts = digits.cast(pa.int64()).to_numpy()
    units = np.select(
        [counts < 10**11, counts < 10**14, counts < 10**17], [SECOND, 10**6, 10**3], 1
    )
    valid = valid & (counts < LAST_DAY * DAY // units)
    return Stamps(np.where(valid, counts * units, NONE), np.zeros(len(cells), np.int64), valid)


def _halves(cells: pa.Array) -> tuple[pa.Array, pa.Array, Mask]:
    """The date with the hour, and the rest of the clock. A bare date gets a midnight."""
    has_clock = pc.match_substring(cells, ":")
    if has_clock.false_count:
        spaced = pc.replace_substring_regex(cells, RUN_TOGETHER, r"\1 \2:\3:\4")
        cells = pc.if_else(has_clock, cells, pc.utf8_rtrim(spaced, ":"))
        has_clock = pc.match_substring(cells, ":")
        cells = pc.if_else(has_clock, cells, pc.binary_join_element_wise(cells, "00:00", " "))
    halves = pc.split_pattern(cells, ":", max_splits=1)
    return pc.list_element(halves, 0), pc.list_element(halves, 1), true_rows(has_clock)


def _by_distinct(cells: pa.Array, parse: Callable[[str], tuple[int, ...]], width: int) -> Integers:
    coded = cells.dictionary_encode()
    parsed = np.array([parse(text) for text in coded.dictionary.to_pylist()], np.int64)
    found: Integers = parsed.reshape(-1, width).T.take(coded.indices.to_numpy(), axis=1)
    return found


def _day_and_hour(text: str, order: str | None) -> tuple[int, int]:
    match = DATE_AND_HOUR.fullmatch(text) if len(text) < 64 else None
    return (_day(match[1], order), int(match[2])) if match and int(match[2]) < 24 else (NONE, 0)


@lru_cache(maxsize=65_536)  # A directory's files share their dates.
def _day(text: str, order: str | None) -> int:
    if re.fullmatch(r"[0-9]{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = re.split(r"[-/., ]+", text.lower().strip(". "))
    if len(parts) != 3:
        return NONE
    for index, part in enumerate(parts[:2]):
        for number, month in enumerate(MONTHS, start=1):
            if len(part) >= 3 and month.startswith(part):
                parts[index] = str(number)
                if index == 0 or len(parts[2]) == 4:
                    order = ("mdy", "dmy")[index]
    if len(parts[0]) == 4:
        order = "ymd"
    if order in (None, SHOWN) or not all(part.isascii() and part.isdigit() for part in parts):
        return NONE
    year, month, day = (parts[str(order).index(letter)] for letter in "ymd")
    if len(year) == 2:
        year = ("20" if year < "70" else "19") + year
    with suppress(ValueError, OverflowError):
        if 0 <= (days := date(int(year), int(month), int(day)).toordinal() - EPOCH) < LAST_DAY:
            return days
    return NONE


@lru_cache(maxsize=16_384)
def _clock(text: str) -> tuple[int, int, int]:
    """The time within the hour, the hours that AM or PM adds, and the offset from UTC."""
    if (match := CLOCK.fullmatch(text)) is None:
        return NONE, NONE, NONE
    minute, second, fraction, half, zone, sign, zone_hours, zone_minutes = match.groups("")
    return (
        clock_time("", minute, second, fraction),
        {"am": 0, "pm": 12}.get(half.lower(), NONE),
        utc_offset(sign, zone_hours, zone_minutes) if zone or sign else NONE,
    )
