"""Consolidation as a flow."""

from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.flows.job import job_flow

consolidate_flow = job_flow(consolidate, __name__)
