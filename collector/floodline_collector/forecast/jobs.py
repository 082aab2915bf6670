"""The collector's daily outlooks."""

import asyncio
import time
from collections.abc import Sequence

from floodline_collector.forecast.history import store_outlooks
from floodline_collector.jobs import Job
from floodline_collector.model.service import Service
from floodline_collector.store import Store
from floodline_common.times import HOUR


def forecast_jobs(store: Store, services: Sequence[Service]) -> list[Job]:
    async def run() -> None:
        # There is one outlook a day. Looking each hour takes in posts that came late, until its day begins.
        while True:
            await asyncio.to_thread(store_outlooks, store, [service.name for service in services], time.time())
            await asyncio.sleep(HOUR - time.time() % HOUR)

    return [Job("forecast", run)]
