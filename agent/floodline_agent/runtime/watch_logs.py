"""The journal, log files, syslog and kernel counters."""

import time

from floodline_agent.logs.watcher import LogWatcher
from floodline_agent.runtime.worker import Status, Watch

BUSY_POLL_PERIOD = 0.25
_BUSY_CPU = 0.005
COMMIT_PERIOD = 10


class LogWatch(Watch):
    name = "logs"

    def inputs(self) -> object:
        settings = self._settings
        return (settings.logs, settings.models) if settings.logs.enabled else None

    def start(self) -> None:
        settings = self._settings
        self._watcher = LogWatcher(settings.logs, settings.state_dir, self._speaks_for, settings.models)
        self._committed = time.monotonic()

    def step(self) -> float:
        now, cpu_before = time.time(), time.thread_time()
        evidence = self._watcher.poll(now)
        self._reporter.add(now, conditions=evidence)
        # A crash must not report a symptom twice. Ordinary lines are only counted, so their cursor can wait.
        if evidence and (any(one.symptoms for one in evidence) or time.monotonic() - self._committed >= COMMIT_PERIOD):
            self._watcher.commit()
            self._committed = time.monotonic()
        # Files and the journal can wait for the second's end, when evidence is due. Datagrams would be lost.
        if self._settings.logs.syslog or time.thread_time() - cpu_before > _BUSY_CPU:
            return BUSY_POLL_PERIOD
        return 1.01 - time.time() % 1

    def status(self) -> Status:
        return Status(self._watcher.health(time.time()), self._watcher.model_versions)

    def close(self) -> None:
        self._reporter.flush()
        self._watcher.commit()
        self._watcher.close()
