"""Staged files as Nautilus writes them, made from the tables of `support.tables` without it."""

import json
import shutil
from pathlib import Path

import pyarrow as pa

from drydock.catalog.formats.columns import JSON, labels_of
from support.corpus import CORPUS
from support.tables import directory_of

RUN = "live/run"
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"


def stream_bytes(tables, batch_rows=None, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, tables[0].schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as out:
        for table in tables:
            out.write_table(table, batch_rows)
    return sink.getvalue().to_pybytes()


def stage(root, *tables, run=RUN, clock=0, turn=0, partial=False, batch_rows=None):
    """Write a 2.x file of one type, over any of that name. Returns its path."""
    _, kind, *below = directory_of(tables[0]).split("/")
    directory, prefix = (f"data/custom/{below[0]}", below[0]) if kind == "custom" else (kind, kind)
    name = f"{prefix}_{clock}{f'-{turn}' if turn else ''}.feather{'.partial' if partial else ''}"
    content = stream_bytes(list(map(as_staged, tables)), batch_rows)
    return put(Path(root, run, directory, name), content[:-8] if partial else content)


def stage_legacy(root, table, run=RUN, clock=0, cut=0):
    """Write a 1.x file of quotes, a row to a batch, less its last `cut` bytes."""
    name = labels_of(table.schema)["instrument_id"].replace("/", "")
    content = stream_bytes([table], 1)
    path = Path(root, run, "quote_tick", name, f"{name}_{clock}.feather")
    return put(path, content[: len(content) - cut])


def as_staged(table):
    labels = labels_of(table.schema)
    identifier = labels.get("bar_type") or labels.get("instrument_id")
    if "data_type" in table.column_names:
        identifier = json.loads(table["data_type"][0].as_py()).get("identifier")
    extension = {"ARROW:extension:metadata": "", "ARROW:extension:name": "arrow.json"}
    fields = {field.name: extension for field in table.schema if field.type == JSON}
    text = json.dumps({"format_version": 1, "schema_metadata": labels, "field_metadata": fields})
    table = table.cast(
        pa.schema(f.with_type(pa.string()) if f.type == JSON else f for f in table.schema)
    )
    rows = table.num_rows
    table = table.append_column("identifier", pa.array([identifier] * rows, pa.string()))
    for name, value in (("id", str(len(text))), ("json", text)):
        column = pa.array([value] * rows).dictionary_encode()
        table = table.append_column(f"nautilus_metadata_{name}", column)
    return table.replace_schema_metadata(None)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def copy_case(name, target):
    """A case of the corpus that may be changed, with its files' times."""
    shutil.copytree(CORPUS / "streams" / name, target)
    for path in (Path(target), *Path(target).rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return target
