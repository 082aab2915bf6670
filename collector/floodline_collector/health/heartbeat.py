"""Fetches a URL while the collector is healthy, so that something outside it notices when it is not, or is gone."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable

import httpx

from floodline_collector.health.settings import HeartbeatSettings
from floodline_common.text import printable

log = logging.getLogger(__name__)

_TIMEOUT = 10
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
        trust = await asyncio.to_thread(ssl.create_default_context)
        async with (
            asyncio.timeout(_TIMEOUT),
            httpx.AsyncClient(verify=trust, timeout=None) as client,
            client.stream("GET", url, headers={"User-Agent": "floodline"}) as response,
        ):
            return "" if response.is_success else f"it answered {response.status_code}"
    except TimeoutError:
        return f"no answer in {_TIMEOUT} s"
    # Whatever a wrong URL or proxy raises, the next beat is still due.
    except Exception as error:
        return printable(str(error))[:200] or type(error).__name__
