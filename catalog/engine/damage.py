"""What `check` says of the differences between a catalog and its manifest."""

from collections.abc import Iterator

from drydock.catalog.dataset.manifest.audit import Audit
from drydock.catalog.engine.findings import Finding, command
from drydock.catalog.engine.report import Failure


def findings_of(audit: Audit) -> Iterator[Finding]:
    store = audit.manifest.store
    for damage in audit.damage:
        kind = "changed" if damage.found else "lost"
        yield Finding(damage.known.path, damage.explained(store), kind)
    for path, error in audit.unread.items():
        yield Finding(path, Failure.of(path, error).message, "unreadable")
    for entry in audit.strays:
        message = "it was retired or withdrawn and has come back, so Nautilus reads wrong rows."
        yield Finding(entry.path, message, "stray", command("repair", store))
