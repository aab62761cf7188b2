"""From the text of a block's cells to exact values. A cell that holds none makes a bad row."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.csv_layout import PADDING, CellTable
from drydock.catalog.bundles.importing.csv_numbers import read_numbers
from drydock.catalog.bundles.importing.csv_times import LAST_DAY, NONE, read_stamps, to_utc
from drydock.catalog.bundles.importing.source import ImportSource
from drydock.catalog.bundles.importing.ticks.block import ZERO, Block, is_blank
from drydock.catalog.bundles.importing.ticks.layouts import TickLayout
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.columns import DECIMAL, Mask, true_rows
from drydock.catalog.formats.instants import DAY

# HistData's clock, which has no colons.
RUN_TOGETHER = r"^(\d{8} \d\d)(\d\d)(\d\d)(\d{3})$"
FRACTION = r"^(?P<head>.*:\d\d:\d\d|\d{9,10})[.,](?P<digits>\d{1,9})(?P<tail>\D.*)?$"
NOT_A_TIME = "{!r} is not a time from 1970 to 2262"


class Dialect(Protocol):
    """How a file writes its values."""

    layout: TickLayout

    @property
    def mark(self) -> str: ...

    @property
    def date_order(self) -> str | None: ...

    @property
    def table(self) -> CellTable: ...

    def require_precision(self, name: str, kind: str, cell: str) -> None: ...


class TextBlock(Block):
    def __init__(
        self, source: ImportSource, places: Integers, cells: dict[str, pa.Array], file: Dialect
    ) -> None:
        super().__init__(source, places)
        self.cells, self.file, self.vendor = cells, file, file.layout.vendor
        columns = iter(cells.values())
        if (empty := is_blank(next(columns))).any():
            self.good = ~np.logical_and.reduce([empty, *map(is_blank, columns)])

    def text(self, role: str) -> pa.Array:
        return self.cells[role] if self.vendor else pc.utf8_trim(self.cells[role], PADDING)

    def number(
        self, role: str, kind: str, *, optional: bool = False, rounding: bool = True
    ) -> tuple[pa.Array, Mask]:
        """The "price" or "size" in each cell, and which cells are blank. Those give 0."""
        cells = self.cells[role]
        if optional and (empty := is_blank(cells)).any():  # Spares the slow reading.
            cells = pc.if_else(empty, "0", cells)
        values, blank, too_fine = read_numbers(cells, self.file.mark)
        if values.null_count:
            wrong = true_rows(values.is_null()) & ~(blank & optional)
            self.reject(wrong, f"its {role} is {{!r}}, which is not a number", cells)
            values = values.fill_null(ZERO)
        if too_fine.any() and rounding:
            self.file.require_precision(role, kind, cells.filter(too_fine)[0].as_py())
        self.source.tallies["Values rounded to the 16 places of a catalog"] += int(too_fine.sum())
        return self.measured(values, kind, rounding), blank | empty if optional else blank

    def quoted_size(self, role: str) -> tuple[pa.Array, Mask]:
        if role in self.cells:
            return self.number(role, "size", optional=bool(self.vendor))
        if (given := self.source.options.quote_size) is None:
            raise self.file.table.question(
                f"it has no {role}, which limits what a backtest can fill",
                "--quote-size, such as 1000000",
            )
        sizes = pa.repeat(pa.scalar(Decimal(given), DECIMAL), len(self.good))
        return self.measured(sizes, "size"), np.zeros(len(self.good), bool)

    def choice(self, role: str, codes: Mapping[str, int]) -> Integers:
        cells, words = self.cells[role], pa.array(codes)
        if (found := pc.index_in(cells, words)).null_count:
            found = pc.index_in(pc.ascii_lower(pc.utf8_trim(cells, PADDING)), words)
            cause = f"its {role} is {{!r}}, and not one of {', '.join(filter(None, codes))}"
            self.reject(true_rows(found.is_null()), cause, cells)
        chosen: Integers = np.array(list(codes.values()))[found.fill_null(0).to_numpy()]
        return chosen

    def integer(self, role: str, optional: bool = False) -> Integers:
        """An `optional` one is 0 where it is blank."""
        cells = self.cells[role]
        with suppress(pa.ArrowInvalid):
            counts: Integers = cells.cast(pa.int64()).to_numpy()
            if counts.min() >= 0:
                return counts
        whole = pc.match_substring_regex(cells, r"^\d{1,18}$")
        wrong = ~true_rows(whole) & ~(is_blank(cells) & optional)
        self.reject(wrong, f"its {role} is {{!r}}, which is not a whole number", cells)
        return np.asarray(pc.if_else(whole, cells, "0").cast(pa.int64()))

    def times(self) -> dict[str, Integers]:
        """A row that does not say when it was received takes the time of its event."""
        roles: list[str] = [it for it in ("date", "time") if it in self.cells]
        roles = ["timestamp"] if "timestamp" in self.cells else roles or ["ts_init"]
        event = self.instants(*roles)
        received = self.instants("ts_init") if "ts_init" in self.cells else event
        return {"ts_event": event, "ts_init": received}

    def instants(self, *roles: str, optional: bool = False) -> Integers:
        if not self.vendor:
            parts = [self.text(role) for role in roles]
            return self._written_times(pc.binary_join_element_wise(*parts, " "))
        counts = self.integer(roles[0], optional)
        unit = 1000 if self.vendor == "tardis" else np.where(counts < 10**14, 10**6, 1000)
        # Before 1973, it is a count of some other unit.
        wrong = (counts < 10**17 // unit) | (counts >= LAST_DAY * DAY // unit)
        self.reject(wrong & ((counts != 0) | (not optional)), NOT_A_TIME, self.cells[roles[0]])
        return counts * unit

    def _written_times(self, cells: pa.Array) -> Integers:
        """Fractions are read apart, as `read_stamps` parses each distinct clock by itself."""
        text = pc.replace_substring_regex(cells, RUN_TOGETHER, r"\1:\2:\3.\4")
        parts = pc.extract_regex(text, FRACTION)
        head, digits, tail = parts.flatten()
        nanoseconds = pc.utf8_rpad(digits.fill_null(""), 9, "0").cast(pa.int64()).to_numpy()
        text = pc.coalesce(pc.binary_join_element_wise(head, tail, ""), text)
        stamps = read_stamps(text, self.file.date_order)
        if (timeless := stamps.wall == NONE).any():
            serial = true_rows(pc.match_substring_regex(cells, r"^\d{5}[.,]\d+$"))
            self.reject(serial, "{!r} is a spreadsheet's day number: format it as a time", cells)
            self.reject(timeless, NOT_A_TIME, cells)
        self.reject(~stamps.has_clock, "{!r} has no time of day", cells)
        wall, zoneless = np.where(self.good, stamps.wall, 0), stamps.offset == NONE
        times: Integers = wall - np.where(zoneless, 0, stamps.offset)
        if (zoneless & self.good).any():
            if (zone := self.source.options.timezone) is None:
                raise self.file.table.question(
                    "it does not say the zone of its times", "--timezone, such as UTC"
                )
            earliest, latest = to_utc(wall, zone)
            cause = f"{{!r}} comes twice or never in {zone}, as the clocks change"
            self.reject(zoneless & (earliest != latest), cause, cells)
            times = np.where(zoneless, latest, times)
        self.reject(times < 0, NOT_A_TIME, cells)
        times += nanoseconds
        return times
