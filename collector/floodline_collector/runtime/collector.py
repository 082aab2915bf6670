"""A running collector: its parts, wired together, started and stopped."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from floodline_collector.alerts.jobs import alert_job
from floodline_collector.fleet.server import FleetServer
from floodline_collector.forecast.jobs import forecast_jobs
from floodline_collector.health.watch import Watch
from floodline_collector.incidents.engine import Engine
from floodline_collector.incidents.engine.job import fusion_job
from floodline_collector.jobs import Job, StepExecutor, Wakeup, keep_running, relay_job
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.jobs import ban_job, sweep_jobs
from floodline_collector.runtime.probing import probe_jobs
from floodline_collector.runtime.retention import retention_job
from floodline_collector.settings import CollectorSettings
from floodline_collector.social.jobs import social_jobs
from floodline_collector.store import Store
from floodline_collector.traffic.jobs import traffic_job
from floodline_collector.web.server import serving
from floodline_collector.web.site import Site
from floodline_common import systemd
from floodline_common.errors import FloodlineError
from floodline_common.heap import Chore, give_back_freed_memory
from floodline_common.times import MINUTE

log = logging.getLogger(__name__)

WATCHDOG_PERIOD = 5.0
# Most wait on the store. The default, six on two cores, would let slow jobs hold up ingest and the leases.
_USUAL_THREADS, _SPARE_THREADS = 8, 24
# `serve` has Python look for garbage so seldom that a quiet collector would keep hours of it. A sweep stops everything
# for 0.1 ms an agent, so a large fleet's garbage is left to Python.
_MOST_AGENTS_TO_SWEEP = 200


class Collector:
    def __init__(self, store: Store, settings: CollectorSettings, notice: str = "") -> None:
        self._store = store
        self._stored = Wakeup()
        self._tasks: list[asyncio.Task[None]] = []
        self._backend_calls = BackendCalls(store, settings.state_dir / "hook-calls")
        self.fleet = FleetServer(store, settings.fleet, settings.state_dir, lambda: self._stored.ring())
        self.site: Site = Site(store, settings, lambda: self.fleet.problem, notice, self._faults)
        self._watch = Watch(store, self.fleet, lambda: self.site.settings)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """Gives the page's URL."""
        asyncio.get_running_loop().set_default_executor(StepExecutor(_USUAL_THREADS, _SPARE_THREADS))
        self._store.claim_for_serving()
        async with self.fleet, serving(self.site) as url, self._watch.running():
            self._start(self._jobs(self.site.settings))
            try:
                yield url
            finally:
                await self._stop_jobs()
                await self._backend_calls.finish()

    async def reconfigure(self, settings: CollectorSettings) -> None:
        """Raises, with the old settings still in force, if the new ones cannot be used."""
        old, stored = self.site.settings, self._stored
        if fixed := [key for key, value in _fixed_at_start(settings).items() if value != _fixed_at_start(old)[key]]:
            raise FloodlineError(f"{', '.join(fixed)}: changing this takes a restart")
        try:
            jobs = self._jobs(settings)
        except BaseException:
            self._stored = stored
            raise
        await self._stop_jobs()
        self.site.settings = settings
        self.fleet.reconfigure(settings.fleet)
        self._start(jobs)

    def _jobs(self, settings: CollectorSettings) -> list[Job]:
        store, services = self._store, settings.services
        self._stored, changed = Wakeup(), Wakeup()
        engine, intercom = Engine(store, services, settings.vote), store.database.intercom
        return [
            # A backlog is fused in one long step.
            _vital(fusion_job(store, engine, self._stored, changed), longest_step=30 * MINUTE),
            _vital(ban_job(store, settings.bans, self._backend_calls, changed, services)),
            _vital(alert_job(store, settings.alerts, services, changed)),
            *sweep_jobs(settings.bans, self._backend_calls),
            *probe_jobs(store, settings.probe, self._stored),
            *social_jobs(store, settings.social, services),
            *forecast_jobs(store, services),
            traffic_job(store),
            retention_job(store, settings.retention),
            *([relay_job(intercom, {"stored": self._stored, "changed": changed})] if intercom else []),
        ]

    def _faults(self) -> list[str]:
        return [fault.cause for fault in self._watch.faults()]

    def _start(self, jobs: list[Job]) -> None:
        self._watch.jobs = jobs
        self._tasks = [asyncio.create_task(keep_running(job, self._store), name=job.name) for job in jobs]

    async def _stop_jobs(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)


async def run_until_stopped(collector: Collector, reread: Callable[[], CollectorSettings]) -> None:
    """SIGHUP reloads the settings; SIGTERM and SIGINT end it."""
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    systemd.notify("READY=1")
    sweeping, trimming = Chore(gc.collect), Chore(give_back_freed_memory)
    while True:
        systemd.notify("WATCHDOG=1")
        with suppress(TimeoutError):
            if await asyncio.wait_for(signals.get(), WATCHDOG_PERIOD) != signal.SIGHUP:
                systemd.notify("STOPPING=1")
                return
            systemd.notify_reloading()
            try:
                await collector.reconfigure(reread())
                log.info("settings reloaded")
            except FloodlineError as error:
                log.error("the old settings stay in force: %s", error)
            systemd.notify("READY=1")
        if collector.fleet.connected <= _MOST_AGENTS_TO_SWEEP:
            sweeping.do_if_due(time.monotonic())
        trimming.do_if_due(time.monotonic())


def _vital(job: Job, longest_step: float = MINUTE) -> Job:
    """These take a step at least each second."""
    return replace(job, vital=True, longest_step=longest_step, longest_rest=MINUTE)


def _fixed_at_start(settings: CollectorSettings) -> dict[str, object]:
    return {
        "db": settings.database,
        "state_dir": settings.state_dir,
        "fleet.listen": settings.fleet.listen,
        "web.listen": settings.web.listen,
        "web.tls_certificate": settings.web.tls_certificate,
        "web.tls_key": settings.web.tls_key,
    }
