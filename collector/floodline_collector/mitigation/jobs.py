"""The jobs that keep bans in step with the incidents, and BGP speakers free of leftovers."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial

from floodline_collector.jobs import POLL_PERIOD, Job, Listener, Wakeup
from floodline_collector.mitigation.backends import configured
from floodline_collector.mitigation.backends.leftovers import keep_sweeping
from floodline_collector.mitigation.backends.speaker import Speaker
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.policy import RECENT
from floodline_collector.mitigation.reconcile import Reviewer
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.clock import read_clocks
from floodline_collector.model.service import Service
from floodline_collector.store import Store
from floodline_common.boot import steady_time

_BAN_POLL_PERIOD = 0.25
_LONGEST_REST = 1.0
_CHECK_PERIOD = 2.0


def ban_job(
    store: Store, settings: BanSettings, calls: BackendCalls, changed: Wakeup, services: Sequence[Service] = ()
) -> Job:
    """It runs even with no back end, since a ban from before may be owed its unban."""
    news = changed.listener()
    return Job("bans", lambda: _keep_bans(Reviewer(store, settings, calls.keeper, services), settings, calls, news))


def sweep_jobs(settings: BanSettings, calls: BackendCalls) -> list[Job]:
    speakers = [backend for backend in configured(settings, calls.place) if isinstance(backend, Speaker)]
    return [Job(one.name, partial(keep_sweeping, one), lease=f"{one.name} {calls.keeper}") for one in speakers]


async def _keep_bans(reviewer: Reviewer, settings: BanSettings, calls: BackendCalls, news: Listener) -> None:
    checked = -math.inf
    while True:
        # Only a call that was done before the review began has its result in what the review reads.
        calling, moment = calls.under_way(), read_clocks()
        due = await asyncio.to_thread(reviewer.review, moment, calling)
        # The store can hold a review up for longer than its verdicts are good for.
        if steady_time() - moment.steady > RECENT:
            due = [ban for ban in due if ban.state(moment.now) == "unbanning"]
        calls.start(settings, due, reviewer.live, moment.now)
        if moment.steady - checked >= _CHECK_PERIOD:
            calls.start_upkeep()
            checked = moment.steady
        # Thousands of floods must leave time for the other jobs.
        await asyncio.sleep(min(steady_time() - moment.steady, _LONGEST_REST))
        await news.wait(_BAN_POLL_PERIOD if settings.armed else POLL_PERIOD)
