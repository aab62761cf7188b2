"""A CSV file, a directory of them, or zipline's csvdir."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from drydock.catalog.bundles.importing.csv_file import CSVDIR_LENGTHS, CsvFile
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import BarBatch, BarSource
from drydock.catalog.errors import DataError

FILE_NAME = re.compile(r"[^.].*\.(csv|tsv)(\.gz)?", re.IGNORECASE)
LINES_PER_FILE = 2**40


class CsvSource(BarSource):
    kind = "csv"

    def __init__(self, path: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        self.files = [path]
        if path.is_dir():
            periods = [path / name for name in CSVDIR_LENGTHS if (path / name).is_dir()]
            self.kind = "csvdir" if periods else "csv"
            found = chain.from_iterable(folder.iterdir() for folder in periods or [path])
            self.files = sorted(file for file in found if FILE_NAME.fullmatch(file.name))
            others = {file for file in path.rglob("*") if FILE_NAME.fullmatch(file.name)}
            if unread := sorted(others - set(self.files)):
                self.notices.append(
                    f"{len(unread):,} CSV files in other folders were not read, such as "
                    f"{unread[0]}. Import each folder by itself."
                )
        if not self.files:
            raise DataError(
                f"{path}: it holds no CSV file, zipline bundle or HDF5 file. "
                "Give the file, or the directory that it is directly in."
            )

    def inputs(self) -> Sequence[Path]:
        return self.files

    def parts(self) -> Sequence[tuple[str, Iterator[BarBatch]]]:
        files = [CsvFile(self, path, n * LINES_PER_FILE) for n, path in enumerate(self.files)]
        mixed = any("symbol" in file.layout.columns for file in files)
        groups = defaultdict(list)
        for file in files:
            groups[self.path.name if mixed else file.symbol].append(file)
        return [
            (name, chain.from_iterable(map(CsvFile.pieces, group)))
            for name, group in groups.items()
        ]

    def describe(self, place: int) -> str:
        file, line = divmod(place, LINES_PER_FILE)
        return f"{self.files[file]}, line {line}"
