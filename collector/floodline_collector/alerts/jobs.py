"""The collector's two jobs that act on incidents: alerts and bans."""

import asyncio
import time
from collections.abc import Sequence

from floodline_collector.alerts import bans
from floodline_collector.alerts.attempts import finishing
from floodline_collector.alerts.outbox import Planner, deliver_due
from floodline_collector.alerts.settings import AlertSettings, BanSettings, Destination
from floodline_collector.jobs import Job, Listener, Wakeup
from floodline_collector.services import Service
from floodline_collector.store import Store

# Another collector, or a command, may have changed the store, and neither can ring this collector's bell.
POLL_PERIOD = 1.0
_BAN_POLL_PERIOD = 0.25
# Planning compares everything, so in a storm of changes it rests between passes.
_PLANNING_PAUSE = 0.2


def alert_jobs(
    store: Store, alerts: AlertSettings, ban_settings: BanSettings, services: Sequence[Service], changed: Wakeup
) -> list[Job]:
    """`changed` rings after each change to incidents."""
    for_bans = changed.listener()
    # Even with no hook, a ban from before may be owed its unban.
    jobs = [Job("bans", lambda: _keep_bans(store, ban_settings, for_bans))]
    if alerts.destination:
        for_alerts = changed.listener()
        jobs.append(Job("alerts", lambda: _keep_alerting(store, alerts, services, for_alerts)))
    return jobs


async def _keep_alerting(store: Store, settings: AlertSettings, services: Sequence[Service], news: Listener) -> None:
    planner, queued = Planner(store, settings, services, time.time()), Wakeup()

    async def plan() -> None:
        while True:
            if await asyncio.to_thread(planner.queue_alerts, time.time()):
                queued.ring()
            await asyncio.sleep(_PLANNING_PAUSE)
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


async def _keep_bans(store: Store, settings: BanSettings, news: Listener) -> None:
    running: dict[int, asyncio.Task[None]] = {}
    try:
        while True:
            # Only a hook that was done before the review began has its result in what the review reads.
            for number in [number for number, task in running.items() if task.done()]:
                running.pop(number).result()
            for ban in await asyncio.to_thread(bans.review, store, settings, time.time()):
                if ban.id not in running:
                    running[ban.id] = asyncio.create_task(finishing(bans.carry_out(store, settings, ban)))
            await news.wait(_BAN_POLL_PERIOD if settings.armed else POLL_PERIOD)
    finally:
        for task in running.values():
            task.cancel()
        await asyncio.gather(*running.values(), return_exceptions=True)
