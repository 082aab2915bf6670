"""The job that files the agents' counts."""

import asyncio

from floodline_collector.jobs import Job
from floodline_collector.store import Store
from floodline_collector.traffic.filing import file_counts

# Most counts come together, as a minute ends.
_PERIOD = 3


def traffic_job(store: Store) -> Job:
    async def run() -> None:
        while True:
            await asyncio.to_thread(file_counts, store)
            await asyncio.sleep(_PERIOD)

    return Job("traffic", run)
