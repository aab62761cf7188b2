"""Faults in files: their names, footers and schemas, and what writers have left beside them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import NO_SCHEMA
from drydock.catalog.dataset.leftovers import MISLEADS, TEMPORARY, misleads_nautilus
from drydock.catalog.dataset.manifest.audit import Audit
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.findings import Examined, Finding, command
from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.litter import left_by
from drydock.catalog.formats.rules import check_identifier
from drydock.catalog.journal.guard import stray_guards
from drydock.catalog.journal.records import PENDING
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.coverage import overlaps
from drydock.catalog.storage.store import Store


def leftovers(store: Store, roots: Sequence[str]) -> Iterator[Finding]:
    repair = command("repair", store)
    for entry in store.files(PENDING):
        if entry.name.endswith(".json"):
            message = "a change began and has not finished, so Nautilus may fail meanwhile."
            yield Finding(entry.path, message, "unfinished change", repair)
    for files in ordered_map(store.files, roots, store.concurrency):
        for entry in files:
            if TEMPORARY.search(entry.path):
                message = "it is a writer's temporary file, safe to remove once an hour old."
                yield Finding(entry.path, message, "leftover", repair)
            elif misleads_nautilus(entry.path) and family_at(entry.directory):
                message = f"{left_by(entry.path)} left it. {MISLEADS} Remove it."
                yield Finding(entry.path, message, "litter")
        for entry in stray_guards(store, files):
            message = "it is the guard of a change that is not on record, and keeps Nautilus out."
            yield Finding(entry.path, message, "stray guard", repair)


def damage_and_strays(audit: Audit) -> Iterator[Finding]:
    store = audit.manifest.store
    for damage in audit.damage:
        kind = "changed" if damage.found else "lost"
        yield Finding(damage.known.path, damage.explained(store), kind)
    for path, error in audit.unread.items():
        yield Finding(path, Failure.of(path, error).message, "unreadable")
    for entry in audit.strays:
        message = "it was retired or withdrawn and has come back, so Nautilus reads wrong rows."
        yield Finding(entry.path, message, "stray", command("repair", store))


class FileFaults:
    def __init__(self, store: Store) -> None:
        self._aliases = Aliases(store)
        self._repair = command("repair", store)
        self._rename = command("reset-names", store)
        self._rewrite = command("migrate", store, "NEW_CATALOG")

    def of(self, directory: Directory, files: Sequence[Examined]) -> Iterator[Finding]:
        for facts in files:
            yield from filter(None, [facts.fault])
            yield from self._faults_of(directory, facts)
        yield from self._overlaps(directory, files)

    def _faults_of(self, directory: Directory, facts: Examined) -> Iterator[Finding]:
        path = facts.entry.path
        if facts.schema is NO_SCHEMA and facts.fault:
            return
        if facts.coverage is None and not facts.rows:
            yield Finding(path, "it has no rows, and no interval in its name. Remove it.", "name")
        elif facts.coverage is None:
            yield Finding(path, "its name holds no interval.", "name", self._rename)
        elif facts.span and not facts.coverage.covers(facts.span):
            message = f"its rows run from {facts.span}, beyond its name, so queries miss some."
            yield Finding(path, message, "name", self._repair)
        if facts.schema is NO_SCHEMA:
            message = "it is zero bytes, which fails Nautilus's backtests and consolidation."
            yield Finding(path, message, "empty file", self._repair)
            return
        if not facts.rows and not facts.ordered:
            message = "it has no rows or bounds, so Nautilus reorders its neighbours' tied rows."
            yield Finding(path, message, "empty file", self._repair)
        elif not facts.ordered and not (facts.fault and facts.fault.kind == "row order"):
            message = "it does not declare its ts_init order, so Nautilus reorders tied rows."
            yield Finding(path, message, "undeclared order", self._repair)
        yield from self._identity_and_schema(directory, facts)

    def _identity_and_schema(self, directory: Directory, facts: Examined) -> Iterator[Finding]:
        family, path = directory.family, facts.entry.path
        if facts.identifier is not None:
            try:
                check_identifier(family, facts.identifier)
            except DataError as error:
                yield Finding(path, str(error), "identifier", self._rewrite)
                return
            if (home := family.path(facts.identifier)) not in self._aliases.of(directory.path):
                message = f"it holds {facts.identifier!r}, which Nautilus looks for in {home}."
                yield Finding(path, message, "misplaced", self._rewrite)
        if family.columns and (
            cause := _difference(facts.schema, family.schema(facts.identifier, facts.precision))
        ):
            yield Finding(path, f"{cause}.", "schema", self._rewrite)

    def _overlaps(self, directory: Directory, files: Sequence[Examined]) -> Iterator[Finding]:
        present, selected = {facts.entry for facts in files}, set(directory.selected)
        for overlap in overlaps([e for e in directory.files if e in present or e not in selected]):
            if overlap.earlier in present or overlap.later in present:
                message = f"its name overlaps {overlap.earlier.name} from {overlap.shared}."
                yield Finding(overlap.later.path, message, "overlap", self._repair)

    def notices(self, directory: Directory, files: Sequence[Examined]) -> Iterator[str]:
        if len(owners := sorted({facts.identifier for facts in files if facts.identifier})) > 1:
            yield (
                f"{' and '.join(map(repr, owners))} share {directory.path}. "
                "Nautilus answers a query for one with the rows of all."
            )


def _difference(found: pa.Schema, wanted: pa.Schema) -> str | None:
    """How a schema that Drydock can read differs from the one that Nautilus writes."""
    if found.names[: len(wanted)] != wanted.names:
        return f"Nautilus may read its columns by position, and wants {', '.join(wanted.names)}"
    consequence = "so Nautilus cannot consolidate it with its own files"
    if len(found) > len(wanted):
        return f"it has an extra column, {found.names[-1]}, {consequence}"
    for ours, theirs in zip(found, wanted, strict=True):
        # Arrow's equality overlooks the name of a list's items, and Nautilus's does not.
        if ours != theirs or (ours.type.num_fields and ours.type.field(0) != theirs.type.field(0)):
            return f"its {ours.name} column has another type or nullability, {consequence}"
    # Nautilus's own promotion leaves the type's name out of market data.
    unnamed = {key: value for key, value in labels_of(wanted).items() if key != "type_name"}
    promoted = "id" not in wanted.names and labels_of(found) == unnamed
    if found.metadata != wanted.metadata and not promoted:
        return f"its metadata is {labels_of(found)}, not {labels_of(wanted)}, {consequence}"
    return None
