"""Removes what has expired, so that the store stops growing."""

import asyncio
import time

from floodline_collector.jobs import Job
from floodline_collector.store import Store
from floodline_collector.store.settings import RetentionSettings
from floodline_common.times import DAY, HOUR


def expire(store: Store, settings: RetentionSettings, now: float) -> None:
    # Evidence goes a whole day at a time, which on PostgreSQL drops a partition and deletes no row.
    store.reports.expire(*((now - kept) // DAY * DAY for kept in (settings.quiet, settings.notable)))
    store.sources.expire(now - settings.notable)
    for area in (
        store.access,
        store.agents,
        store.alerts,
        store.bans,
        store.exceptions,
        store.forecasts,
        store.posts,
        store.signals,
        store.silences,
        store.timeline,
        store.traffic,
        store.unfused,
    ):
        area.expire(now)
    store.database.compact()


def retention_job(store: Store, settings: RetentionSettings) -> Job:
    async def run() -> None:
        while True:
            await asyncio.to_thread(expire, store, settings, time.time())
            await asyncio.sleep(HOUR)

    return Job("retention", run)
