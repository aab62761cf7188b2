"""Importing into a bundle, cleaning it and fetching a selection, as flows."""

from drydock.catalog.bundles.fetching import fetch
from drydock.catalog.bundles.importing.clean import clean
from drydock.catalog.bundles.importing.ingest import ingest
from drydock.flows.job import job_flow

ingest_flow = job_flow(ingest, __name__, "{name}")
clean_flow = job_flow(clean, __name__, "{name}")
fetch_flow = job_flow(fetch, __name__, "{source} to {destination}")
