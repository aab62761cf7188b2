"""A pool that runs shards on threads."""

from concurrent.futures import ThreadPoolExecutor

from drydock.catalog.engine.run import run_shard
from drydock.catalog.engine.shards import Pool
from drydock.catalog.jobs.consolidate.job import Consolidation
from drydock.catalog.jobs.migrate.job import Migration

JOBS = (Migration, Consolidation)


class Threads(Pool):
    poll_seconds = 0.01

    def __init__(self, shards, store_for=lambda permit: permit.store):
        self.shards, self.store_for = shards, store_for
        self.attempts, self.lost = {}, []

    def start(self, permit, title):
        thread = ThreadPoolExecutor(1)
        store = self.store_for(permit)
        self.attempts[permit.name] = thread.submit(run_shard, JOBS, store, permit.name)
        thread.shutdown(wait=False)

    def ended(self, permit):
        return "It ended." if self.attempts[permit.name].done() else None

    def give_up(self, permit):
        self.lost.append(permit.name)
