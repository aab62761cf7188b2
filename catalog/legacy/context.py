"""What a conversion may know beyond the file in hand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Precision


class Instrument(NamedTuple):
    ts_init: int
    precision: Precision


@dataclass
class Context:
    instruments: dict[str, Instrument] = field(default_factory=dict)
    """The latest definition of each, by instrument ID."""

    def learn(self, definitions: Iterable[pa.Table]) -> None:
        """Take in instrument definitions that are in the current format."""
        for table in definitions:
            wanted = {"id", "price_precision", "size_precision"}.intersection(table.column_names)
            rows = table.select(list(wanted)).to_pylist()
            for row, time in zip(rows, ts_init(table).tolist(), strict=True):
                known = self.instruments.get(row["id"])
                if known is None or known.ts_init <= time:
                    # An equity has no size precision: it trades in whole shares.
                    precision = Precision(row["price_precision"], row.get("size_precision", 0))
                    self.instruments[row["id"]] = Instrument(time, precision)

    def precision_of(self, instrument_id: str | None) -> Precision:
        known = self.instruments.get(instrument_id or "")
        return known.precision if known else Precision()
