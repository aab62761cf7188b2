"""A CSV, Parquet or DBN file of bars or ticks, a directory of them, or zipline's csvdir."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from drydock.catalog.bundles.importing.archives import checksum_file, require_checksum
from drydock.catalog.bundles.importing.csv_file import CSVDIR_LENGTHS, CsvFile
from drydock.catalog.bundles.importing.csv_layout import first_lines
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import ImportSource, Piece
from drydock.catalog.bundles.importing.ticks.dbn import DbnFile, Symbols
from drydock.catalog.bundles.importing.ticks.text_file import TickFile, tick_file
from drydock.catalog.errors import DataError

FILE_NAME = re.compile(r"[^.].*\.((csv|tsv|txt)(\.gz)?|zip|parquet|dbn(\.zst)?)", re.IGNORECASE)
DBN_NAME = re.compile(r".*\.dbn(\.zst)?", re.IGNORECASE)
LINES_PER_FILE = 2**40
UNREAD_LISTED = 100

SourceFile = CsvFile | TickFile | DbnFile


class FileSource(ImportSource):
    kind = "csv"

    def __init__(self, path: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        self.files = [path]
        self._unread: dict[Path, str] = {}
        self._defined: Symbols = {}
        if path.is_dir():
            periods = [path / name for name in CSVDIR_LENGTHS if (path / name).is_dir()]
            self.kind = "csvdir" if periods else "csv"
            found = chain.from_iterable(folder.iterdir() for folder in periods or [path])
            self.files = sorted(
                it for it in found if FILE_NAME.fullmatch(it.name) and not it.is_dir()
            )
            used = {*self.files, *map(checksum_file, self.files)}
            for file in path.rglob("*"):
                if file not in used and not file.is_dir():
                    elsewhere = "it is in another folder: import that by itself"
                    cause = (
                        elsewhere
                        if FILE_NAME.fullmatch(file.name)
                        else "its name is not that of a format that is imported"
                    )
                    self._unread[file] = cause
        if not self.files:
            raise DataError(
                f"{path}: it holds no CSV file, vendor's file, zipline bundle or HDF5 file. "
                "Give the file, or the directory that it is directly in."
            )
        self._checked = [it for it in self.files if checksum_file(it).exists()]

    def inputs(self) -> Sequence[Path]:
        return self.files

    def parts(self) -> Sequence[tuple[str, Iterator[Piece]]]:
        for path in self._checked:
            require_checksum(path)
        self.tallies["Files that match their .CHECKSUM"] = len(self._checked)
        files = [it for n, path in enumerate(self.files) if (it := self._open(path, n))]
        self._list_unread()
        bars = [it for it in files if isinstance(it, CsvFile)]
        if len(bars) < len(files):
            self.kind = "+".join(sorted(set(map(_kind, files))))
        if (
            len(bars) < len(files)
            or self.options.instrument_id
            or any("symbol" in it.layout.columns for it in bars)
        ):
            # Definitions come first, as they give the symbols of other files' records.
            files.sort(key=lambda it: not (isinstance(it, DbnFile) and it.schema == "definition"))
            return [(self.path.name, chain.from_iterable(it.pieces() for it in files))]
        groups = defaultdict(list)
        for file in bars:
            groups[file.symbol].append(file)
        return [
            (name, chain.from_iterable(map(CsvFile.pieces, group)))
            for name, group in groups.items()
        ]

    def describe(self, place: int) -> str:
        number, line = divmod(place, LINES_PER_FILE)
        path = self.files[number]
        unit = "row" if path.suffix.lower() == ".parquet" else "line"
        return f"{path}, {'record' if DBN_NAME.fullmatch(path.name) else unit} {line}"

    def _open(self, path: Path, number: int) -> SourceFile | None:
        """None for a file that is passed over, as a directory's notes and empty days are."""
        place, suffix = number * LINES_PER_FILE, path.suffix.lower()
        if DBN_NAME.fullmatch(path.name):
            if (records := DbnFile(self, path, place, self._defined)).is_imported:
                return records
            cause = f"its schema, {records.schema}, is not one that is imported"
        elif (
            suffix == ".gz"
            and path.stat().st_size
            and first_lines(path, self.options.encoding) == [""]
        ):
            cause = "it is empty, as for a day without data"
        elif suffix == ".parquet":
            if ticks := tick_file(self, path, place):
                return ticks
            cause = "its columns are not named as trades or quotes: name them with --columns"
        else:
            try:
                return tick_file(self, path, place) or CsvFile(self, path, place)
            except DataError as error:
                if suffix != ".txt" or path == self.path:
                    raise
                cause = str(error).removeprefix(f"{path}: ").rstrip(".")
        self._unread[path] = cause
        return None

    def _list_unread(self) -> None:
        for path in sorted(self._unread)[:UNREAD_LISTED]:
            self.notices.append(f"{path} was not read: {self._unread[path]}.")
        if (more := len(self._unread) - UNREAD_LISTED) > 0:
            self.notices.append(f"{more:,} more files were not read.")


def _kind(file: SourceFile) -> str:
    if isinstance(file, TickFile):
        return file.layout.vendor or ("parquet" if file.path.suffix == ".parquet" else "csv")
    return "databento" if isinstance(file, DbnFile) else "csv"
