"""What a promotion did, or would do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from typing import Any

from drydock.catalog.engine.report import Failure, Omitted, Report, Section
from drydock.catalog.errors import DrydockError, LockLostError
from drydock.catalog.jobs.promote.details import PromotionDetails
from drydock.catalog.legacy.alterations import Alteration, Tally


@dataclass(frozen=True)
class Addition:
    directory: str
    added: int
    found: int


@dataclass(frozen=True)
class Salvaged:
    """A file that its writer did not finish. Rows that the writer still held are lost."""

    path: str
    rows: int
    unread_bytes: int


@dataclass(kw_only=True)
class PromotionReport(Report):
    job = "promote"

    staging: str
    promoted_files: int = 0
    promoted_rows: int = 0
    found_rows: int = 0
    """Staged rows that the catalog held already, from Nautilus or from another run."""

    earlier_files: int = 0
    """Files that were promoted before, and not read."""

    directories: list[Addition] = field(default_factory=list)
    alterations: list[Alteration] = field(default_factory=list)
    waiting: list[Omitted] = field(default_factory=list)
    salvaged: list[Salvaged] = field(default_factory=list)
    unpromotable: list[Omitted] = field(default_factory=list)
    left_out: list[Omitted] = field(default_factory=list)
    """Simulated orders, positions and accounts, whose environment was not named."""

    removed: list[str] = field(default_factory=list)
    kept: list[Omitted] = field(default_factory=list)
    """Promoted files that were to be removed, and why they were not."""

    def title(self) -> str:
        return f"promote {self.staging} to {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        figures: dict[str, str | int] = {
            "Files promoted": self.promoted_files,
            "Rows added": self.promoted_rows,
            "Rows already there": self.found_rows,
            "Files promoted before": self.earlier_files,
            "Files waiting": len(self.waiting),
        }
        return figures | ({"Staged files removed": len(self.removed)} if self.removed else {})

    def sections(self) -> list[Section]:
        tables: dict[str, tuple[Sequence[str], Sequence[Any]]] = {
            "Directories": (("Directory", "Rows added", "Already there"), self.directories),
            "Changes": (("Directory", "Change", "Detail", "Count"), self.alterations),
            "Waiting": (("File", "Reason"), self.waiting),
            "Left unfinished, so buffered rows are lost": (
                ("File", "Rows read", "Bytes not read"),
                self.salvaged,
            ),
            "Not promotable": (("File", "Reason"), self.unpromotable),
            "Left out": (("File", "Reason"), self.left_out),
            "Not removed": (("File", "Reason"), self.kept),
        }
        return [
            Section(title, columns, [astuple(row) for row in rows])
            for title, (columns, rows) in tables.items()
        ]

    def count(self, commits: Sequence[PromotionDetails]) -> None:
        added: Counter[str] = Counter()
        found: Counter[str] = Counter()
        tally = Tally()
        for details in commits:
            added.update(details["rows_added"])
            found.update(details["rows_found"])
            tally.include(Tally.from_dict(details["tally"]))
            self.notices += details["notices"]
        self.promoted_files = len(
            {name for details in commits for name in details["promoted_files"]}
        )
        self.promoted_rows, self.found_rows = added.total(), found.total()
        self.directories = [
            Addition(path, added[path], found[path]) for path in sorted(added | found)
        ]
        self.alterations = tally.listed()
        salvaged = (Salvaged(**file) for details in commits for file in details["salvaged"])
        self.salvaged = list(dict.fromkeys(salvaged))

    @contextmanager
    def failing_alone(self, path: str) -> Iterator[None]:
        try:
            yield
        except LockLostError:
            raise
        except DrydockError as error:
            self.failures.append(Failure.of(path, error))
