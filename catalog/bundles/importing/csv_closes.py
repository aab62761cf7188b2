"""How long a CSV file's bars are, and when each one closes. Too early a close is look-ahead."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.csv_header import TIME_ROLES
from drydock.catalog.bundles.importing.csv_layout import PADDING, SAMPLE_ROWS, Cells, CsvLayout
from drydock.catalog.bundles.importing.csv_times import (
    NONE,
    Stamps,
    date_order,
    read_stamps,
    to_utc,
)
from drydock.catalog.bundles.importing.options import ImportOptions, bar_spec
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import (
    NO_DAY,
    ROUND_THE_CLOCK,
    Calendar,
    Integers,
    calendar_named,
    venue_calendar,
)
from drydock.catalog.formats.columns import Mask
from drydock.catalog.formats.instants import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    format_duration,
    parse_duration,
)

Reject = Callable[[Mask, str], None]

# Days are closer than 24 hours where the clocks change, or a session opens late.
SHORTEST_DAY = 18 * HOUR
LATEST_OPENING = 3 * HOUR
GAPS_THAT_SHOW_A_RHYTHM = 4
DAILY = (
    f"--calendar (such as XNYS or {ROUND_THE_CLOCK}) if the dates are trading days, "
    "or --stamp open and --timezone if each bar runs for a day from its stamp"
)
TOO_LONG = "Bars longer than a day are not imported. Export daily bars instead"


class BarClock:
    def __init__(self, layout: CsvLayout, options: ImportOptions, csvdir: int | None) -> None:
        """`csvdir` is the length of a bar in the file's folder of zipline's csvdir."""
        self._layout, self._options, self._csvdir = layout, options, csvdir
        self.roles = [next(role for role in TIME_ROLES if role in layout.columns)]
        if self.roles == ["date"] and "time" in layout.columns:
            self.roles.append("time")
        self._timezone = (
            layout.timezone or options.timezone or ("UTC" if csvdir == MINUTE else None)
        )

    def text(self, cells: Cells) -> pa.Array:
        parts = [pc.utf8_trim(cells[role], PADDING) for role in self.roles]
        if len(parts) == 1:
            return parts[0]
        return pc.utf8_trim(pc.binary_join_element_wise(*parts, " "), PADDING)

    def stamps(self, cells: Cells) -> Stamps:
        return read_stamps(self.text(cells), self._date_order)

    def closes(self, cells: Cells, stamps: Stamps, good: Mask, reject: Reject) -> Integers:
        """`reject` takes rows out of `good`."""
        stamps = stamps._replace(wall=np.where(good, stamps.wall, 0))
        wall, stamp, daily = stamps.wall, self._stamp, self.length == DAY
        apart = np.abs(np.diff(wall[good]))
        closer = apart[(apart > 0) & (apart < min(self.length, SHORTEST_DAY))]
        if len(closer) and not self._options.interval:
            lengths = f"{format_duration(self.length)} and {format_duration(int(closer.min()))}"
            raise self._layout.question(f"its rows are both {lengths} apart", "--interval")
        dates = daily and not (wall % DAY).any()
        if stamp is None and daily and (calendar := self._calendar):
            if dates and not (calendar.never_pauses and self._is_local(stamps, good)):
                return self._session_closes(calendar, wall // DAY, good, reject)
            if dates:
                stamp = "open"
            elif self._at_openings:
                instants = self._instants(stamps)[1]
                days = calendar.day_opened_near(instants, LATEST_OPENING)
                self._require_known(calendar, instants[good] // DAY)
                reject(days == NO_DAY, f"{{!r}} is not when a session of {calendar.name} opens")
                return calendar.close_of(days)
        self._require_settled(stamp, stamps, good, dates)

        if daily and stamp == "open":
            closes = self._day_ends(stamps)
        else:
            earliest, latest = self._instants(stamps)
            if not daily:
                cause = f"{{!r}} comes twice or never in {self._timezone}, as the clocks change"
                reject(earliest != latest, cause)
            closes = latest + (self.length if stamp == "open" else 0)
        if self.roles == ["close_time"]:  # Often one unit short of the close.
            closes = -(-closes // SECOND) * SECOND
        elif stamp == "open" and "close_time" in cells:
            longer = self._lengths(cells, stamps) > self.length + HOUR * daily
            reject(longer, f"{{!r}} closes more than {format_duration(self.length)} later")
        reject(closes < 0, "{!r} is before 1970")
        return closes

    def is_last(self, wall: int) -> bool:
        return all(stamps.wall.max() <= wall for stamps in self._all_stamps())

    @cached_property
    def length(self) -> int:
        given = parse_duration(self._options.interval) if self._options.interval else self._csvdir
        if stated := self._stated_length:
            said = f"{self._layout.path}: it says that its bars last {format_duration(stated)}"
            if stated > DAY:
                raise DataError(f"{said}. {TOO_LONG}.")
            if given not in (None, stated) or not bar_spec(stated):
                advice = "Leave out --interval" if bar_spec(stated) else "Export another length"
                raise DataError(f"{said}. {advice}.")
            return stated
        if given and given != DAY:
            return given
        walls = np.unique(self._sample.wall)
        spacings, counts = np.unique(np.diff(walls), return_counts=True)
        if len(spacings) and spacings[0] >= SHORTEST_DAY:
            return self._daily_length(walls, given)
        if given or (len(walls) < 2 and not (walls % DAY).any()):
            return DAY
        # The usual spacing is the length, unless some rows are closer still.
        if len(walls) > 2 and counts.argmax() == 0 and bar_spec(length := int(spacings[0])):
            return length
        least = f" (some are {format_duration(int(spacings[0]))} apart)" if len(spacings) else ""
        raise self._layout.question(
            f"its rows do not show how long a bar is{least}", "--interval, from 1s to 1d"
        )

    def _daily_length(self, walls: Integers, given: int | None) -> int:
        """Rows that are days apart are daily if they mostly fall on neighbouring trading days."""
        gaps = (np.diff(walls) + DAY // 2) // DAY
        days = walls // DAY
        if (calendar := self._calendar) and calendar.knows(days[0], days[-1]):
            traded = np.diff(calendar.days.searchsorted(days))
        else:
            dates = days.astype("datetime64[D]")
            traded = np.busday_count(dates[:-1], dates[1:])
        # Months are 28 to 31 days apart.
        others = np.where((gaps >= 28) & (gaps <= 31), 30, gaps)[(gaps > 1) & (traded > 1)]
        counts = np.bincount(others, minlength=1)
        usual, neighbours = int(counts.argmax()), len(gaps) - len(others)
        apart = f"its rows are mostly {usual} days apart"
        in_rhythm = np.count_nonzero(gaps == usual) if usual < 28 else counts[usual]
        if usual and in_rhythm >= max(GAPS_THAT_SHOW_A_RHYTHM, 0.75 * len(gaps)):
            raise DataError(f"{self._layout.path}: {apart}. {TOO_LONG}.")
        if not given and counts[usual] > neighbours:
            raise DataError(
                f"{self._layout.path}: {apart}. {TOO_LONG}, or pass --interval 1d if each row is "
                "of a single day."
            )
        if not given and len(walls) == 2 and (walls % DAY).any() and not self._at_openings:
            raise self._layout.question("its rows do not show how long a bar is", "--interval")
        return DAY

    @cached_property
    def _stated_length(self) -> int | None:
        if self._layout.length or self.roles == ["close_time"]:
            return self._layout.length
        if "close_time" in self._layout.columns:
            for cells, _ in self._layout.blocks([*self.roles, "close_time"]):
                lengths = self._lengths(cells, self.stamps(cells))
                # An exchange cuts a bar short when it halts, so one row does not decide.
                if len(lengths := np.sort(lengths[lengths > 0])):
                    return int(lengths[len(lengths) // 2])
        return None

    def _lengths(self, cells: Cells, stamps: Stamps) -> Integers:
        """From each stamp to its row's close time, or 0 if either is not a time of day."""
        ends = read_stamps(pc.utf8_trim(cells["close_time"], PADDING), self._date_order)
        known = (stamps.wall != NONE) & (ends.wall != NONE) & ends.has_clock
        known &= (stamps.offset == NONE) == (ends.offset == NONE)
        known &= stamps.has_clock | (self.roles == ["open_time"])
        shift = np.where(known & (stamps.offset != NONE), ends.offset - stamps.offset, 0)
        return np.where(known, -((stamps.wall - ends.wall + shift) // SECOND) * SECOND, 0)

    @cached_property
    def _stamp(self) -> str | None:
        stated = self._layout.export.stamp
        if self.roles == ["close_time"]:
            stated = "close"
        elif self.roles == ["open_time"] or self._stated_length:
            stated = "open"
        if stated and self._options.stamp not in (None, stated):
            raise DataError(
                f"{self._layout.path}: it says that its times are when its bars {stated}. "
                "Leave out --stamp, or name that column timestamp with --columns."
            )
        return stated or self._options.stamp or ("close" if self._csvdir == MINUTE else None)

    def _require_settled(self, stamp: str | None, stamps: Stamps, good: Mask, dates: bool) -> None:
        question = self._layout.question
        if stamp == "close" and not stamps.has_clock[good].any():
            raise question("its dates have no time of day, so they are not closes", DAILY)
        zoneless = (good & (stamps.offset == NONE)).any() and not self._timezone
        if stamp is None or zoneless:
            wanted = ["--stamp open or --stamp close"] if stamp is None else []
            wanted += ["--timezone, such as UTC"] if zoneless else []
            unknown = "the zone of its times" if stamp else "when its bars close"
            options = DAILY if stamp is None and dates else ", and ".join(wanted)
            raise question(f"it does not say {unknown}", options)

    def _instants(self, stamps: Stamps) -> tuple[Integers, Integers]:
        """The earliest and latest that each stamp can mean."""
        zoneless = stamps.offset == NONE
        stated = stamps.wall - np.where(zoneless, 0, stamps.offset)
        if not (self._timezone and zoneless.any()):
            return stated, stated
        earliest, latest = to_utc(stamps.wall, self._timezone)
        return np.where(zoneless, earliest, stated), np.where(zoneless, latest, stated)

    def _is_local(self, stamps: Stamps, good: Mask) -> bool:
        """Whether its days are those of another zone than UTC."""
        if (stamps.offset[good] == NONE).all():
            return bool((self._instants(stamps)[1] != stamps.wall)[good].any())
        return bool((self._day_starts % DAY).any())

    def _day_ends(self, stamps: Stamps) -> Integers:
        """A day ends at the same local time on the next, whether that is 23 or 25 hours on."""
        ends = self._instants(stamps._replace(wall=stamps.wall + DAY))[1]
        if not (stated := stamps.offset != NONE).any() or not len(starts := self._day_starts):
            return ends
        # An offset does not say when it will change, but the next day's row shows it.
        for change in (HOUR, -HOUR):
            moved = stated & ~np.isin(ends, starts) & np.isin(ends + change, starts)
            ends = np.where(moved, ends + change, ends)
        return ends

    @cached_property
    def _day_starts(self) -> Integers:
        found = np.empty(0, np.int64)
        for wall, offset, _ in self._all_stamps():
            stated = (wall != NONE) & (offset != NONE)
            found = np.union1d(found, wall[stated] - offset[stated])
        return found

    def _session_closes(
        self, calendar: Calendar, days: Integers, good: Mask, reject: Reject
    ) -> Integers:
        self._require_known(calendar, days[good])
        reject(~calendar.reaches(days), "{!r} is in the future")
        closes = calendar.close_of(days)
        reject(closes == NO_DAY, f"{{!r}} is not a trading day of {calendar.name}")
        return closes

    def _require_known(self, calendar: Calendar, days: Integers) -> None:
        if cause := calendar.ignorance_of(days):
            raise self._layout.question(
                cause, "--stamp open and --timezone, to close each bar a day after its stamp"
            )

    @cached_property
    def _at_openings(self) -> bool:
        """Whether daily rows are stamped with the opening of their session."""
        calendar, sample = self._calendar, self._sample
        if not calendar or ((sample.offset == NONE).any() and not self._timezone):
            return False
        instants = self._instants(sample)[1]
        if calendar.never_pauses or np.isin(instants, calendar.closes).any():
            return False
        return bool(np.isin(instants, calendar.opens).mean() > 0.5)

    @cached_property
    def _sample(self) -> Stamps:
        """The readable stamps of the first rows, to about `SAMPLE_ROWS` different ones."""
        nothing = np.empty(0, np.int64)
        found: list[Sequence[np.ndarray]] = [(nothing, nothing, np.empty(0, bool))]
        for stamps in self._all_stamps():
            walls, first = np.unique(stamps.wall, return_index=True)
            found.append([column[first[walls != NONE]] for column in stamps])
            if len(np.unique(np.concatenate([it[0] for it in found]))) > SAMPLE_ROWS:
                break
        return Stamps(*map(np.concatenate, zip(*found, strict=True)))

    def _all_stamps(self) -> Iterator[Stamps]:
        return (self.stamps(cells) for cells, _ in self._layout.blocks(self.roles))

    @cached_property
    def _date_order(self) -> str | None:
        return self._options.date_order or self._layout.date_order(
            self.roles, lambda cells: date_order(self.text(cells)), self._layout.export.dotted_order
        )

    @cached_property
    def _calendar(self) -> Calendar | None:
        options = self._options
        venue = options.venue or (options.instrument_id or "").rpartition(".")[2]
        name = options.calendar or venue_calendar(venue)
        return calendar_named(name) if name else None
