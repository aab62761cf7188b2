"""The instrument and status columns that releases gave up by 1.197."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import TIMESTAMP, is_text
from drydock.catalog.formats.conforming import cast_exactly
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import DAY, EPOCH, LAST_INSTANT
from drydock.catalog.legacy import instruments
from drydock.catalog.legacy.adjustments import respelling
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import as_text
from drydock.catalog.legacy.shape import Derived, Shape, SourceRows

LATER = {shape.family.name: shape for shape in instruments.SHAPES}
BETFAIR_PLACES = 2
NO_HANDICAP = -9_999_999.0
BLANK = ("", "None")


def _end_of_expiry_date(batch: SourceRows) -> pa.Array:
    """The last day could be traded, and 2.x would refuse orders after an earlier instant."""
    dates = as_text("expiry_date", batch.column("expiry_date"))
    dates = cast_exactly("expiry_date", dates, pa.date32(), "it is not a date")
    detail = "expiration_ns, as the last instant of expiry_date in UTC"
    batch.alterations.note(Altered.ASSUMED, detail, len(dates))
    days = pc.max_element_wise(dates.view(pa.int32()).cast(pa.int64()), -2, skip_nulls=False)
    ends = pc.subtract(pc.multiply(pc.add(days, 1), DAY), 1)
    never = pc.greater_equal(days, LAST_INSTANT // DAY)
    return pc.if_else(never, LAST_INSTANT, ends).view(TIMESTAMP)


def _expiry_read_again(batch: SourceRows) -> pa.Array:
    days = (date.fromisoformat(text) for text in batch.column("expiry_date").to_pylist())
    return pa.array(min((day.toordinal() - EPOCH + 1) * DAY - 1, LAST_INSTANT) for day in days)


def _dated(name: str) -> Shape:
    """Up to 1.179, a contract had an expiry date and no activation."""
    return replace(
        LATER[name],
        requires={"expiry_date": is_text},
        derived={
            "expiration_ns": Derived(["expiry_date"], _end_of_expiry_date, _expiry_read_again)
        },
        defaults={**LATER[name].defaults, "activation_ns": 0},
    )


def _number(name: str, kind: pa.DataType, parse: Callable[[str], float], blank: float) -> Derived:
    def compute(batch: SourceRows) -> pa.Array:
        text = as_text(name, batch.column(name)).fill_null("")
        is_blank = pc.is_in(text, pa.array(BLANK))
        detail = f"{name}, which was blank, as {blank}"
        batch.alterations.note(Altered.FILLED, detail, is_blank.true_count)
        return cast_exactly(name, pc.if_else(is_blank, str(blank), text), kind)

    def read_again(batch: SourceRows) -> pa.Array:
        texts = batch.column(name).to_pylist()
        return pa.array((blank if it in (None, *BLANK) else parse(it) for it in texts), kind)

    return Derived([name], compute, read_again)


def _places(kind: str, batch: SourceRows) -> pa.Array:
    if (digits := getattr(batch.supplied.precision, kind)) is None:
        digits = BETFAIR_PLACES
        detail = f"{kind}_precision {digits}, as later releases have it; to change it, --precision"
        batch.alterations.note(Altered.ASSUMED, detail, batch.table.num_rows)
    return pa.repeat(pa.scalar(digits, pa.uint8()), batch.table.num_rows)


def _step(kind: str, batch: SourceRows) -> pa.Array:
    digits = getattr(batch.supplied.precision, kind)
    step = instruments.least_step(BETFAIR_PLACES if digits is None else digits)
    return pa.repeat(step, batch.table.num_rows)


BETTING_IDS = ("event_type_id", "competition_id", "event_id", "selection_id")
BETTING = LATER["BettingInstrument"]
# Up to 1.188 it stated no precision, and up to 1.180 its numbers were text.
UNLABELLED_BETTING = replace(
    BETTING,
    defaults={
        **BETTING.defaults,
        **{f"{it}_precision": Derived([], partial(_places, it)) for it in ("price", "size")},
        **{f"{it}_increment": Derived([], partial(_step, it)) for it in ("price", "size")},
    },
)
STATES = {"OPEN": "TRADING", "REOPEN": "TRADING", "CLOSED": "CLOSE"}

SHAPES = [
    *map(_dated, ("CryptoFuture", "FuturesContract", "OptionContract")),
    UNLABELLED_BETTING,
    replace(
        UNLABELLED_BETTING,
        requires=dict.fromkeys(BETTING_IDS, is_text),
        derived={
            **{name: _number(name, pa.uint64(), int, 0) for name in BETTING_IDS},
            "selection_handicap": _number("selection_handicap", pa.float64(), float, NO_HANDICAP),
        },
    ),
    Shape(
        FAMILIES["InstrumentStatus"],
        requires={"status": is_text},
        renamed={"action": "status", "reason": "halt_reason", "trading_event": "trading_session"},
        adjusted={"status": [respelling(STATES)]},
    ),
]
