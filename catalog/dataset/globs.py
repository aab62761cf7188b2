"""Identifiers that are patterns, such as `*.BINANCE`, and the directories that they may mean."""

import glob
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.formats.families import CUSTOM, DATA, FAMILIES, Family
from drydock.catalog.formats.identifiers import BAR_TYPE
from drydock.catalog.storage.store import Store

WILDCARD = re.compile(r"(\*|\?|\[!?\]?[^]]*\])")


def matches(name: str, identifier: str) -> bool:
    return name == identifier or fnmatchcase(identifier, name)


class Globs:
    """Which of some names are patterns.

    A name is none if the catalog holds an identifier that is spelled that way, or once did:
    deleting `A*` a second time must not reach `AB`.
    """

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        wild = [name for name in names if WILDCARD.search(name)]
        self._directories = {*Manifest(store).directories(), *_below(store, DATA)} if wild else ()
        spelled = {unquote(path.rpartition("/")[2]) for path in self._directories}
        spelled |= {bars[1] for name in spelled if (bars := BAR_TYPE.fullmatch(name))}
        self._patterns = {it: _in_paths(it) for it in wild if _as_directory(it) not in spelled}

    def __contains__(self, name: str) -> bool:
        return name in self._patterns

    def paths(self, family: Family, name: str) -> list[str]:
        """The directories that may hold what a name selects. Only their files can confirm it."""
        if (pattern := self._patterns.get(name)) is None:
            return [family.path(name)]
        root = f"{family.path()}/"
        below = {it[len(root) :].split("/")[0] for it in self._directories if it.startswith(root)}
        return [root + it for it in sorted(below) if pattern.fullmatch(unquote(it))]

    def selects(self, name: str, identifier: str) -> bool:
        return matches(name, identifier) if name in self else name == identifier


def bar_pattern(store: Store, name: str) -> str | None:
    """For a pattern: itself, or if it fits only instruments' IDs, one for their bar types."""
    of_bars = f"{name}-[0-9]*TERNAL*"
    if not WILDCARD.search(name) or name not in (globs := Globs(store, [name, of_bars])):
        return None
    bars = FAMILIES["Bar"]
    return of_bars if globs.paths(bars, of_bars) and not globs.paths(bars, name) else name


def as_read_in(store: Store, names: Sequence[str] | None) -> list[str] | None:
    """For another catalog: what is an identifier in this one must not be a pattern there."""
    globs = Globs(store, names or ())
    if names is None:
        return None
    return [glob.escape(it) if WILDCARD.search(it) and it not in globs else it for it in names]


def _below(store: Store, parent: str) -> list[str]:
    """The directories of identifiers, below each type's directory in `parent`."""
    found = []
    for root in (f"{parent}/{name}" for name in store.directories(parent)):
        if root == f"{DATA}/{CUSTOM}":
            found += _below(store, root)
        else:
            found += (f"{root}/{name}" for name in store.directories(root))
    return found


def _as_directory(text: str) -> str:
    return text.replace("/", "").replace("^", "_")


def _in_paths(pattern: str) -> re.Pattern[str]:
    """A directory's name has lost its slashes, so one character of a pattern may be none there."""
    parts = WILDCARD.split(pattern)
    parts[::2] = (re.escape(_as_directory(text)) for text in parts[::2])
    parts[1::2] = (".*" if wildcard == "*" else ".?" for wildcard in parts[1::2])
    return re.compile("".join(parts), re.DOTALL)
