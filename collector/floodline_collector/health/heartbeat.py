"""Fetches a URL while the collector is healthy, so that something outside it notices when it is not, or is gone."""

import asyncio
import logging
import time
from collections.abc import Callable

from floodline_collector.alerts.sending import NotDelivered, request
from floodline_collector.health.settings import HeartbeatSettings

log = logging.getLogger(__name__)

_RETRY_GAP = 10
_TICK = 0.25


async def keep_beating(settings: Callable[[], HeartbeatSettings], is_healthy: Callable[[], bool]) -> None:
    last_beat, problem = -float("inf"), ""
    while True:
        await asyncio.sleep(_TICK)
        url, interval = settings().url, settings().interval
        if url and is_healthy() and time.monotonic() - last_beat >= min(interval, _RETRY_GAP if problem else interval):
            last_beat, before, problem = time.monotonic(), problem, await _beat(url)
            if problem and problem != before:
                log.warning("the heartbeat was not delivered, and will be tried again: %s", problem)


async def _beat(url: str) -> str:
    """Returns why it failed, or nothing."""
    try:
        await request("GET", url, {})
    except NotDelivered as error:
        return str(error)
    return ""
