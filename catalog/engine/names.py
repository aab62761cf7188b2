"""The names in one directory, while edits take new ones and give up old ones."""

import threading
from dataclasses import replace

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.formats.intervals import ALL_TIME, Interval, beyond, coverage_of, hull
from drydock.catalog.journal.change import Change, free_path
from drydock.catalog.storage.store import Entry


class FileNames:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._present = {entry.path: coverage_of(entry.path) for entry in directory.files}
        self._listed: dict[Interval | None, list[Entry]] = {}
        for entry in directory.files:
            self._listed.setdefault(self._present[entry.path], []).append(entry)
        self._taken = set(self._present)
        self._naming = threading.Lock()

    def claim(self, name: str, digest: str) -> str:
        """A path that no file has or is about to get: `name`, with a suffix if that is taken."""
        with self._naming:
            self._taken.add(path := free_path(self.directory.path, name, digest, self._taken))
        return path

    def listed_as(self, coverage: Interval | None) -> list[Entry]:
        """The files that had this coverage in their names when the directory was listed."""
        return self._listed.get(coverage, [])

    def apply(self, change: Change) -> Change:
        """The change, whose details now have the spans that it covers and leaves missing."""
        gone = [self._present.pop(entry.path, None) for entry in change.retired]
        come = {file.added.path: coverage_of(file.added.path) for file in change.added}
        old, new = list(filter(None, gone)), list(filter(None, come.values()))
        touched = hull([*old, *new] or [ALL_TIME])
        staying = [span for span in self._present.values() if span and span.intersects(touched)]
        self._present |= come
        covered, uncovered = beyond(new, old + staying), beyond(old, new + staying)
        details = {**change.details, "covered": covered, "uncovered": uncovered}
        return replace(change, details=details)
