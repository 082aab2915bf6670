"""The journal, log files, syslog and kernel counters."""

import time
from collections.abc import Callable

from floodline_agent.logs.watcher import LogWatcher
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.worker import Status
from floodline_agent.settings import AgentSettings

BUSY_POLL_PERIOD = 0.25
_BUSY_CPU = 0.005
COMMIT_PERIOD = 10


class LogWatch:
    def __init__(self, settings: AgentSettings, reporter: Reporter, speaks_for: Callable[[], list[str]]) -> None:
        self._reporter, self._takes_syslog = reporter, settings.logs.syslog is not None
        self._watcher = LogWatcher(settings.logs, settings.state_dir, speaks_for, settings.models)
        self._committed = time.monotonic()

    def step(self) -> float:
        now, cpu_before = time.time(), time.thread_time()
        evidence = self._watcher.poll(now)
        self._reporter.add(now, logs=evidence)
        # A crash must not report a symptom twice. Ordinary lines are only counted, so their cursor can wait.
        if evidence and (any(one.symptoms for one in evidence) or time.monotonic() - self._committed >= COMMIT_PERIOD):
            self._watcher.commit()
            self._committed = time.monotonic()
        # Files and the journal can wait for the second's end, when evidence is due. Datagrams would be lost.
        if self._takes_syslog or time.thread_time() - cpu_before > _BUSY_CPU:
            return BUSY_POLL_PERIOD
        return 1.01 - time.time() % 1

    def status(self) -> Status:
        return Status(self._watcher.health(time.time()), self._watcher.model_versions)

    def close(self) -> None:
        self._reporter.flush()
        self._watcher.commit()
        self._watcher.close()
