"""Recovering the identity and precision of files whose writer lost their metadata."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DataError
from drydock.catalog.formats.currencies import CURRENCY_PRECISIONS
from drydock.catalog.formats.families import Kind, Precision
from drydock.catalog.formats.identifiers import BAR_TYPE, as_in_path, instrument_of
from drydock.catalog.formats.legacy_layouts import Place, as_early_directory
from drydock.catalog.jobs.migrate.choices import FROM_PATH
from drydock.catalog.jobs.migrate.partition_names import MAPPINGS
from drydock.catalog.legacy.conversion import BOOKS
from drydock.catalog.legacy.origin import Origin

IDENTITY_OPTION = "Give it with --identity GLOB=ID"


class Identity(NamedTuple):
    identifier: str
    evidence: str | None
    """What confirms the path. None if nothing does."""


def _may_have_lost_a_character(instrument_id: str) -> bool:
    """A path drops the / of EUR/USD, and spells the ^ of ^GSPC as _."""
    symbol = instrument_id.rpartition(".")[0]
    return symbol.startswith("_") or any(
        symbol[:cut] in CURRENCY_PRECISIONS and symbol[cut:] in CURRENCY_PRECISIONS
        for cut in range(len(symbol))
    )


class IntactFiles:
    """What the files that kept their metadata say."""

    def __init__(
        self, intact: Iterable[tuple[str, Origin, Iterable[str | None]]], instruments: Instruments
    ) -> None:
        """`intact` has each such file's directory, origin and identifiers."""
        self._defined = instruments
        self._beside: dict[str, dict[str, set[Precision]]] = defaultdict(lambda: defaultdict(set))
        for directory, origin, identifiers in intact:
            if origin.family.kind is Kind.CUSTOM and not origin.converter.shape.identity_key:
                continue
            # A book file with no order in its first rows was labelled 0/0.
            empty_book = origin.family.name in BOOKS and origin.precision == (0, 0)
            labels = [] if empty_book or origin.precision.price is None else [origin.precision]
            for identifier in filter(None, identifiers):
                self._beside[directory][identifier].update(labels)

    @cached_property
    def _instruments(self) -> Mapping[str, set[str]]:
        """Every instrument ID in the catalog, by how a path spells it."""
        known = defaultdict(set)
        for identifiers in self._beside.values():
            for instrument_id in map(instrument_of, identifiers):
                known[as_in_path(instrument_id)].add(instrument_id)
        return known

    @cached_property
    def _by_early_name(self) -> Mapping[str, set[str]]:
        known = defaultdict(set)
        for instrument_id in set().union(*self._instruments.values()):
            known[as_early_directory(instrument_id)].add(instrument_id)
        return known

    def early_identity(self, name: str, mapped: Collection[str]) -> Identity:
        """In the layout of 1.178 and earlier. `mapped` is what its writer noted for the `name`."""
        candidates = sorted(mapped or self._by_early_name.get(name, ()))
        if len(candidates) > 1:
            raise DataError(f"its path fits {' and '.join(candidates)}. {IDENTITY_OPTION}.")
        if not candidates:
            return Identity(name, None)
        return Identity(candidates[0], MAPPINGS if mapped else "the catalog")

    def identity(self, directory: str, place: Place, key: str, trust_path: bool) -> Identity:
        name = unquote(place.identifier)
        if not name or (key == "bar_type" and not BAR_TYPE.fullmatch(name)):
            raise DataError(
                f"its {key} is in neither its metadata nor its path. {IDENTITY_OPTION}."
            )
        if trust_path:
            return Identity(name, None)
        spelled = instrument_of(name) if key == "bar_type" else name
        siblings = {i for i in self._beside[directory] if as_in_path(i) == as_in_path(name)}
        elsewhere = self._instruments.get(as_in_path(spelled), ())
        candidates = sorted(siblings or {i + name.removeprefix(spelled) for i in elsewhere})
        if len(candidates) > 1:
            raise DataError(
                f"its metadata has no {key}, and its path fits {' and '.join(candidates)}. "
                f"{IDENTITY_OPTION}."
            )
        if candidates:
            return Identity(candidates[0], "the files beside it" if siblings else "the catalog")
        if _may_have_lost_a_character(spelled):
            raise DataError(
                f"its metadata has no {key}, and {name} in its path may have lost a / or a ^. "
                f"{IDENTITY_OPTION}, or keep that spelling with --identity GLOB={FROM_PATH}."
            )
        return Identity(name, None)

    def precision(self, directory: str, origin: Origin) -> tuple[Precision, str] | None:
        """The labels that a file lacks and what gave them, or None if only its values can."""
        identifier, kinds = origin.identifier or "", origin.converter.shape.labelled
        defined = self._defined.precision_of(instrument_of(identifier))
        found, evidence = {defined}, "the instrument"
        if defined == Precision():
            found, evidence = self._beside[directory].get(identifier, set()), "the files beside it"
        stated = origin.precision._asdict()
        choices = {
            Precision(*(getattr(labels, k) if stated[k] is None else stated[k] for k in kinds))
            for labels in found
        }
        if len(choices) > 1:
            raise DataError(
                "its metadata has no precision, and the files beside it have "
                f"{' and '.join(sorted(map(str, choices)))}. "
                "Give it with --precision GLOB=PRICE/SIZE."
            )
        return (choices.pop(), evidence) if choices else None
