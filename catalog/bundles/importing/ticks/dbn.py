"""One of Databento's DBN files. Its records are read as arrays, with no object for each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from drydock.catalog.bundles.importing.archives import AGAIN
from drydock.catalog.bundles.importing.source import (
    Asset,
    BarBatch,
    Definition,
    ImportSource,
    Piece,
    TickBatch,
)
from drydock.catalog.bundles.importing.ticks import audit, dbn_records
from drydock.catalog.bundles.importing.ticks.block import Block, by_key
from drydock.catalog.bundles.importing.ticks.dbn_definitions import definition_of
from drydock.catalog.bundles.importing.ticks.dbn_records import SCHEMAS, Records
from drydock.catalog.errors import DataError, RefusedError, explaining_storage
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import DAY, EPOCH, LAST_INSTANT
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.parallel import read_ahead

BLOCK_BYTES = 4 << 20
DECODED_RECORDS = 8
LONGEST_METADATA = 1 << 30
Symbols = dict[int, list[tuple[int, int, str]]]
"""By an instrument's number: a first day, the day after the last, and its symbol between."""


class DbnFile:
    """A record's place is `first_place` plus its number, from 1."""

    def __init__(
        self, source: ImportSource, path: Path, first_place: int, defined: Symbols
    ) -> None:
        """`defined` is shared by a source's files, and filled by those of definitions."""
        self.source, self.path, self.first_place = source, path, first_place
        self._defined = defined
        with self._opened() as (self._header, _):
            self._metadata = _library().Metadata.decode(self._header)
        self.schema = str(self._metadata.schema)

    @property
    def is_imported(self) -> bool:
        return self.schema in (*SCHEMAS, "definition")

    def pieces(self) -> Iterator[Piece]:
        if self.schema == "definition":
            yield from self._definitions()
            return
        schema, first = SCHEMAS[self.schema], self.first_place + 1
        end = min(self._metadata.end or 0, LAST_INSTANT) - 1
        period = Interval(self._metadata.start, end) if not self._metadata.limit else None
        for records in read_ahead(self._records()):
            if first == self.first_place + 1:
                sample = records[:DECODED_RECORDS]
                audit.require_as_decoded(self._decoded(sample.tobytes()), sample)
            block = Block(self.source, np.arange(first, first := first + len(records)))
            times = records["ts_event" if schema.length else "ts_recv"].astype(np.int64)
            block.reject((times < 0) | (times > LAST_INSTANT - DAY), "it has no valid time")
            assets, codes = self._assets(records, times, block)
            for convert in schema.conversions:
                part = Block(self.source, block.places)
                part.good = block.good.copy()
                name, columns, _, sequencer = convert(part, records)
                stamps = dict.fromkeys(("ts_event", "ts_init"), times + schema.length)
                table = part.table(family := FAMILIES[name], columns | stamps)
                audit.require_as_recorded(self.source, table, records, block.places)
                for code, rows in by_key(pa.array(codes[part.good]), table):
                    if schema.length:
                        yield BarBatch(assets[code], schema.length, rows.drop_columns("ts_event"))
                    else:
                        yield TickBatch(assets[code], family, rows, self.path, period, sequencer)

    def _records(self) -> Iterator[Records]:
        schema = SCHEMAS[self.schema]
        layout = dbn_records.layout(schema, 8 * self._metadata.ts_out)
        with self._opened() as (_, stream):
            while content := stream.read(BLOCK_BYTES // layout.itemsize * layout.itemsize):
                if len(content) % layout.itemsize:
                    raise DataError(f"{self.path}: its last record is cut off. {AGAIN}")
                records = np.frombuffer(content, layout)
                if (records["kind"] != schema.kind | layout.itemsize // 4).any():
                    raise DataError(f"{self.path}: not every record is of {self.schema}. {AGAIN}")
                yield records

    def _decoded(self, content: bytes) -> list[Any]:
        decoder = _library().DBNDecoder()
        decoder.write(self._header + content)
        return list(decoder.decode()[1:])

    def _definitions(self) -> Iterator[Definition]:
        decoder = _library().DBNDecoder()
        with self._opened() as (header, stream):
            decoder.write(header)
            decoder.decode()
            while content := stream.read(BLOCK_BYTES):
                decoder.write(content)
                for record in decoder.decode():
                    day, symbol = record.ts_recv // DAY, record.raw_symbol
                    known = self._defined.setdefault(record.instrument_id, [])
                    known.append((day, LAST_INSTANT // DAY, symbol))
                    asset = self._asset(symbol, record.publisher_id)
                    if found := definition_of(asset, record, self.path):
                        yield found
                    else:
                        self.source.tallies["Definitions of other classes, left out"] += 1
        if decoder.buffer():
            raise DataError(f"{self.path}: its last record is cut off. {AGAIN}")

    def _assets(self, records: Records, times: Any, block: Block) -> tuple[list[Asset], Any]:
        """The instruments, and each record's index among them. A number's symbol may change."""
        days = np.maximum(times, 0) // DAY
        # 17 bits of day, 15 of publisher and 32 of instrument.
        keys = days.astype(np.uint64) << 47 | records["instrument"]
        keys |= (records["publisher"] & 0x7FFF).astype(np.uint64) << 32
        coded = pa.array(keys).dictionary_encode()
        assets: dict[Asset, int] = {}
        codes = []
        for key in coded.dictionary.to_pylist():
            day, number = key >> 47, key & 0xFFFFFFFF
            known = [*self._defined.get(number, ()), *self._symbols.get(number, ())]
            symbols = [symbol for start, end, symbol in known if start <= day < end]
            if not symbols and self.source.options.instrument_id and not self._symbols:
                symbols = [str(number)]
            asset = self._asset(symbols[-1], key >> 32 & 0x7FFF) if symbols else None
            codes.append(assets.setdefault(asset, len(assets)) if asset else -1)
        found = np.array(codes)[coded.indices.to_numpy()]
        block.reject(found < 0, "its instrument has no symbol: import its definitions with it")
        return list(assets), found

    @cached_property
    def _symbols(self) -> Symbols:
        symbols: Symbols = {}
        by_number = str(self._metadata.stype_out) != "instrument_id"
        for asked, intervals in self._metadata.mappings.items():
            for it in intervals:
                number, symbol = (asked, it["symbol"]) if by_number else (it["symbol"], asked)
                start, end = (it[k].toordinal() - EPOCH for k in ("start_date", "end_date"))
                if number.isdigit() and symbol:
                    symbols.setdefault(int(number), []).append((start, end, symbol))
        return symbols

    def _asset(self, symbol: str, publisher: int) -> Asset:
        return self.source.asset(self.path, symbol, _venue(publisher), "databento", stated=True)

    @contextmanager
    def _opened(self) -> Iterator[tuple[bytes, pa.NativeFile]]:
        """The metadata's bytes, and the records that follow."""
        codec = "zstd" if self.path.suffix.lower() == ".zst" else None
        with explaining_storage(self.path), self.path.open("rb") as file:
            try:
                stream = pa.input_stream(file, compression=codec)
                start = stream.read(8)
                length = int.from_bytes(start[4:], "little")
                if start[:3] != b"DBN" or length > LONGEST_METADATA:
                    raise DataError(f"{self.path}: it is not DBN, or is cut off. {AGAIN}")
                yield start + stream.read(length), stream
            except (OSError, pa.ArrowException, _library().DBNError) as error:
                raise DataError(
                    f"{self.path}: it is cut off or damaged ({error!s:.200}). {AGAIN}"
                ) from error


@cache
def _venue(publisher: int) -> str | None:
    """The library has the list of publishers, but shows it only in a record's text."""
    dbn = _library()
    shown = repr(dbn.OHLCVMsg(dbn.RType.OHLCV_1S, publisher, 0, 0, 0, 0, 0, 0, 0))
    name = shown.partition("publisher_id=")[2].split()[0]
    return name.rpartition(".")[2] if name.count(".") == 2 else None


def _library() -> ModuleType:
    try:
        return import_module("databento_dbn")
    except ImportError as error:
        raise RefusedError(
            "Reading DBN needs databento-dbn. "
            "Install Drydock again with its databento extra: pip install '.[databento]'"
        ) from error
