"""The main thread of `floodline-agent run`: signals, reloading, health and the watchdog."""

import logging
import queue
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from floodline_agent.packets.live.links import LinkEvents
from floodline_agent.runtime.machine import Machine, survey
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.worker import STATUS_PERIOD, Status, Watch, Worker
from floodline_agent.settings import AgentSettings
from floodline_common.errors import FloodlineError
from floodline_common.heap import keep_freed_memory, release_free_memory
from floodline_common.systemd import notify, notify_reloading
from floodline_common.text import count_of
from floodline_proto.v1.report_pb2 import Health

STUCK_AFTER = 60
"""A source that completes no step for this long stops the watchdog's pings, so that systemd restarts the agent."""

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, load: Callable[[], AgentSettings], version: str) -> None:
        self._load, self._version = load, version
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._signals.put(number))
        self._settings = settings = load()
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._reporter = Reporter(settings.uplink, settings.vote, settings.state_dir)
        self._workers: dict[str, tuple[object, Worker]] = {}
        self._machine = Machine([], [])

    def watch(self) -> None:
        """Until SIGTERM or SIGINT."""
        with closing(LinkEvents()) as link_events:
            self._apply(self._settings)
            self._reporter.uplink.start()
            notify("READY=1")
            while True:
                if link_events.happened():
                    self._machine = survey(self._settings)
                workers = [worker for _, worker in self._workers.values()]
                self._report_health([worker.status for worker in workers])
                if all(time.monotonic() - worker.last_step < STUCK_AFTER for worker in workers):
                    notify("WATCHDOG=1")
                if (number := self._next_signal(STATUS_PERIOD)) == signal.SIGHUP:
                    self._reload()
                elif number:
                    return

    def play(self, captures: Sequence[Path], logs: Sequence[Path]) -> None:
        """Until the captures end."""
        from floodline_agent.runtime.playback import Playback

        playback = Playback(self._settings, self._reporter, captures, logs)
        keep_freed_memory()
        self._reporter.uplink.start()
        notify("READY=1")
        for pause in playback.pauses():
            self._report_health([playback.status()])
            notify("WATCHDOG=1")
            if self._next_signal(min(pause, STATUS_PERIOD)) not in (None, signal.SIGHUP):
                return
        self._reporter.flush()
        if not self._reporter.uplink.problem:
            self._reporter.uplink.flush(self._settings.uplink.timeout)

    def close(self) -> None:
        notify("STOPPING=1")
        while self._workers:
            self._workers.popitem()[1][1].stop()
        self._reporter.flush()
        uplink = self._reporter.uplink
        if uplink.collector:
            uplink.flush(1)
        if uplink.spooled:
            log.info("left in the spool for the next start: %s", count_of(uplink.spooled, "report"))
        uplink.close()

    def _next_signal(self, timeout: float) -> int | None:
        with suppress(queue.Empty):
            return self._signals.get(timeout=timeout)
        return None

    def _reload(self) -> None:
        notify_reloading()
        try:
            settings = self._load()
            if settings.state_dir != self._settings.state_dir:
                raise FloodlineError("state_dir: a change needs a restart")
            self._apply(settings)
        except (FloodlineError, OSError) as error:
            self._apply(self._settings)
            log.error("not reloaded, so the old settings stay in force: %s", error)
        else:
            self._settings = settings
            self._reporter.reconfigure(settings.uplink, settings.vote)
            log.info("reloaded")
        notify("READY=1")

    def _apply(self, settings: AgentSettings) -> None:
        """A source whose settings are as they were runs on undisturbed."""
        wanted = dict(_sources(settings))
        if not wanted:
            raise FloodlineError("there is nothing to watch: packets, flows and logs are all turned off")
        self._machine = survey(settings)
        for name in [name for name, (inputs, _) in self._workers.items() if wanted.get(name) != inputs]:
            self._workers.pop(name)[1].stop()
        for name, inputs in wanted.items():
            if name not in self._workers:
                self._workers[name] = inputs, Worker(name, self._open(name, settings))
                release_free_memory()  # Loading a model leaves megabytes of holes in the heap.
        keep_freed_memory()

    def _open(self, name: str, settings: AgentSettings) -> Watch:
        # Imported here, since what is turned off should take no memory.
        if name == "interface":
            from floodline_agent.runtime.watch_packets import PacketWatch

            return PacketWatch(settings, self._reporter)
        if name == "exporter":
            from floodline_agent.runtime.watch_flows import FlowWatch

            return FlowWatch(settings, self._reporter)
        from floodline_agent.runtime.watch_logs import LogWatch

        return LogWatch(settings, self._reporter, lambda: self._machine.addresses + self._machine.forwarded)

    def _report_health(self, statuses: Sequence[Status]) -> None:
        self._reporter.set_health(
            Health(
                version=self._version,
                models={name: version for status in statuses for name, version in status.models.items()},
                addresses=self._machine.addresses,
                sources=[source for status in statuses for source in status.sources],
                unmatched_share=max(status.unmatched_share for status in statuses),
            )
        )


def _sources(settings: AgentSettings) -> Iterator[tuple[str, object]]:
    """Each source that is turned on, with the settings that it is built from."""
    # Logs come first: loading their model takes memory for a moment, and holds up every other thread.
    if settings.logs.enabled:
        yield "logs", (settings.logs, settings.models)
    if settings.capture.enabled:
        yield "interface", (settings.capture, settings.packets, settings.models)
    if settings.flows.listen:
        yield "exporter", (settings.flows, settings.flow_link_megabits, settings.packets, settings.models)
