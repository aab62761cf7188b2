"""A pool that runs shards on threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from drydock.catalog.engine.shards import Pool, work_shard
from drydock.catalog.engine.steps import DIRECT
from drydock.catalog.jobs.consolidate.job import consolidate_shard
from drydock.catalog.jobs.migrate.shards import migrate_shard


class Threads(Pool):
    poll_seconds = 0.01

    def __init__(self, shards, store_for=lambda permit: permit.store):
        self.shards, self.store_for = shards, store_for
        self.attempts, self.lost = {}, []

    def start(self, permit, title):
        jobs = {
            "migrate": partial(migrate_shard, source_options=None, steps=DIRECT),
            "consolidate": partial(consolidate_shard, steps=DIRECT),
        }
        thread = ThreadPoolExecutor(1)
        store = self.store_for(permit)
        self.attempts[permit.name] = thread.submit(work_shard, store, permit.name, jobs)
        thread.shutdown(wait=False)

    def ended(self, permit):
        return "It ended." if self.attempts[permit.name].done() else None

    def give_up(self, permit):
        self.lost.append(permit.name)
