"""What a catalog holds, from one listing and the manifest. No row is read and no file hashed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.hours import OCCASIONAL, MarketHours
from drydock.catalog.dataset.manifest.audit import confirmed
from drydock.catalog.dataset.manifest.comparison import Damage, compare, listings
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.known import KnownFile
from drydock.catalog.dataset.manifest.strays import find_strays
from drydock.catalog.dataset.outages import Contents, outages
from drydock.catalog.formats.families import DATA, Family, Kind, family_at
from drydock.catalog.formats.intervals import coverage_of
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class Feed:
    """A series whose rows should keep coming."""

    family: Family
    identifier: str
    hours: MarketHours
    newest_row: int
    gaps: int

    def __str__(self) -> str:
        return f"{self.family.directory} {self.identifier}"


def is_steady(family: Family | None) -> bool:
    """Whether its rows come for as long as the market is open, unlike orders or signals."""
    return family is not None and family.kind is Kind.MARKET_DATA and family.name not in OCCASIONAL


class Holdings:
    def __init__(self, store: Store, calendar: str | None) -> None:
        entries = store.files(DATA)
        self._store, self._calendar = store, calendar
        self._manifest, self._aliases = Manifest(store), Aliases(store)
        self._listed = {
            path: files
            for path, files in listings(self._manifest, entries, [DATA]).items()
            if self._aliases.home(path) == path
        }
        self._coverage = cache(coverage_of)  # Series share their files' names.
        self.bytes = sum(entry.size for files in self._listed.values() for entry in files)

        # Threads only slow a disk's work down, which is all in Python.
        workers = 1 if store.on_disk else store.concurrency
        found = list(ordered_map(self._look, self._listed, workers))
        self.feeds = [feed for feed, _ in found if feed]
        self.damage = confirmed(self._manifest, [it for _, damage in found for it in damage])

    def _look(self, directory: str) -> tuple[Feed | None, list[Damage]]:
        manifest, files, damage = self._manifest, self._listed[directory], []
        if not manifest.agrees(directory, files):
            sizes = {entry.path: entry.size for entry in files}
            known = manifest.directory(directory).files.values()
            # Only then, since it reads the footer of every file that the manifest lacks.
            if any(sizes.get(file.path) != file.size for file in known):
                damage = compare(manifest, self._aliases, directory, files).damage
            strays = set(find_strays(manifest, directory, files))
            files = [entry for entry in files if entry not in strays] if strays else files
        family = family_at(directory)
        if family is None or not MarketHours(family, None).is_feed:
            return None, damage
        return self._feed(family, files), damage

    def _feed(self, family: Family, files: Sequence[Entry]) -> Feed | None:
        if not files:
            return None
        known = self._manifest.directory(directory := files[0].directory).files
        latest = (
            known.get(entry.path, KnownFile(entry.path, entry.size)).described(self._store)
            for entry in reversed(files)
            if entry.size
        )
        if (newest := next((file for file in latest if file.span), None)) is None:
            return None
        assert newest.span is not None
        stated = (newest.labels or {}).get(family.identity_key or "")
        identifier = stated or unquote(directory.rpartition("/")[2])
        hours = MarketHours(family, identifier, self._calendar)

        def contents() -> Contents:
            return [(f.span, f.rows) for f in {**known, newest.path: newest}.values() if f.span]

        covered = list(filter(None, [self._coverage(entry.name) for entry in files]))
        gaps = outages(hours, covered, contents)
        return Feed(family, identifier, hours, newest.span.end, len(gaps))
