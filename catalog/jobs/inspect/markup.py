"""Users' text, times and tables as HTML."""

import re
from html import escape

from drydock.catalog.engine.report import Section
from drydock.catalog.formats.instants import UNITS, format_instant

# Python calls these printable, but they leave no mark: fillers, joiners and variation selectors.
BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
UNUSUAL = re.compile(r"[^ -~]|^ | $|(?<= ) ")


def text(value: str | int, form: str = "<mark>{}</mark>") -> str:
    """A character that is invisible, or turns the text around, is shown by its code in `form`."""

    def shown(match: re.Match[str]) -> str:
        seen = match[0].isprintable() and match[0] != " " and not BLANK.match(match[0])
        return match[0] if seen else form.format(f"U+{ord(match[0]):04X}")

    return f"{value:,}" if isinstance(value, int) else UNUSUAL.sub(shown, escape(value))


def moment(instant: int) -> str:
    return f"<time>{format_instant(instant)[:19].replace('T', ' ')}</time>"


def roughly(nanoseconds: int) -> str:
    units = (unit for unit, length in UNITS.items() if length <= nanoseconds and unit != "w")
    unit = next(units, "s")
    amount = f"{nanoseconds / UNITS[unit]:,.1f}".removesuffix(".0")
    return f"{amount} {'min' if unit == 'm' else unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def folded(title: str, body: str, kind: str = "") -> str:
    """However long `body` is, it takes one line until it is opened."""
    return f'<details class="folded {kind}"><summary>{text(title)}</summary>{body}</details>'


def table(section: Section, kind: str = "") -> str:
    if not section.rows:
        return ""
    head = "".join(f"<th>{text(column)}</th>" for column in section.columns)
    rows = ("".join(f"<td>{text(cell)}</td>" for cell in row) for row in section.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    whole = f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'
    return folded(f"{section.title} ({len(section.rows):,})", whole, kind)
