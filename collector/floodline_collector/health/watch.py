"""Watches the store and every job. It waits for neither, so it can speak when they cannot."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from floodline_collector.alerts.direct import Bulletin, DirectAlert
from floodline_collector.fleet.server import FleetServer
from floodline_collector.health.faults import STORE, Fault, all_clear, bulletin
from floodline_collector.health.heartbeat import keep_beating
from floodline_collector.jobs import Failures, Job, in_own_thread
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_common.times import MINUTE, format_duration

log = logging.getLogger(__name__)

_TICK = 0.25
_PROBE_PERIOD = 2.0
# How long suspect reports may wait for whichever collector fuses them.
FUSION_PATIENCE = MINUTE
_RECENTLY_UNFUSED = 2 * MINUTE
# The least rest between searches for damage, and the rest as a multiple of the last search's time.
_SEARCH_PACE, _SEARCH_PACE_WHILE_DAMAGED = (20, 200), (2, 10)
# A job that fails from the start has shown it by now.
_SETTLING = 10
# How long a service may fail to start before that is told. At boot its database may only be slower.
_START_PATIENCE = 20
_FAILED_START = "failed-start"


class Watch:
    def __init__(self, store: Store, fleet: FleetServer, settings: Callable[[], CollectorSettings]) -> None:
        self.jobs: Sequence[Job] = ()
        self._store, self._fleet, self._settings = store, fleet, settings
        self._probed: list[Fault] = []
        self._searched = False
        self._ended: list[Fault] = []
        self._began = time.monotonic()
        # The oldest mark that waits for urgent fusion, and when it was first seen.
        self._waiting: tuple[int | None, float] = None, 0.0

    def faults(self) -> list[Fault]:
        """With the store at fault, that is the only one: the jobs' follow from it."""
        if problem := self._fleet.problem:
            return [Fault(STORE, problem)]
        now = time.monotonic()
        faults = [Fault(job.name, cause, job.vital) for job in self.jobs if (cause := job.fault(now))]
        if cause := self._fleet.refusals.lasting(now):
            faults.append(Fault("ingest", cause))
        return faults + self._probed + self._ended

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._began = time.monotonic()
        (self._settings().state_dir / _FAILED_START).unlink(missing_ok=True)
        beating = keep_beating(lambda: self._settings().heartbeat, self._is_sound)
        work = self._keep_telling(), self._keep_probing(), self._keep_searching(), beating
        tasks = [asyncio.create_task(self._minding(one)) for one in work]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _minding(self, work: Awaitable[None]) -> None:
        try:
            await work
        except Exception as error:
            log.exception("a health check has stopped")
            self._ended.append(Fault("health", f"a health check has stopped, and needs a restart: {error!r}", False))

    def _is_sound(self) -> bool:
        """Not only free of faults, but for long enough to tell: one that restarts in a loop never is."""
        return self._searched and time.monotonic() - self._began > _SETTLING and not self.faults()

    async def _keep_telling(self) -> None:
        alert, spell = _direct_alert(self._settings()), Failures()
        standing: Bulletin | None = None
        latest: list[Fault] = []
        while True:
            now = time.monotonic()
            if self._fleet.problem:
                self._waiting = None, now
                for job in self.jobs:
                    job.failures.forget()
            if faults := self.faults():
                spell.note(faults[0].cause, now)
                latest = faults
            destinations = self._settings().alerts.destination
            if spell.lasting(now):
                before, standing = standing, bulletin(latest, self._fleet.votes.recent(time.time()))
                if before is None:
                    log.error("%s", standing.concern.summary)
                alert.stand(standing, destinations)
            elif self._is_sound():
                if standing:
                    log.info("the collector works again")
                standing = None
                alert.close(all_clear(), destinations)
            await asyncio.sleep(_TICK)

    async def _keep_probing(self) -> None:
        while True:
            # The store's own faults are found by the fleet's poll.
            with suppress(FloodlineError):
                self._probed = await asyncio.to_thread(self._probe, time.monotonic())
            await asyncio.sleep(_PROBE_PERIOD)

    def _probe(self, now: float) -> list[Fault]:
        """Fusion is judged by its results too, since it may run on another collector, or on none."""
        faults = []
        if (oldest := self._store.marks.oldest_urgent()) != self._waiting[0]:
            self._waiting = oldest, now
        elif oldest is not None and now - self._waiting[1] > FUSION_PATIENCE:
            waited = format_duration(now - self._waiting[1])
            faults.append(Fault("fusion", f"suspect reports have waited {waited} for fusion"))
        if unfused := self._store.unfused.between(time.time() - _RECENTLY_UNFUSED):
            faults.append(Fault("fusion", f"fusion fails on recent reports: {unfused[-1].problem}"))
        if cause := self._fleet.authority_problem():
            faults.append(Fault("authority", cause, blinds=False))
        return faults

    async def _keep_searching(self) -> None:
        database = self._store.database
        while True:
            began = time.monotonic()
            with suppress(FloodlineError):
                await in_own_thread(database.search_for_damage)
            self._searched, ended = True, time.monotonic()
            while True:
                least, multiple = _SEARCH_PACE_WHILE_DAMAGED if database.damage else _SEARCH_PACE
                if time.monotonic() - ended > max(least, multiple * (ended - began)):
                    break
                await asyncio.sleep(1)


async def tell_of_failed_start(settings: CollectorSettings, cause: str) -> None:
    """For a service that is started again and again: once, when that has gone on for a while."""
    since = settings.state_dir / _FAILED_START
    with suppress(OSError):
        if not since.exists():
            since.touch()
        if time.time() - since.stat().st_mtime >= _START_PATIENCE:
            summary = bulletin([Fault(STORE, f"it cannot start: {cause}")], {})
            await _direct_alert(settings).open_once(summary, settings.alerts.destination)


def _direct_alert(settings: CollectorSettings) -> DirectAlert:
    return DirectAlert(settings.state_dir, settings.fleet.listen)
