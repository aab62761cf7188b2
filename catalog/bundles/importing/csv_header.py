"""Where the table of bars is in a CSV file, and what its columns hold."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from drydock.catalog.bundles.importing.csv_exports import (
    BILLIONTHS,
    DATABENTO,
    DATABENTO_LENGTHS,
    SMALL_CHANGE,
    UTC_IN_NAME,
    counts_billionths,
    export_of,
    plain_name,
    stated_power,
)
from drydock.catalog.bundles.importing.csv_layout import (
    HEAD_LINES,
    PADDING,
    SEPARATORS,
    CsvLayout,
    first_lines,
    opened,
    split_lines,
)
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.errors import DataError
from drydock.catalog.quality.prices import PRICES

# Each role's names, in lower case and without spaces or punctuation.
_NAMES = {
    "date": "date day tradedate datum fecha data",
    "time": "time zeit uhrzeit heure hora",
    "timestamp": "timestamp datetime",
    "open_time": "opentime",
    "close_time": "closetime",
    "open": "open o openprice eröffnung erster ouverture apertura abertura",
    "high": "high h highprice hoch höchst plushaut máximo massimo",
    "low": "low l lowprice tief tiefst plusbas mínimo minimo",
    "close": "close c closeprice closelast schluss schlusskurs clôture cierre chiusura",
    "volume": "volume v vol volumen",
    "tick_volume": "tickvol tickvolume",
    "symbol": "symbol ticker",
    "dividend": "dividend dividends",
    "split": "split splits stocksplits",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
TIME_ROLES = ("open_time", "timestamp", "date", "time", "close_time")
NAME_THEM = "Name each in order, with - to skip one: --columns date,open,high,low,close,-,volume"
KLINES = "open_time,open,high,low,close,volume,close_time"
# An open time, five values, a close time that is one unit short of a second, and five more.
KLINES_ROW = re.compile(r"\W?\d{13}(\d{3})?\b.*\b\d{10}(\d{3})?999\b(\W+\w+){5}")
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*")


def read_layout(path: Path, options: ImportOptions) -> CsvLayout:
    with opened(path, options.encoding):  # For its explanation of an error.
        return _layout(path, options.encoding, first_lines(path, options.encoding), options.columns)


def columns_by_role(
    path: Path, names: Sequence[str], roles: Iterable[str | None], allowed: Iterable[str] | None
) -> dict[str, int]:
    """`roles` has that of each name. With `allowed`, the user gave the names, and all must fit."""
    columns: dict[str, int] = {}
    for index, (name, role) in enumerate(zip(names, roles, strict=True)):
        if role is None:
            if allowed and name.strip() not in ("", "-"):
                raise DataError(f"--columns names {name!r}. Use -, or {', '.join(allowed)}.")
        elif columns.setdefault(role, index) != index:
            raise DataError(
                f"{path}: columns {columns[role] + 1} and {index + 1} both hold the {role}. "
                "Choose with --columns, giving - for each column to skip."
            )
    return columns


def table_width(
    path: Path,
    rows: Sequence[list[str]],
    first: int,
    names: Sequence[str],
    columns: dict[str, int],
    given: bool,
) -> int:
    """Rows may end in a separator that the header lacks, or the other way round."""
    if not (widths := [len(row) for row in rows[first:] if len(row) > max(columns.values())]):
        raise DataError(f"{path}, line {first + 1}: it has too few cells for {','.join(names)}.")
    width = max(widths, key=widths.count)
    if not given and any(any(row[len(names) :]) for row in rows[first:] if len(row) == width):
        return len(names)
    return width


def _layout(path: Path, encoding: str | None, lines: Sequence[str], given: str | None) -> CsvLayout:
    if not any(line.strip() for line in lines):
        raise DataError(f"{path}: it is empty. Export it again.")
    cells = [re.split(f"[{SEPARATORS}]", line) for line in lines]
    header = next((i for i, row in enumerate(cells) if {*_roles(row)} >= set(PRICES)), None)
    numeric = (i for i, row in enumerate(cells) if sum(map(_is_number, row)) >= len(PRICES))
    sample = next(numeric, None) if header is None else header
    if header is None and not given and any(KLINES_ROW.match(line[:500]) for line in lines):
        given = KLINES
    if sample is None or (header is None and not given):
        raise DataError(
            f"{path}: none of its first {HEAD_LINES} lines names the open, high, low and close, "
            f"a price and size, or a bid and ask. {NAME_THEM}"
        )
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)  # A comma may be a decimal mark, so it comes last.
    separator = sniffer.sniff(lines[sample], SEPARATORS).delimiter
    rows = [[cell.strip(PADDING) for cell in row] for row in split_lines(lines, separator)]
    names = given.split(",") if given else rows[sample]
    columns = columns_by_role(path, names, _roles(names), _NAMES if given else None)
    if absent := [role for role in PRICES if role not in columns]:
        raise DataError(f"{path}: no column holds the {absent[0]}. Name it in --columns.")

    # Until the rows come titles, units, or yfinance's lines for the ticker and the date.
    ticker, first = None, 0 if header is None else header + 1
    while first < len(rows):
        roles = list(map(_role, row := rows[first]))
        if "symbol" in roles and len(row) == len(names):
            ticker = row[columns["close"]]
        elif any(map(_is_number, row)) or (row and row[0][:1].isdigit()):
            break
        elif not columns.keys() & TIME_ROLES:
            columns |= {role: index for index, role in enumerate(roles) if role in TIME_ROLES}
        first += 1
    if first == len(rows):
        raise DataError(f"{path}: it has a header and no rows. Export it again.")
    if not columns.keys() & TIME_ROLES:
        if names[0]:
            raise DataError(f"{path}: no column is named as a date or time. {NAME_THEM}")
        columns["date"] = 0  # An index that pandas wrote.
    if not given and not columns.keys() & {"volume", "tick_volume"}:
        raise DataError(
            f"{path}: no column is named as the volume. {NAME_THEM} (leave out volume to make it 0)"
        )
    width = table_width(path, rows, first, names, columns, bool(given))
    layout = CsvLayout(path, columns, encoding, separator, first, width, ticker)
    # With --columns, a header of unknown names may still state units.
    top = max(first - 1, 0) if header is None else header
    labels = [row for row in rows[top:first] if len(row) > max(columns.values())]
    labels = [row for row in labels if labels[0] is row or "symbol" not in map(_role, row)]
    body = [row for row in rows[first:] if len(row) == width]
    return _as_labelled(layout, labels, body, named=bool(given)) if labels else layout


def _as_labelled(
    layout: CsvLayout, labels: Sequence[list[str]], rows: Sequence[list[str]], named: bool
) -> CsvLayout:
    """With what its header, and any line of units, say about the values below them."""
    export, length = export_of(labels[0]), None
    label = {role: " ".join(row[at] for row in labels) for role, at in layout.columns.items()}
    powers = {"volume": stated_power(label.get("volume", ""))}
    odd = [label[it] for it in PRICES if SMALL_CHANGE.search(label[it]) or stated_power(label[it])]
    if odd and not named:
        raise layout.question(
            f"{odd[0]!r} states a unit that may not be that of the instrument's prices",
            "--columns, naming each column, to take them as they are written",
        )
    if export is DATABENTO:
        names = list(map(plain_name, labels[0]))
        stamps, kinds = ([row[names.index(it)] for row in rows] for it in ("tsevent", "rtype"))
        length = DATABENTO_LENGTHS.get(kinds[0]) if kinds else None
        prices = [row[layout.columns[role]] for row in rows for role in PRICES]
        if counts_billionths(stamps, list(filter(_is_number, prices))):
            powers |= dict.fromkeys(PRICES, BILLIONTHS)
    in_utc = any(UTC_IN_NAME.search(label.get(role, "")) for role in TIME_ROLES)
    if named:  # The user has said which end of a bar its time is, or will.
        export = replace(export, stamp=export.stamp if "tick_volume" in label else None)
    return replace(
        layout, export=export, powers=powers, timezone="UTC" if in_utc else None, length=length
    )


def _roles(header: Sequence[str]) -> list[str | None]:
    """A vendor's own name for a role counts only where no column has a usual one."""
    usual = list(map(_role, header))
    own = {name: role for name, role in export_of(header).roles.items() if role not in usual}
    return [role or own.get(plain_name(name)) for name, role in zip(header, usual, strict=True)]


def _role(name: str) -> str | None:
    return ROLES.get(plain_name(name))


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip(PADDING)[:64]))
