"""What a catalog keeps of its last check, and the findings that an operator has accepted.

Reading them takes no lock, and opens no data file.
"""

from __future__ import annotations

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from drydock.catalog.engine.findings import Finding
from drydock.catalog.errors import MissingError, RefusedError
from drydock.catalog.journal.records import damaged_state, read_state, write_state
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

QUALITY = f"{STATE}/quality"
LAST_CHECK = f"{QUALITY}/last-check.json"
ACCEPTED = f"{QUALITY}/accepted"
OF_THE_WHOLE_SERIES = {"no instrument", "no snapshot"}
"""These grow with every row, and stay the same finding."""


@dataclass(frozen=True)
class LastCheck:
    """The latest check that read the whole catalog."""

    at: int
    """When it ended, in UNIX nanoseconds."""

    passed: bool
    files: int
    rows: int

    findings: list[Finding]
    """With the acceptances as they are now. `new` is whether the check before had not found it."""

    thresholds: Mapping[str, str]
    """Those of the latest scheduled check, which other checks take for their defaults."""

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.accepted is None]


def last_check(store: Store) -> LastCheck | None:
    """None if there has been none. A damaged record raises, until the next check replaces it."""
    try:
        record = read_state(store, LAST_CHECK)
        findings = [_moved(_finding(it), record["catalog"], store) for it in record["findings"]]
        facts = (record[name] for name in ("at", "passed", "files", "rows"))
        found = LastCheck(*facts, findings, record["thresholds"])  # type: ignore[call-arg]
    except MissingError:
        return None
    except (KeyError, TypeError) as error:
        raise damaged_state(store, LAST_CHECK) from error
    return replace(found, findings=with_acceptances(findings, acceptances(store, [])))


def keep_check(store: Store, check: LastCheck) -> None:
    own = {"catalog": store.uri, "findings": [vars(it) for it in check.findings]}
    store.replace(LAST_CHECK, write_state(vars(check) | own))


def acceptances(store: Store, notices: list[str]) -> list[Finding]:
    """Each finding as it was when it was accepted."""

    def read(entry: Entry) -> Finding | None:
        try:
            return _finding(read_state(store, entry.path)["finding"])
        except MissingError:
            return None
        except (RefusedError, KeyError, TypeError):
            notices.append(f"{entry.path} cannot be read. Accept that finding again.")
            return None

    entries = (entry for entry in store.files(ACCEPTED) if entry.name.endswith(".json"))
    return list(filter(None, ordered_map(read, entries, store.concurrency)))


def acceptance_path(finding: Finding) -> str:
    return f"{ACCEPTED}/{finding.id}.json"


def acceptance_record(finding: Finding) -> bytes:
    return write_state({"at": time.time_ns(), "finding": vars(replace(finding, command=None))})


def keep_acceptance(store: Store, finding: Finding) -> None:
    store.replace(acceptance_path(finding), acceptance_record(finding))


def withdraw_acceptance(store: Store, finding: Finding) -> None:
    store.delete(acceptance_path(finding))


def with_acceptances(findings: Iterable[Finding], accepted: Sequence[Finding]) -> list[Finding]:
    known = Known(accepted)
    reasons = ((it, known.covering(it)) for it in findings)
    return [replace(it, accepted=by[0].accepted if by else None) for it, by in reasons]


class Known:
    """Findings from before. One that has since spread, or has more rows, is another finding."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self._by_id = {finding.id: finding for finding in findings}
        self._alike: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
        for finding in self._by_id.values():
            self._alike[finding.kind, finding.data_type, finding.identifier].append(finding)

    def covering(self, finding: Finding) -> list[Finding]:
        same = self._by_id.get(finding.id)
        if same and finding.count <= same.count:
            return [same]
        if finding.span is None:
            return []
        return [
            it
            for it in self._alike[finding.kind, finding.data_type, finding.identifier]
            if it.kind in OF_THE_WHOLE_SERIES
            or (it.span and it.span.covers(finding.span) and finding.count <= it.count)
        ]


def _finding(record: Mapping[str, Any]) -> Finding:
    return Finding(**{name: value for name, value in record.items() if name != "id"})


def _moved(finding: Finding, uri: str, store: Store) -> Finding:
    """A copy's commands must not mend the original."""
    if uri == store.uri or not (mend := finding.command):
        return finding
    quoted = shlex.quote if mend.startswith("drydock ") else repr
    return replace(finding, command=mend.replace(quoted(uri), quoted(store.uri), 1))
