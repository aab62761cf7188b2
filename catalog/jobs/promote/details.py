"""What a promotion's commit keeps in the journal. The report and undo's guard read it."""

import os
from contextlib import suppress
from typing import Any, TypedDict

from drydock.catalog.formats.intervals import Interval
from drydock.catalog.jobs.promote.layout import local_root
from drydock.catalog.jobs.promote.reading import Reading
from drydock.catalog.legacy.alterations import Tally
from drydock.catalog.storage.store import Store


class NeededFile(TypedDict):
    """A staged file that must still be there if its promotion is to be undone."""

    name: str
    size: int
    version: str
    whole_bytes: int
    whole_digest: str


class PromotionDetails(TypedDict):
    """Commits of release 0.1 have only the keys up to `rows_found`."""

    staging: str
    staging_from_catalog: str | None
    staged_run: str
    staged_files: list[NeededFile]
    rows_added: dict[str, int]
    rows_found: dict[str, int]

    found_in: dict[str, list[Interval]]
    """By directory, the spans in which rows were found."""

    promoted_files: list[str]
    tally: dict[str, Any]
    """A `Tally` of what conversion changed."""

    salvaged: list[dict[str, Any]]
    """Each a `Salvaged`."""

    notices: list[str]


def empty_details(staging: Store, catalog: Store, run: str) -> PromotionDetails:
    ours, theirs = local_root(catalog), local_root(staging)
    relative = "." if staging.location == catalog.location else None
    if ours and theirs:
        with suppress(ValueError):  # Another drive.
            relative = os.path.relpath(theirs, ours).replace(os.sep, "/")
    return PromotionDetails(
        staging=staging.uri,
        staging_from_catalog=relative,
        staged_run=run,
        staged_files=[],
        rows_added={},
        rows_found={},
        found_in={},
        promoted_files=[],
        tally=Tally().to_dict(),
        salvaged=[],
        notices=[],
    )


def needed_file(reading: Reading) -> NeededFile:
    return NeededFile(
        name=reading.file.name,
        size=reading.file.entry.size,
        version=reading.file.entry.version,
        whole_bytes=reading.stream.whole_bytes,
        whole_digest=reading.stream.whole_digest,
    )
