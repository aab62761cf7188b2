"""The choices that decide what a migration writes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import PLACES, Precision
from drydock.catalog.legacy.supplied import Supplied, require_off_step

FROM_PATH = "path"
"""The identity that means: as the directory spells it."""

# By field of `Choices`: its option, and what a value looks like.
FACTS = {
    "type_names": ("--type-name", r"[^\W\d][\w-]*", "a class name, such as VWAPSignal"),
    "identities": ("--identity", r".*\S.*", "an identifier, such as EUR/USD.SIM"),
    "precisions": ("--precision", f"{PLACES}(/{PLACES})?", "PRICE or PRICE/SIZE, each 0 to 16"),
    "pnl_currencies": ("--pnl-currency", r'[^\s"]+', "a currency code, such as BTC"),
}


def matches(pattern: str, path: str) -> bool:
    """By the whole path, a directory above it, or any tail of either. A literal path works too."""
    pattern = pattern.strip("/").removeprefix("./")
    return f"/{pattern}/" in f"/{path}/" or fnmatchcase(f"/{path}/", f"*/{pattern}/*")


@dataclass(frozen=True)
class Choices:
    """Kept in the journal, so that `verify` judges a destination by how it was asked for."""

    exclude: Sequence[str] = ()
    """Globs on paths from the source's root. `*` also matches `/`."""

    widen_coverage: bool = False

    # What files do not say of themselves, each by a glob. The last that matches counts.
    type_names: Mapping[str, str] = field(default_factory=dict)
    identities: Mapping[str, str] = field(default_factory=dict)
    precisions: Mapping[str, str] = field(default_factory=dict)
    pnl_currencies: Mapping[str, str] = field(default_factory=dict)

    off_step: str | None = None

    def __post_init__(self) -> None:
        require_off_step(self.off_step)
        for name, pattern, value in self.facts():
            option, form, example = FACTS[name]
            if not isinstance(value, str) or not re.fullmatch(form, value):
                raise RefusedError(f"{option} {pattern}={value}: give {example}.")

    def facts(self) -> Iterator[tuple[str, str, str]]:
        """Each as its field, its glob and its value."""
        for name in FACTS:
            for pattern, value in getattr(self, name).items():
                yield name, pattern, value

    def supplied(self, path: str) -> Supplied:
        if not (self.type_names or self.identities or self.precisions or self.pnl_currencies):
            return Supplied(off_step=self.off_step)
        given = {name: value for name, pattern, value in self.facts() if matches(pattern, path)}
        digits = given["precisions"].split("/") if "precisions" in given else ()
        return Supplied(
            given.get("type_names"),
            given.get("identities"),
            Precision(*map(int, digits)),
            given.get("pnl_currencies"),
            self.off_step,
        )

    def following(self, earlier: Choices) -> Choices:
        """For a resumed run: the facts that an earlier run was given, and then these."""
        facts = {name: {**getattr(earlier, name), **getattr(self, name)} for name in FACTS}
        off_step = self.off_step or earlier.off_step
        return replace(self, off_step=off_step, **facts)  # type: ignore[arg-type]
