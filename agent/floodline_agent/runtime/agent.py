"""The main thread of `floodline-agent run`: signals, reloading, health and the watchdog."""

import logging
import queue
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.packets.live.links import LinkEvents
from floodline_agent.runtime.machine import Machine, survey
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.tuning import tune_for_running
from floodline_agent.runtime.watch_flows import FlowWatch
from floodline_agent.runtime.watch_logs import LogWatch
from floodline_agent.runtime.watch_packets import PacketWatch
from floodline_agent.runtime.watch_probes import ProbeWatch
from floodline_agent.runtime.worker import STATUS_PERIOD, Status, Watch, Worker
from floodline_agent.settings import AgentSettings
from floodline_common import VERSION
from floodline_common.errors import FloodlineError
from floodline_common.heap import Chore, give_back_freed_memory
from floodline_common.systemd import notify, notify_reloading
from floodline_common.text import count_of
from floodline_proto.health import carries_traffic
from floodline_proto.v1.report_pb2 import Health

WATCHES: list[type[Watch]] = [LogWatch, PacketWatch, FlowWatch, ProbeWatch]
"""In the order in which they start. Logs come first, since loading their model holds up every other thread."""

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, load: Callable[[], AgentSettings]) -> None:
        self._load = load
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._workers: dict[str, Worker] = {}
        self._machine = Machine([], [])

    def start(self) -> None:
        """Takes over the signals and opens the spool. Then `watch` or `play`, and `close`."""
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._signals.put(number))
        self._settings = settings = self._load()
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._reporter = Reporter(settings.uplink, settings.vote, settings.state_dir)

    def watch(self) -> None:
        """Until SIGTERM or SIGINT."""
        with closing(LinkEvents()) as link_events:
            self._apply(self._settings)
            tune_for_running()
            self._reporter.uplink.start()
            notify("READY=1")
            trimming = Chore(give_back_freed_memory)
            while True:
                if link_events.happened():
                    self._machine = survey(self._settings)
                workers = self._workers.values()
                self._report_health([worker.status for worker in workers])
                if not any(worker.is_stuck for worker in workers):
                    notify("WATCHDOG=1")
                if (number := self._next_signal(STATUS_PERIOD)) == signal.SIGHUP:
                    self._reload()
                elif number:
                    return
                trimming.do_if_due(time.monotonic())

    def play(self, captures: Sequence[Path], logs: Sequence[Path]) -> None:
        """Until the captures end."""
        from floodline_agent.runtime.playback import Playback

        playback = Playback(self._settings, self._reporter, captures, logs)
        playback.start()
        tune_for_running()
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
        for worker in reversed(self._workers.values()):
            worker.stop()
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
        watches = [kind(settings, self._reporter, lambda: self._machine.speaks_for) for kind in WATCHES]
        if all(watch.inputs() is None for watch in watches):
            raise FloodlineError("there is nothing to watch: packets, flows and logs are all turned off")
        self._machine = survey(settings)
        for watch in watches:
            if (running := self._workers.get(watch.name)) and running.watch.inputs() != watch.inputs():
                self._workers.pop(watch.name).stop()
        new = [watch for watch in watches if watch.inputs() is not None and watch.name not in self._workers]
        # The forests take several times their size to load, which is best done before the log model is held too.
        for name in FOREST_NAMES if any(watch.has_forests for watch in new) else ():
            Forest(name, settings.models)
        for watch in new:
            worker = Worker(watch)
            worker.start()
            self._workers[watch.name] = worker

    def _report_health(self, statuses: Sequence[Status]) -> None:
        # An idle interface sees little but broadcasts, which says nothing of the flows beside it.
        busy = [status for status in statuses if carries_traffic(status.sources)]
        self._reporter.set_health(
            Health(
                version=VERSION,
                models={name: version for status in statuses for name, version in status.models.items()},
                addresses=self._machine.addresses,
                sources=[source for status in statuses for source in status.sources],
                unmatched_share=max(status.unmatched_share for status in busy or statuses),
            )
        )
