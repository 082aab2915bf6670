"""Background work, and keeping it running."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from floodline_collector.store import Store
from floodline_collector.store.backends.database import Intercom
from floodline_common.backoff import Backoff
from floodline_common.errors import FloodlineError
from floodline_common.times import HOUR, MINUTE, format_duration

Result = TypeVar("Result")
_GRACE = 3

# A command may have changed the store, and it cannot ring this collector's bell.
POLL_PERIOD = 1.0

log = logging.getLogger(__name__)

LEASE_CHECK_PERIOD = 1.0
_RESTART = Backoff(0.5, 5.0)
RETRY = Backoff(1, 60)
"""For acts that reach outside the store: deliveries and hook runs."""

# Failures count once they have gone on for this long, and are over when there has been none for that long.
_LASTING, _CALM = 5, 10


class Failures:
    """Tells a fault that lasts, or keeps coming back, from one that passes. Its times are steady."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._cause, self._first, self._last, self._over = "", 0.0, 0.0, -math.inf

    def note(self, cause: str, now: float, calm: float = _CALM) -> None:
        if now > self._over:
            self._first = now
        self._cause, self._last, self._over = cause, now, now + calm

    def lasting(self, now: float) -> str:
        """The latest cause, or nothing."""
        return self._cause if now <= self._over and self._last - self._first >= _LASTING else ""


class Steps:
    """The work that a job has handed to threads, which is where it can hang."""

    def __init__(self) -> None:
        self.under_way: dict[object, float] = {}
        # When the job started or last finished one. None while it does not run here.
        self.last_done: float | None = None

    def follow(self, step: Future[Any]) -> None:
        self.under_way[step] = time.monotonic()
        step.add_done_callback(self._finish)

    def _finish(self, step: Future[Any]) -> None:
        del self.under_way[step]
        if self.last_done is not None:
            self.last_done = time.monotonic()


_steps: ContextVar[Steps | None] = ContextVar("steps", default=None)


class _FullPool(ThreadPoolExecutor):
    """All its threads start at once. A plain pool gains one at each busiest moment yet, and never loses one."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        all_started = threading.Barrier(threads + 1)
        try:
            for _ in range(threads):
                super().submit(all_started.wait)
        except BaseException:
            all_started.abort()
            raise
        all_started.wait()


class StepExecutor(_FullPool):
    """As the loop's default, it times each job's `asyncio.to_thread`, so a job needs no code to be watched.

    The spare threads work only while the usual ones are busy, since glibc comes to hold 0.4 MB for each that does.
    """

    def __init__(self, usual: int, spare: int) -> None:
        super().__init__(spare)
        self._usual, self._free = _FullPool(usual), threading.Semaphore(usual)

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        if self._free.acquire(blocking=False):
            step = self._usual.submit(fn, *args, **kwargs)
            step.add_done_callback(lambda _: self._free.release())
        else:
            step = super().submit(fn, *args, **kwargs)
        if steps := _steps.get():
            steps.follow(step)
        return step

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._usual.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)


@dataclass(frozen=True)
class Job:
    """`run` goes on for ever. It runs on one of the collectors on a store, or on all if it is `shared`."""

    name: str
    run: Callable[[], Coroutine[Any, Any, None]]
    # Without it an attack goes without its alert or its ban.
    vital: bool = False
    # It is stuck if one step takes longer than this, or if it finishes none for that long.
    longest_step: float = HOUR
    longest_rest: float = math.inf
    failures: Failures = field(default_factory=Failures)
    steps: Steps = field(default_factory=Steps)
    # Its name, unless this is given.
    lease: str = ""
    shared: bool = False

    def fault(self, now: float) -> str:
        """Why it is not doing its work; empty while it is, or while another collector has it."""
        if cause := self.failures.lasting(now):
            return f"the {self.name} job fails: {cause}"
        if (last_done := self.steps.last_done) is None:
            return ""
        began = min(list(self.steps.under_way.values()), default=now)
        if now - began > self.longest_step or now - last_done > self.longest_rest:
            return f"the {self.name} job has been stuck for {format_duration(now - min(began, last_done))}"
        return ""


class Listener:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    async def wait(self, timeout: float | None) -> None:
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

    def ring(self, but: Listener | None = None) -> None:
        for listener in self._listeners:
            if listener is not but:
                listener.event.set()


def relay_job(intercom: Intercom, wakeups: Mapping[str, Wakeup]) -> Job:
    """Makes each ring heard in the other collectors, whose job it may be to act on it."""
    relays = {topic: wakeup.listener() for topic, wakeup in wakeups.items()}

    async def tell(topic: str) -> None:
        while True:
            await relays[topic].wait(None)
            await asyncio.to_thread(intercom.tell, topic)

    async def listen() -> None:
        async for topic in intercom.topics():
            if topic in wakeups:
                wakeups[topic].ring(but=relays[topic])

    return Job("relay", lambda: together(listen(), *map(tell, wakeups)), shared=True)


async def together(*loops: Coroutine[Any, Any, None]) -> None:
    """Runs them until one fails, and raises its own error."""
    tasks = [asyncio.create_task(one) for one in loops]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def keep_running(job: Job, store: Store) -> None:
    """Run a job until cancelled, and start it again whenever it fails. A lasting fault is logged once a minute."""
    pause, last_logged = _RESTART.first, -float("inf")
    while True:
        began = time.monotonic()
        try:
            await _run_while_owned(job, store)
        except Exception as error:
            # One that takes a while to fail has not recovered merely by running for that while.
            now = time.monotonic()
            calm = _CALM + min(2 * (now - began), MINUTE)
            job.failures.note(str(error) if isinstance(error, FloodlineError) else repr(error), now, calm)
            if began - last_logged > 60:
                last_logged = began
                log.error("%s will be tried again: %s", job.name, error, exc_info=not isinstance(error, FloodlineError))
        pause = _RESTART.following(pause, time.monotonic() - began)
        await asyncio.sleep(pause)


async def _run_while_owned(job: Job, store: Store) -> None:
    lease = store.database.lease(job.lease or job.name, shared=job.shared)
    try:
        while not await asyncio.to_thread(lease.held):
            await asyncio.sleep(LEASE_CHECK_PERIOD)
        context = copy_context()
        context.run(_steps.set, job.steps)
        job.steps.last_done = time.monotonic()
        running = asyncio.create_task(job.run(), context=context)
        try:
            while not running.done() and await asyncio.to_thread(lease.held):
                await asyncio.wait([running], timeout=LEASE_CHECK_PERIOD)
        finally:
            running.cancel()
            await asyncio.wait([running])
            job.steps.last_done = None
        if not running.cancelled():
            running.result()
            raise FloodlineError("it ended by itself")
    finally:
        await asyncio.to_thread(lease.release)


async def in_own_thread(work: Callable[[], Result]) -> Result:
    """Unlike `asyncio.to_thread`, it never waits for a free thread, and a stop does not wait for it."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def finishing(attempt: Coroutine[Any, Any, Result]) -> Result:
    """A stop or a reload lets the attempt finish and be recorded, if that is quick. Cut short, it would be repeated."""
    task = asyncio.create_task(attempt)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.wait_for(task, _GRACE), return_exceptions=True)
        raise
