"""Background work, and keeping it running."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from floodline_collector.store import Store
from floodline_common.backoff import Backoff
from floodline_common.errors import FloodlineError

Result = TypeVar("Result")
_GRACE = 3

# Another collector, or a command, may have changed the store, and neither can ring this collector's bell.
POLL_PERIOD = 1.0

log = logging.getLogger(__name__)

LEASE_CHECK_PERIOD = 1.0
_RESTART = Backoff(0.5, 5.0)
RETRY = Backoff(1, 60)
"""For acts that reach outside the store: deliveries and hook runs."""


@dataclass(frozen=True)
class Job:
    """`run` goes on for ever. It runs on one of the collectors that share a store."""

    name: str
    run: Callable[[], Awaitable[None]]


class Listener:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, timeout: float) -> None:
        """Until the next ring, or one that came since the last wait, or the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.event.wait()
        self.event.clear()


class Wakeup:
    """Lets one part of a collector tell others that the store has news. Use it on the event loop's thread."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []

    def listener(self) -> Listener:
        self._listeners.append(listener := Listener())
        return listener

    def ring(self) -> None:
        for listener in self._listeners:
            listener.event.set()


async def keep_running(job: Job, store: Store) -> None:
    """Run a job until cancelled, and start it again whenever it fails. A lasting fault is logged once a minute."""
    pause, last_logged = _RESTART.first, -float("inf")
    while True:
        began = time.monotonic()
        try:
            await _run_while_owned(job, store)
        except Exception as error:
            if began - last_logged > 60:
                last_logged = began
                log.error("%s will be tried again: %s", job.name, error, exc_info=not isinstance(error, FloodlineError))
        pause = _RESTART.following(pause, time.monotonic() - began)
        await asyncio.sleep(pause)


async def _run_while_owned(job: Job, store: Store) -> None:
    lease = store.database.lease(job.name)
    try:
        while not await asyncio.to_thread(lease.held):
            await asyncio.sleep(LEASE_CHECK_PERIOD)
        running = asyncio.ensure_future(job.run())
        try:
            while not running.done() and await asyncio.to_thread(lease.held):
                await asyncio.wait([running], timeout=LEASE_CHECK_PERIOD)
        finally:
            running.cancel()
            await asyncio.wait([running])
        if not running.cancelled():
            running.result()
    finally:
        await asyncio.to_thread(lease.release)


async def finishing(attempt: Coroutine[Any, Any, Result]) -> Result:
    """A stop or a reload lets the attempt finish and be recorded, if that is quick. Cut short, it would be repeated."""
    task = asyncio.create_task(attempt)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.wait_for(task, _GRACE), return_exceptions=True)
        raise
