"""Promotion, as a flow."""

from drydock.catalog.jobs.promote.job import promote
from drydock.flows.job import job_flow
from drydock.flows.outcomes import keeping_outcome

promote_flow = job_flow(
    promote, __name__, "{catalog} from {staging}", perform=keeping_outcome(promote)
)
