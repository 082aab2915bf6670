"""The collector's two jobs that act on incidents: alerts and bans."""

import asyncio
from collections.abc import Sequence

from floodline_collector.alerts.outbox import Planner, deliver_due
from floodline_collector.alerts.settings import AlertSettings, BanSettings, Destination
from floodline_collector.jobs import Job, Listener, Wakeup
from floodline_collector.mitigation.calls import HookCalls
from floodline_collector.mitigation.policy import RECENT
from floodline_collector.mitigation.reconcile import Reviewer
from floodline_collector.model.clock import read_clocks
from floodline_collector.model.service import Service
from floodline_collector.store import Store
from floodline_common.boot import steady_time

# Another collector, or a command, may have changed the store, and neither can ring this collector's bell.
POLL_PERIOD = 1.0
_BAN_POLL_PERIOD = 0.25
# Planning compares everything, so in a storm of changes it rests between passes.
_PLANNING_PAUSE = 0.2


def alert_job(store: Store, settings: AlertSettings, services: Sequence[Service], changed: Wakeup) -> Job:
    """`changed` rings after each change to incidents."""
    news = changed.listener()
    return Job("alerts", lambda: _keep_alerting(store, settings, services, news))


def ban_job(store: Store, settings: BanSettings, calls: HookCalls, changed: Wakeup) -> Job:
    """It runs even with no hook, since a ban from before may be owed its unban."""
    news = changed.listener()
    return Job("bans", lambda: _keep_bans(store, settings, calls, news))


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


async def _keep_bans(store: Store, settings: BanSettings, calls: HookCalls, news: Listener) -> None:
    reviewer = Reviewer(store, settings, calls.keeper)
    while True:
        # Only a call that was done before the review began has its result in what the review reads.
        calling, moment = calls.under_way(), read_clocks()
        due = await asyncio.to_thread(reviewer.review, moment, calling)
        # The store can hold a review up for longer than its verdicts are good for.
        if steady_time() - moment.steady > RECENT:
            due = [ban for ban in due if ban.state(moment.now) == "unbanning"]
        calls.start(settings, due, moment.now)
        await news.wait(_BAN_POLL_PERIOD if settings.armed else POLL_PERIOD)
