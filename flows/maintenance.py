"""The maintenance jobs, from deleting to vacuuming, as flows. None asks for confirmation."""

from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.edit.job import edit
from drydock.catalog.jobs.repair import repair
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.undo import undo
from drydock.flows.job import job_flow

delete_flow = job_flow(delete_range, __name__)
edit_flow = job_flow(edit, __name__)
reset_names_flow = job_flow(reset_names, __name__)
repair_flow = job_flow(repair, __name__)
undo_flow = job_flow(undo, __name__)
vacuum_flow = job_flow(vacuum, __name__)
