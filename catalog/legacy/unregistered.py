"""Telling the operator of currencies in records that Nautilus does not have built in."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.columns import is_text, plain
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.record_rules import MONEY
from drydock.catalog.legacy.alterations import Alterations, Altered

CODES = {"currency", "base_currency", "quote_currency", "settlement_currency"}
WITH_MONEY = {*MONEY.split(), "balances", "margins", "commissions"}
BUILT_IN = "|".join(map(re.escape, CURRENCY_PRECISIONS))


def note_currencies(records: pa.Table, alterations: Alterations) -> None:
    for field, column in zip(records.schema, records.columns, strict=True):
        if field.name in CODES | WITH_MONEY and is_text(field.type):
            _note(field.name, plain(column), alterations)


def _note(name: str, text: pa.Array, alterations: Alterations) -> None:
    if name in CODES:
        codes = text
    else:
        if name in MONEY.split():
            text = text.filter(pc.invert(pc.match_substring_regex(text, f" ({BUILT_IN})$")))
        others = pc.replace_substring_regex(text, f' ({BUILT_IN})"', '"')
        codes = pc.extract_regex(others, r'\d (?P<code>[^\s"]+)(?:"|$)')
        codes = pc.struct_field(codes, "code")
    for counted in pc.value_counts(codes.drop_null()).to_pylist():
        if counted["values"] not in CURRENCY_PRECISIONS:
            detail = f"{name} is in {counted['values']}, which Nautilus does not have built in"
            alterations.note(Altered.UNREGISTERED, detail, counted["counts"])
