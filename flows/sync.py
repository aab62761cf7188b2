"""Syncing one catalog to another, as a flow. It does not ask before it mirrors."""

from drydock.catalog.jobs.sync.job import sync
from drydock.flows.job import job_flow
from drydock.flows.outcomes import keeping_outcome

sync_flow = job_flow(sync, __name__, "{source} to {destination}", perform=keeping_outcome(sync))
