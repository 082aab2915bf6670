"""The job that files the agents' counts."""

import asyncio
import time

from floodline_collector.jobs import Job
from floodline_collector.store import Store
from floodline_collector.traffic.filing import file_counts
from floodline_common.heap import give_back_freed_memory

# Most counts come together, as a minute ends. A large fleet's trickle in, and filing them must leave time for the rest.
_SHORTEST_REST, _REST, _LONGEST_REST = 3, 10, 60


def traffic_job(store: Store) -> Job:
    def file_what_waits() -> None:
        if store.traffic.waiting(1, 0):
            file_counts(store)
            give_back_freed_memory()

    async def run() -> None:
        while True:
            began = time.monotonic()
            await asyncio.to_thread(file_what_waits)
            await asyncio.sleep(min(max(_SHORTEST_REST, _REST * (time.monotonic() - began)), _LONGEST_REST))

    return Job("traffic", run)
