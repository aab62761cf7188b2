"""What a header says besides the names of its columns: whose export it is, and its units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND

DATABENTO_LENGTHS = {"32": SECOND, "33": MINUTE, "34": HOUR, "35": DAY}
BILLIONTHS = -9
POWERS = {
    9: r"billions?|bn|milliarden|mrd",
    6: r"millions?|millionen|millones|mio|mln|mn|mm|m|1?,?000,?000s?",
    3: r"thousands?|tausend|tsd|milliers|k|x?1?[,.]?000s?",
    2: r"hundreds?|x?100s?|00s",
}
SMALL_CHANGE = re.compile(r"(?i)\b(cents?|pence|gbx|usx|zac|(?-i:GBp))\b")
UTC_IN_NAME = re.compile(r"(?i)\b(utc|gmt)\b(?!\s*[-+])")


@dataclass(frozen=True)
class Export:
    """A vendor's habits, where they are not what the names of its columns would suggest."""

    marks: str = ""
    """Names that together tell its header from others, as `plain_name` spells them."""

    roles: Mapping[str, str] = field(default_factory=dict)
    stamp: str | None = None
    dotted_order: str | None = None
    """The order of its dates, which are written as 01.02.2024."""

    blank_volume: bool = False
    """Whether it leaves the volume empty where it knows none."""

    split_adjusted: bool = False


DATABENTO = Export(
    "tsevent rtype publisherid", {"tsevent": "open_time", "instrumentid": "instrument_number"}
)
METATRADER = Export("tickvol", stamp="open")
EXPORTS = (
    DATABENTO,
    # Polygon
    Export("windowstart", {"windowstart": "open_time"}),
    # Dukascopy
    Export("gmttime", {"gmttime": "open_time"}, dotted_order="dmy"),
    Export("localtime", {"localtime": "open_time"}, dotted_order="dmy"),
    # Investing.com
    Export("price vol change", {"price": "close"}, blank_volume=True),
    Export("zuletzt eröffn", {"zuletzt": "close", "eröffn": "open"}, blank_volume=True),
    # Yahoo
    Export("adjclose", split_adjusted=True),
    Export("stocksplits", split_adjusted=True),
)


def plain_name(name: str) -> str:
    """A unit in brackets, as in `Open (USD)`, is not part of the name."""
    return re.sub(r"[(\[].*|[\W_]", "", name.lower())


def export_of(header: Sequence[str]) -> Export:
    names = set(map(plain_name, header))
    if "tickvol" in names and any("<" in name for name in header):
        return METATRADER
    return next((it for it in EXPORTS if names.issuperset(it.marks.split())), Export())


def stated_power(label: str) -> int:
    """The power of ten in a label such as `Volume ('000)` or `millions of shares`."""
    words = re.findall(r"[^\W_]+(?:[,.]\d\w*)*", label.lower())
    return next((n for n, it in POWERS.items() if any(re.fullmatch(it, w) for w in words)), 0)


def counts_billionths(stamps: Sequence[str], prices: Sequence[str]) -> bool:
    """Databento's decimals all have a point, unless a spreadsheet has saved whole ones since."""
    if not all(re.fullmatch(r"-?[0-9]+", price) for price in prices):
        return False
    return all(map(str.isdigit, stamps)) or any(len(price) > 6 for price in prices)
