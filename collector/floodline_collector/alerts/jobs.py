"""The job that plans and delivers alerts."""

import asyncio
from collections.abc import Sequence

from floodline_collector.alerts.outbox import Planner, deliver_due
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.jobs import POLL_PERIOD, Job, Listener, Wakeup
from floodline_collector.model.clock import read_clocks
from floodline_collector.model.service import Service
from floodline_collector.store import Store

# In a storm of changes, planning rests between passes.
_PLANNING_PAUSE = 0.1


def alert_job(store: Store, settings: AlertSettings, services: Sequence[Service], changed: Wakeup) -> Job:
    """`changed` rings after each change to incidents."""
    news = changed.listener()
    return Job("alerts", lambda: _keep_alerting(store, settings, services, news))


async def _keep_alerting(store: Store, settings: AlertSettings, services: Sequence[Service], news: Listener) -> None:
    queued = Wakeup()

    async def plan() -> None:
        booted = None
        while True:
            # A jump of the clock is not the agents' silence, so it counts as a new start.
            if (moment := read_clocks()).was_set_since(booted):
                planner, booted = Planner(store, settings, services, moment.now), moment.booted
            if await asyncio.to_thread(planner.queue_alerts, moment.now):
                queued.ring()
            await asyncio.sleep(_PLANNING_PAUSE)
            if not planner.is_behind:
                await news.wait(POLL_PERIOD - _PLANNING_PAUSE)

    async def deliver(destination: Destination, mail: Listener) -> None:
        while True:
            await deliver_due(store, destination)
            await mail.wait(POLL_PERIOD)

    # A task for each destination, so that a slow one holds up no other.
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(plan())
            for destination in settings.destination:
                tasks.create_task(deliver(destination, queued.listener()))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
