"""Making the edit to one file's labels and rows."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import JSON, TIMESTAMP, is_text, labels_of, plain, whole
from drydock.catalog.formats.families import Family, Precision, identity_labels
from drydock.catalog.formats.fixed_point import off_step
from drydock.catalog.formats.instants import LAST_INSTANT, format_instant
from drydock.catalog.formats.rules import measures
from drydock.catalog.jobs.edit.options import Request
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.legacy.precision import RoundedToZeroError, snapped

JSON_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
TIMES = ("ts_event", "ts_init")


def edited_schema(request: Request, family: Family, schema: pa.Schema, timed: bool) -> pa.Schema:
    """With the new name in its labels and, for a `timed` piece, the new precision."""
    before = labels_of(schema)
    labels = {key: _renamed_text(request, text) for key, text in before.items()}
    if labels.get("bar_type") != before.get("bar_type"):
        labels |= identity_labels("bar_type", labels["bar_type"])
    for kind in family.labelled if timed and schema.names else ():
        if (places := getattr(request.precision, kind)) is not None:
            labels[f"{kind}_precision"] = str(places)
    changed = {key.encode(): it.encode() for key, it in labels.items() if it != before.get(key)}
    return schema.with_metadata((schema.metadata or {}) | changed) if changed else schema


def renamed_rows(request: Request, table: pa.Table) -> pa.Table:
    """The very table, if no text in it names the identifier."""
    for index, field in enumerate(table.schema):
        if request.new and is_text(field.type):
            texts = plain(table.column(index))
            # In JSON, any of the identifier's characters may be escaped.
            found = pc.or_(*(pc.match_substring(texts, it) for it in (request.old, "\\")))
            olds = pc.unique(texts.filter(found))
            news = pa.array([_renamed_text(request, it) for it in olds.to_pylist()], pa.string())
            if not news.equals(olds):
                texts = pc.coalesce(news.take(pc.index_in(texts, olds)), texts)
                column = JSON.wrap_array(texts) if field.type == JSON else texts.cast(field.type)
                table = table.set_column(index, field, column)
    return table


def _renamed_text(request: Request, text: str) -> str:
    def token(match: re.Match[str]) -> str:
        old = json.loads(match[0])
        new = request.renamed(old)
        return match[0] if new == old else json.dumps(new, ensure_ascii=False)

    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            json.loads(text)
            return JSON_TEXT.sub(token, text)
    return request.renamed(text)


def shifted_rows(table: pa.Table, shift: int) -> pa.Table:
    for name in (name for name in TIMES if name in table.column_names):
        index = table.schema.get_field_index(name)
        if table.field(index).type != TIMESTAMP:
            raise DataError(f"its {name} is not a timestamp, so it cannot be shifted.")
        times = whole(table[name]).cast(pa.int64())
        for time in pc.min_max(times).as_py().values():
            if time is not None and not 0 <= time + shift <= LAST_INSTANT:
                raise DataError(
                    f"its {name} of {format_instant(time)} would leave the years 1970 to 2262. "
                    "Give a start and an end that leave that row out, or delete it."
                )
        table = table.set_column(index, table.field(index), pc.add(times, shift).cast(TIMESTAMP))
    return table


def fitted_rows(
    request: Request, tables: Iterable[pa.Table], label: Precision, rounded: Alterations
) -> Iterator[pa.Table]:
    """Rows that fit the `label`. Only a measure whose precision was given is ever rounded."""
    kinds = [kind for kind, places in request.precision._asdict().items() if places is not None]

    def fitting(table: pa.Table) -> pa.Table:
        for column in measures(table):
            rows = off_step(column.values, places := getattr(label, column.kind))
            if len(rows) and not (request.rounding and column.kind in kinds):
                value = column.values[int(rows[0])].as_py()
                raise DataError(
                    f"its {column.field} of {f'{value:f}'.rstrip('0')} has more than {places} "
                    f"decimal places. Give a {column.kind} precision that holds it, or add --round."
                )
        return table

    try:
        yield from snapped(map(fitting, tables), label, 0, Checksums(), rounded, rounding=kinds)
    except RoundedToZeroError as error:
        raise DataError(
            f"{error.cause} Give a finer precision, or first remove such rows with delete --where."
        ) from error
