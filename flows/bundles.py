"""Importing into a bundle, cleaning it and fetching a selection, as flows."""

from drydock.catalog.bundles.cache.fetch import FetchReport, fetch
from drydock.catalog.bundles.importing.clean import CleanReport, clean
from drydock.catalog.bundles.importing.ingest import IngestReport, ingest
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.engine.steps import Steps
from drydock.flows.job import job_flow
from drydock.flows.profiles import storage_options


@job_flow("ingest", run_name="{bundle}")
def ingest_flow(
    steps: Steps,
    bundle: str,
    source: str | None = None,
    catalog: str | None = None,
    options: ImportOptions | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> IngestReport:
    """Import bars from CSV or a zipline store, register the bundle and check its quality.

    Args:
        bundle: The bundle's name. It is registered if it is new.
        source: A local CSV file, directory or zipline store. Empty reads the last one again.
        catalog: Where a new bundle's catalog is, as a path or URI. Empty uses DRYDOCK_HOME.
        options: What the source cannot say itself, such as its zone.
        dry_run: Report what would be added and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    storage = storage_options(profile)
    return ingest(
        bundle, source, catalog, options, storage_options=storage, dry_run=dry_run, steps=steps
    )


@job_flow("clean", run_name="{bundle}")
def clean_flow(
    steps: Steps,
    bundle: str,
    before: str | None = None,
    after: str | None = None,
    keep_last: int | None = None,
    dry_run: bool = False,
    profile: str | None = None,
) -> CleanReport:
    """Move the bars of earlier imports to the trash, unless a kept import supplied them too.

    Args:
        bundle: The bundle's name.
        before: Clean the imports made before this instant, in ISO 8601.
        after: Clean the imports made after this instant.
        keep_last: Instead, clean all but this many of the latest imports.
        dry_run: Report the plan and write nothing.
        profile: The storage profile, from the settings, for a remote catalog.
    """
    options = storage_options(profile)
    return clean(
        bundle,
        options,
        before=before,
        after=after,
        keep_last=keep_last,
        dry_run=dry_run,
        steps=steps,
    )


@job_flow("fetch", run_name="{source} to {destination}")
def fetch_flow(
    steps: Steps,
    source: str,
    destination: str,
    types: list[str] | None = None,
    identifiers: list[str] | None = None,
    start: str | None = None,
    end: str | None = None,
    profile: str | None = None,
) -> FetchReport:
    """Lay a selection out as a local catalog, with its instruments, for a backtest.

    Args:
        source: The catalog to read, as a path or URI.
        destination: A local directory: a new one, or one that an earlier fetch filled.
        types: Only these types, such as quotes. Unset, it takes them all.
        identifiers: Only these identifiers. An instrument's ID stands for its bar types too.
        start: Only rows from this instant, in ISO 8601.
        end: Only rows up to and including this instant.
        profile: The storage profile, from the settings, for a remote source.
    """
    options = storage_options(profile)
    return fetch(source, destination, types, identifiers, start, end, options=options, steps=steps)
